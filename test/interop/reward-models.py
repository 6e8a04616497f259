"""Answers for the reward models from PyTorch, as JSON. The first run also exports the NLI model to ONNX."""

import json
import shutil
import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer


def export(model_id: str, folder: Path) -> None:
    """Writes the files that the hub has for the model, whole or not at all."""
    partial = folder.with_name(folder.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    (partial / "onnx").mkdir(parents=True)
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    model = AutoModelForSequenceClassification.from_pretrained(model_id).eval()
    tokenizer.save_pretrained(partial)
    model.config.save_pretrained(partial)
    example = tokenizer(
        ["One text.", "A longer text than that."], ["Two.", "Three."], padding=True, return_tensors="pt"
    )
    inputs = ["input_ids", "attention_mask"]
    torch.onnx.export(
        model,
        tuple(example[name] for name in inputs),
        str(partial / "onnx" / "model.onnx"),
        input_names=inputs,
        output_names=["logits"],
        dynamic_axes={"logits": {0: "batch"}} | {name: {0: "batch", 1: "tokens"} for name in inputs},
        dynamo=False,
    )
    partial.rename(folder)


@torch.no_grad()
def labels(model_id: str, pairs: list[list[str]]) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    model = AutoModelForSequenceClassification.from_pretrained(model_id).eval()
    best = (model(**tokenizer(*pair, return_tensors="pt")).logits.argmax() for pair in pairs)
    return [model.config.id2label[int(index)] for index in best]


@torch.no_grad()
def cosines(model_id: str, pairs: list[list[str]]) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    model = AutoModel.from_pretrained(model_id).eval()

    def embed(text: str) -> torch.Tensor:
        return model(**tokenizer(text, truncation=True, return_tensors="pt")).last_hidden_state.mean(dim=1)

    return [float(torch.cosine_similarity(embed(first), embed(second))) for first, second in pairs]


def main() -> None:
    request = json.load(sys.stdin)
    if not Path(request["folder"]).exists():
        export(request["nli"], Path(request["folder"]))
    pairs = request["pairs"]
    json.dump({"labels": labels(request["nli"], pairs), "cosines": cosines(request["embedding"], pairs)}, sys.stdout)


main()
