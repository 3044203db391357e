"""Picks tokens, each row with its own settings and its own random numbers."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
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


def as_rows(draws: Sequence[Draw]) -> Tensor:
    """[rows, 3 (temperature, top_k, uniform)]. The numbers are drawn on the host, so any device picks the same."""
    rows = [(draw.temperature, min(draw.top_k, 2**24), draw.uniform()) for draw in draws]
    return torch.from_numpy(np.array(rows, np.float32).reshape(-1, 3))


def likeliest(logits: Tensor) -> Tensor:
    """[rows, vocabulary] -> [rows]. On the CPU, torch's own is not vectorised."""
    return torch.from_numpy(logits.numpy().argmax(1)) if logits.is_cpu else logits.argmax(1)


def sample(logits: Tensor, draws: Tensor) -> Tensor:
    """[rows, vocabulary] -> [rows]. Only on the CPU does it look at the settings, to skip work."""
    if logits.is_cpu and not draws.numpy()[:, 0].any():
        return likeliest(logits)
    (best_logits, best), vocabulary = logits.max(dim=1, keepdim=True), logits.shape[1]
    temperature, top_k, uniform = draws.split(1, dim=1)
    weights = ((logits - best_logits) / temperature.clamp(min=1e-6)).exp()
    top_k = top_k.long().masked_fill(top_k >= vocabulary, 0)
    ranked = logits.topk(max(1, int(top_k.max()))) if logits.is_cpu else logits.sort(descending=True)
    weights.masked_fill_((logits < ranked.values.gather(1, (top_k - 1).clamp(min=0))) & (top_k > 0), 0)
    cumulative = weights.cumsum(dim=1)
    drawn = torch.searchsorted(cumulative, uniform * cumulative[:, -1:]).clamp(max=vocabulary - 1)
    return torch.where(temperature > 0, drawn, best)[:, 0]
