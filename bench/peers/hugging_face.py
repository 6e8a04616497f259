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


def load_fastest(batch: int, tokens_in_bulk: int) -> PreTrainedModel:
    """In float32 or bfloat16, whichever would be faster at the decoding steps plus this many tokens' forward
    passes. That is estimated from a sample of each, since the wrong one can take many times as long."""

    @torch.inference_mode()
    def seconds(model: PreTrainedModel) -> float:
        def forward(rows: int, length: int) -> float:
            start = time.perf_counter()
            model(torch.randint(256, (rows, length)), logits_to_keep=1)
            return time.perf_counter() - start

        return forward(1, 64) / 64 * tokens_in_bulk + forward(batch, 1) * workload["newTokens"]

    def load(dtype: torch.dtype) -> PreTrainedModel:
        return AutoModelForCausalLM.from_pretrained(workload["model"], dtype=dtype)

    def best_of_two(dtype: torch.dtype) -> float:
        model = load(dtype)
        return min(seconds(model), seconds(model))

    dtype = torch.float32 if workload.get("float32") else min([torch.float32, torch.bfloat16], key=best_of_two)
    print(f"The peer runs in {dtype}", file=sys.stderr)
    return load(dtype)
