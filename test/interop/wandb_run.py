"""Logs with the official client what wandb.test.ts logs with whorl."""

import math
import sys
from pathlib import Path

import wandb

run = wandb.init(
    project="a project",
    id="twin",
    name='a "name"',
    notes="some\nnotes",
    tags=["a", "é"],
    group="group",
    job_type="train",
    config={"trainer": "grpo", "seed": 1, "hidden": [8, 4]},
)
if run.resumed:
    run.log({"steps": int(sys.argv[1])})
    run.finish()
    sys.exit()

run.define_metric("steps", hidden=True)
run.define_metric("train/loss", step_metric="steps")
for reward in ["x", "total"]:
    for suffix, summary in [("", "mean"), ("_min", "min"), ("_max", "max")]:
        run.define_metric(f"rewards/{reward}{suffix}", step_metric="steps", summary=summary)

for step, loss in enumerate([0.5, math.nan, math.inf, -math.inf], start=1):
    spread = {"": step, "_min": -step, "_max": 2 * step}
    rewards = {f"rewards/{name}{suffix}": value for name in ["x", "total"] for suffix, value in spread.items()}
    run.log({"steps": step, "train/loss": loss, **rewards})
table = wandb.Table(columns=["response", "total"], data=[['<script>"é😀\n', 1], ["b", None]])
run.log({"steps": 2, "samples": table})

Path("best.safetensors").write_text("weights")
artifact = wandb.Artifact("model-twin", type="model", metadata={"steps": 4, "score": 7})
artifact.add_file("best.safetensors")
run.log_artifact(artifact, aliases=["latest", "step-4", "best"])
run.finish()
