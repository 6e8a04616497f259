"""Entropy and chosen-token log probability in 8-row chunks, on one thread. Arguments: rows, vocabulary."""

import sys

import torch
from common import serve

rows, vocab = int(sys.argv[1]), int(sys.argv[2])
torch.set_num_threads(1)
logits = torch.empty(rows, vocab).uniform_(-8, 8)
tokens = torch.randint(vocab, (rows, 1))
entropy, logprob = torch.empty(rows), torch.empty(rows, 1)
# Reused, so that no chunk pays for fresh pages.
log_probs, weighted = torch.empty(8, vocab), torch.empty(8, vocab)


@torch.inference_mode()
def run() -> None:
    for first in range(0, rows, 8):
        chunk = slice(first, first + 8)
        torch.log_softmax(logits[chunk], dim=1, out=log_probs)
        entropy[chunk] = -torch.exp(log_probs, out=weighted).mul_(log_probs).sum(dim=1)
        logprob[chunk] = log_probs.gather(1, tokens[chunk])


serve(run, 1)
