"""What the runners for transformers and TRL share. Their argument is the workload as JSON."""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

workload = json.loads(sys.argv[1])
torch.set_num_threads(workload["threads"])
tokenizer = AutoTokenizer.from_pretrained(workload["model"], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token


def load_fastest(batch: int, prompt_tokens: int) -> PreTrainedModel:
    """In float32 or bfloat16, whichever this processor is faster in on a small share of the work."""

    def seconds(model: PreTrainedModel) -> float:
        prompts = torch.randint(256, (batch, max(1, prompt_tokens // 16)))
        start = time.perf_counter()
        model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=3, pad_token_id=0)
        return time.perf_counter() - start

    def load(dtype: torch.dtype) -> PreTrainedModel:
        return AutoModelForCausalLM.from_pretrained(workload["model"], dtype=dtype)

    def best_of_two(dtype: torch.dtype) -> float:
        model = load(dtype)
        return min(seconds(model), seconds(model))

    dtype = min([torch.float32, torch.bfloat16], key=best_of_two)
    print(f"The peer runs in {dtype}", file=sys.stderr)
    return load(dtype)
