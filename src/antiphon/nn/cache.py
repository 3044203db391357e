"""The key-value cache: one ring for each slot and layer."""

import torch
from torch import Tensor

from antiphon.core.settings import KVPrecision, Precision
from antiphon.kernels import target
from antiphon.kernels.attention import Ring, vector_size
from antiphon.kernels.rows import Span

SINKS = 32


def sinks_in(window: int) -> int:
    """Heads rest their attention on early positions, and a model falls apart once those leave a rolling window.

    The usual four are not enough for SmolLM2-1.7B, which also leans on some of its first common words.
    """
    return min(SINKS, window // 4)


def storage_dtype(precision: Precision) -> torch.dtype:
    """The type of what is stored but not quantised: keys, values and embeddings."""
    return torch.float32 if precision == "f32" else torch.bfloat16


def cache_dtype(precision: Precision, kv: KVPrecision | None) -> torch.dtype:
    return {"bf16": torch.bfloat16, "int8": torch.int8}[kv] if kv else storage_dtype(precision)


def slot_bytes(layers: int, kv_heads: int, capacity: int, head_dim: int, dtype: torch.dtype) -> int:
    return layers * 2 * kv_heads * capacity * vector_size(head_dim, dtype) * dtype.itemsize


class KVCache:
    """Streams keep their own positions, so a slot is reused by starting again from position 0."""

    def __init__(
        self, slots: int, layers: int, kv_heads: int, capacity: int, head_dim: int, dtype: torch.dtype, merged: int = 0
    ) -> None:
        # Not zeros: memory that is never written never becomes resident.
        self._data = torch.empty(
            slots,
            layers,
            2,
            kv_heads,
            capacity,
            vector_size(head_dim, dtype),
            dtype=dtype,
            device=target.current().device,
        )
        self.rings = [Ring(self._data[:, layer], merged) for layer in range(layers)]

    @property
    def slot_bytes(self) -> int:
        return self._data[0].nbytes

    def clear(self, slot: int) -> None:
        self._data[slot].zero_()

    def keys(self, slot: int, layer: int, head: int) -> Tensor:
        """[capacity, head_dim]"""
        return self._data[slot, layer, 0, head]

    def keep(self, span: Span) -> None:
        """Moves its keys and values from their offset to their own place."""
        place, kept = self.rings[0].offset_indices(span)
        self._data[span.slot, :, :, :, place] = self._data[span.slot, :, :, :, kept]

    def snapshot(self, slot: int, positions: int) -> Tensor:
        return self._data[slot, :, :, :, :positions].clone()

    def restore(self, slot: int, snapshot: Tensor) -> None:
        self._data[slot, :, :, :, : snapshot.shape[3]] = snapshot
