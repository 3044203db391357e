"""Rotary positions. Dimension i pairs with i + head_dim / 2."""

import torch
from torch import Tensor


def frequencies(head_dim: int, theta: float) -> Tensor:
    """[head_dim / 2] radians per position"""
    return theta ** (torch.arange(0, head_dim, 2, dtype=torch.float64) / -head_dim)


def rotation(radians_per_position: Tensor, positions: Tensor) -> Tensor:
    """[rows, 2 (cos, sin), head_dim / 2]. Angles are float64, because float32 loses a degree within hours."""
    angles = positions[:, None] * radians_per_position
    return torch.stack([angles.cos(), angles.sin()], dim=1).float()


def to_sinks(radians_per_position: Tensor, positions: Tensor, window: int) -> Tensor:
    """Turns queries back to the window's last position.

    Pinned keys then seem to lie just before the part that rolls, never further away than any in training did.
    """
    return rotation(radians_per_position, (window - 1 - positions).clamp(max=0))


def from_adjacent_pairs(qkv: Tensor, head_dim: int, heads: int) -> Tensor:
    """Reorders the first `heads` heads of weights or biases that were trained with dimension 2i paired with 2i + 1."""
    rotated, rest = qkv.tensor_split([heads * head_dim])
    return torch.cat([rotated.unflatten(0, (-1, head_dim // 2, 2)).transpose(1, 2).flatten(0, 2), rest])
