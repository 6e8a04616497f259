"""Sampling with transformers' generate, prompts included. The unit is a new token."""

from common import serve
from hugging_face import load_fastest, tokenizer, workload

prompts = tokenizer(workload["prompts"], return_tensors="pt", return_token_type_ids=False)
batch, length = prompts["input_ids"].shape
model = load_fastest(batch, batch * length)
new_tokens = workload["newTokens"]


def run() -> None:
    model.generate(**prompts, do_sample=True, top_k=0, max_new_tokens=new_tokens, eos_token_id=[], pad_token_id=0)


serve(run, batch * new_tokens)
