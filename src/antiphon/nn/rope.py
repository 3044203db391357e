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
