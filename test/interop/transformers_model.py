"""Answers, with transformers and peft, the questions in a JSON file. Prints a JSON list."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer


def logprobs_of(model: torch.nn.Module, tokens: list[int], temperature: float = 1) -> torch.Tensor:
    ids = torch.tensor([tokens], device=next(model.parameters()).device)
    logits = model(ids).logits[0, :-1].float() / temperature
    return logits.log_softmax(dim=-1).gather(1, ids[0, 1:, None])[:, 0].cpu()


def answer(question: dict[str, Any]) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(question["model"])
    base = AutoModelForCausalLM.from_pretrained(question["model"], dtype=getattr(torch, question["dtype"]))
    base.to(question["device"])
    chat = tokenizer.apply_chat_template(question["chat"], add_generation_prompt=True, return_dict=True)
    prompt = torch.tensor([chat["input_ids"]], device=base.device)
    with torch.no_grad():
        output = base.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=24)
        greedy = output[0, prompt.shape[1] :].tolist()
        frozen = logprobs_of(base, question["text"]).tolist()

    model = PeftModel.from_pretrained(base, question["adapter"], is_trainable=True)
    with torch.no_grad():
        adapted = logprobs_of(model, question["text"]).tolist()
    for sequence in question["sequences"]:
        logprobs = logprobs_of(model, sequence["tokens"], question["temperature"])[sequence["firstScored"] - 1 :]
        (logprobs * torch.tensor(sequence["slopes"])).sum().backward()
    # The gradient goes back as an adapter, which shows too that peft's files load.
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.grad
    model.save_pretrained(question["gradient"])
    text = tokenizer.decode(greedy, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return {"prompt": prompt[0].tolist(), "greedy": greedy, "text": text, "frozen": frozen, "adapted": adapted}


print(json.dumps([answer(question) for question in json.loads(Path(sys.argv[1]).read_text())]))
