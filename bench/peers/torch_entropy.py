"""Entropy and chosen-token log probability. Arguments: rows, vocabulary, device.
On the CPU it takes 8 rows at a time, on one thread."""

import sys

import torch
from common import serve

rows, vocab, device = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
chunk_rows = min(8, rows) if device == "cpu" else rows
torch.set_num_threads(1)
torch.set_default_device(device)
logits = torch.empty(rows, vocab).uniform_(-8, 8)
tokens = torch.randint(vocab, (rows, 1))
entropy, logprob = torch.empty(rows), torch.empty(rows, 1)
# Reused, so that no chunk pays for fresh pages.
log_probs, weighted = torch.empty(chunk_rows, vocab), torch.empty(chunk_rows, vocab)


@torch.inference_mode()
def run() -> None:
    for first in range(0, rows, chunk_rows):
        chunk = slice(first, first + chunk_rows)
        torch.log_softmax(logits[chunk], dim=1, out=log_probs)
        entropy[chunk] = -torch.exp(log_probs, out=weighted).mul_(log_probs).sum(dim=1)
        logprob[chunk] = log_probs.gather(1, tokens[chunk])
    logprob[-1].item()  # waits for a GPU


serve(run, 1)
