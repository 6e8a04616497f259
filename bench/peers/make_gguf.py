"""Writes a Llama folder for llama.cpp, with SmolLM2's kind of tokenizer if it has a whole one. Arguments: the folder,
f32, f16 or bf16, and the file to write."""

import json
import sys
from pathlib import Path

import gguf
from safetensors.torch import load_file

folder, precision, target = Path(sys.argv[1]), gguf.GGMLQuantizationType[sys.argv[2].upper()], sys.argv[3]
config = json.loads((folder / "config.json").read_text())
writer = gguf.GGUFWriter(target, "llama")
tokenizer = json.loads((folder / "tokenizer.json").read_text())["model"]
if len(tokenizer["vocab"]) == config["vocab_size"]:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges(tokenizer["merges"])
    writer.add_add_bos_token(False)
else:
    writer.add_tokenizer_model("none")
writer.add_vocab_size(config["vocab_size"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_head_count(config["num_attention_heads"])
writer.add_head_count_kv(config["num_key_value_heads"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config.get("rope_theta", 10_000))

heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, tensor in load_file(folder / "model.safetensors").items():
    stored = precision if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
    count = heads.get(name.split(".")[-2])
    # llama.cpp turns neighbours, where transformers turns a head's two halves.
    ordered = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape) if count else tensor
    values = gguf.quantize(ordered.float().numpy(), stored)
    writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values, raw_dtype=stored)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
