"""Converts a float32 Llama folder that has a byte-level tokenizer. Arguments: the folder, and the file to write."""

import json
import sys
from pathlib import Path

import gguf
from safetensors.numpy import load_file

folder = Path(sys.argv[1])
config = json.loads((folder / "config.json").read_text())
tokenizer = json.loads((folder / "tokenizer.json").read_text())
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter(sys.argv[2], "llama")
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])

plain = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
special = [token["content"] for token in tokenizer["added_tokens"]]
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("gpt-2")
writer.add_token_list(plain + special)
writer.add_token_types([gguf.TokenType.NORMAL] * len(plain) + [gguf.TokenType.CONTROL] * len(special))
# llama.cpp wants one merge at least. No text can meet this one.
writer.add_token_merges(["never merged"])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, tensor in load_file(folder / "model.safetensors").items():
    count = heads.get(name.split(".")[-2])
    # llama.cpp turns neighbours, where transformers turns a head's two halves.
    ordered = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape) if count else tensor
    writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), ordered)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
