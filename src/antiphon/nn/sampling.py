"""Picks tokens, each row with its own settings and its own random numbers."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Draw(NamedTuple):
    """Randomness is a function of (seed, counter), so it has no state to share with a neighbour or to snapshot."""

    temperature: float = 0.0  # 0 is greedy
    top_k: int = 0  # 0 keeps every token
    seed: int = 0
    counter: int = 0

    def uniform(self) -> float:
        digest = hashlib.blake2b(f"{self.seed} {self.counter}".encode(), digest_size=3).digest()
        return (int.from_bytes(digest) + 1) / 2**24  # in (0, 1]


def sample(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    """[rows, vocabulary] -> [rows]"""
    best_logits, best = logits.max(dim=1, keepdim=True)
    if not any(draw.temperature for draw in draws):
        return best[:, 0]
    vocabulary = logits.shape[1]
    temperature = logits.new_tensor([[draw.temperature] for draw in draws])
    weights = ((logits - best_logits) / temperature.clamp(min=1e-6)).exp()
    top_ks = [draw.top_k if draw.top_k < vocabulary else 0 for draw in draws]
    if any(top_ks):
        top_k = best.new_tensor(top_ks)[:, None]
        floor = logits.topk(max(top_ks)).values.gather(1, (top_k - 1).clamp(min=0))
        weights.masked_fill_((logits < floor) & (top_k > 0), 0)
    cumulative = weights.cumsum(dim=1)
    targets = logits.new_tensor([[draw.uniform()] for draw in draws]) * cumulative[:, -1:]
    drawn = torch.searchsorted(cumulative, targets).clamp(max=vocabulary - 1)
    return torch.where(temperature > 0, drawn, best)[:, 0]
