"""Answers questions about model folders with transformers and peft.
Arguments: a JSON file of {name: {"task": ..., **arguments}}, and the file for the answers."""

import json
import sys
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaTokenizer,
    PreTrainedModel,
    TokenizersBackend,
)


def load(folder: str, **options: object) -> PreTrainedModel:
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model


def tokenize(
    folder: str, texts: list[str], chats: list[list[dict[str, str]]], as_stored: bool, time: str
) -> dict[str, object]:
    tokenizer = (TokenizersBackend if as_stored else AutoTokenizer).from_pretrained(folder)
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.fromisoformat(time)
        prompts = [tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in chats]
    plain = [tokenizer.encode(text) for text in texts]
    return {
        "plain": plain,
        "continued": [tokenizer.encode(text, add_special_tokens=False) for text in texts],
        "chats": prompts,
        "decoded": tokenizer.batch_decode(plain, skip_special_tokens=True, clean_up_tokenization_spaces=False),
        "eos": tokenizer.eos_token_id,
    }


def resave_tokenizer(folder: str, resaved: str, add_bos_token: bool) -> list[int]:
    LlamaTokenizer.from_pretrained(folder, add_bos_token=add_bos_token, add_prefix_space=False).save_pretrained(resaved)
    ids: list[int] = AutoTokenizer.from_pretrained(resaved).encode("Hi")
    return ids


def describe(folder: str, resaved: str) -> dict[str, object]:
    whole = AutoConfig.from_pretrained(folder)
    whole.save_pretrained(resaved)
    config = whole.get_text_config()
    with torch.device("meta"):
        decoder = AutoModelForCausalLM.from_config(config).model
    rotary = type(decoder.rotary_emb)(config)

    def describe_layer(attention: torch.nn.Module) -> dict[str, object]:
        kind = f"{attention.layer_type}_" if config.model_type == "gemma3_text" else ""
        has_rope = getattr(attention, "use_rope", True)
        return {
            "ropeFrequencies": getattr(rotary, f"{kind}inv_freq").tolist() if has_rope else [],
            "ropeScale": getattr(rotary, f"{kind}attention_scaling") if has_rope else 1,
            "window": getattr(attention, "sliding_window", getattr(config, "sliding_window", None)),
            "attentionScale": attention.scaling,
            "headSize": attention.head_dim,
            "intermediate": config.intermediate_size,
            "heads": config.num_attention_heads,
            "kvHeads": config.num_key_value_heads,
        }

    return {
        "layers": [describe_layer(layer.self_attn) for layer in decoder.layers],
        "vocab": config.vocab_size,
        "hidden": config.hidden_size,
        "positions": config.max_position_embeddings,
        "normEpsilon": config.rms_norm_eps,
        "tiedEmbeddings": whole.tie_word_embeddings,
    }


def factors(model: PeftModel) -> dict[str, object]:
    return {
        name.removeprefix("base_model.model.").replace("model.language_model.", "model."): {
            "scale": module.scaling["default"],
            "a": module.lora_A["default"].weight.flatten().tolist(),
            "b": module.lora_B["default"].weight.flatten().tolist(),
        }
        for name, module in model.named_modules()
        if isinstance(module, LoraLayer)
    }


def make_adapter(folder: str, adapter: str, dtype: str, config: dict[str, object]) -> dict[str, object]:
    model = get_peft_model(load(folder), LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **config))
    # Training on text would leave these as they began.
    for name, parameter in model.named_parameters():
        if "vision_tower" in name and "lora_B" in name:
            parameter.data.zero_()
    model.to(getattr(torch, dtype)).save_pretrained(adapter)
    return {name: factor for name, factor in factors(model).items() if "vision_tower" not in name}


def merge(folder: str, adapter: str, merged: str) -> dict[str, object]:
    """Merges in float32, rounds to the stored type, and counts where the folder `merged` differs."""
    model = PeftModel.from_pretrained(load(folder), adapter)
    loaded = factors(model)
    expected = model.merge_and_unload().state_dict()
    (dtype,) = {tensor.dtype for path in Path(merged).glob("*.safetensors") for tensor in load_file(path).values()}
    found = load(merged).state_dict()
    errors = torch.cat([(found[name] - expected[name].to(dtype).float()).abs().flatten() for name in expected])
    chat = AutoTokenizer.from_pretrained(merged).apply_chat_template([{"role": "user", "content": "Hi"}])
    return {
        "factors": loaded,
        "dtype": str(dtype),
        "differing": int((errors > 1e-6).sum()),
        "largestError": float(errors.max()),
        "ids": chat["input_ids"],
    }


def resave(folder: str, resaved: str, tokens: list[int], original_format: bool) -> list[float]:
    model = load(folder)
    model.save_pretrained(resaved, save_original_format=original_format)
    AutoTokenizer.from_pretrained(folder).save_pretrained(resaved)
    return score(resaved, tokens)


@torch.no_grad()
def score(folder: str, tokens: list[int], dtype: str = "auto") -> list[float]:
    ids = torch.tensor([tokens])
    logits = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)(ids).logits[0, :-1].float()
    return logits.log_softmax(dim=-1).gather(1, ids[0, 1:, None])[:, 0].tolist()


def score_in_types(folder: str, tokens: list[int]) -> dict[str, list[float]]:
    return {dtype: score(folder, tokens, dtype) for dtype in ("float32", "bfloat16")}


def open_adapter(folder: str, adapter: str) -> dict[str, object]:
    return factors(PeftModel.from_pretrained(load(folder), adapter))


torch.manual_seed(0)
torch.set_num_threads(1)
tasks = {
    task.__name__: task
    for task in (tokenize, resave_tokenizer, describe, make_adapter, open_adapter, merge, resave, score, score_in_types)
}
questions = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
answers = {name: tasks[question.pop("task")](**question) for name, question in questions.items()}
Path(sys.argv[2]).write_text(json.dumps(answers))
