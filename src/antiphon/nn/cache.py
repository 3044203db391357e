"""The key-value cache: one ring for each slot and layer."""

import torch
from torch import Tensor

from antiphon.core.model import Width
from antiphon.kernels.attention import Ring


def storage_dtype(width: Width) -> torch.dtype:
    """The type of what is stored but not quantised: keys, values and embeddings."""
    return torch.float32 if width == "f32" else torch.bfloat16


class KVCache:
    """Streams keep their own positions, so a slot is reused by starting again from position 0."""

    def __init__(self, slots: int, layers: int, kv_heads: int, capacity: int, head_dim: int, width: Width) -> None:
        # Not zeros: memory that is never written never becomes resident.
        self._data = torch.empty(slots, layers, 2, kv_heads, capacity, head_dim, dtype=storage_dtype(width))
        self.rings = [Ring(self._data[:, layer]) for layer in range(layers)]

    def keys(self, slot: int, layer: int, head: int) -> Tensor:
        """[capacity, head_dim]"""
        return self._data[slot, layer, 0, head]

    def snapshot(self, slot: int, positions: int) -> Tensor:
        return self._data[slot, :, :, :, :positions].clone()

    def restore(self, slot: int, snapshot: Tensor) -> None:
        self._data[slot, :, :, :, : snapshot.shape[3]] = snapshot
