"""An actor and a critic in eager PyTorch, on observations that are already there. Arguments: rows, device."""

import sys

import torch
from common import serve
from torch import nn

rows, device = int(sys.argv[1]), sys.argv[2]
# The calls overlap, and the products may use tensor cores; whorl does neither.
CALLS_BETWEEN_WAITS = 50
torch.set_float32_matmul_precision("high")


def make_network(outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 64), nn.Tanh(), nn.Linear(64, outputs)).to(
        device
    )


actor, critic = make_network(4), make_network(1)
observations = torch.empty(rows, 64, device=device).uniform_(-1, 1)


@torch.inference_mode()
def run() -> None:
    for _ in range(CALLS_BETWEEN_WAITS):
        actor(observations)
        values = critic(observations)
    values[0].item()


serve(run, CALLS_BETWEEN_WAITS)
