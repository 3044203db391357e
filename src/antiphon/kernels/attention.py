"""Attention over slot-indexed rings of keys and values. Position p lies at index p % capacity."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.kernels import backend


class Span(NamedTuple):
    """One stream's part of a batch: `count` consecutive rows, the last of the slot's `end` positions."""

    slot: int
    count: int  # type: ignore[assignment]
    end: int


class Rows:
    """Says whose each row of a packed batch is. Streams bring any number of rows, so nothing is padded."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self.table = np.array(spans, np.int64).reshape(-1, 3)
        self.address = self.table.ctypes.data
        self.total = sum(span.count for span in spans)
        self.slots_needed = max(span.slot for span in spans) + 1
        self.longest = max(span.count for span in spans)
        self.furthest = max(span.end for span in spans)
        if self.table.min() < 0:
            raise ValueError(f"negative slot, count or position in {spans}")

    @cached_property
    def positions(self) -> Tensor:
        """[rows]"""
        return torch.from_numpy(np.concatenate([np.arange(span.end - span.count, span.end) for span in self.spans]))

    def slices(self) -> Iterator[tuple[Span, slice]]:
        first = 0
        for span in self.spans:
            yield span, slice(first, first + span.count)
            first += span.count


class Ring:
    """One layer's keys and values. Only positions that were written are ever read, so slots need no clearing."""

    def __init__(self, data: Tensor) -> None:
        self.data = data  # [slots, 2 (keys, values), kv_heads, capacity, head_dim], float32 or bfloat16
        self.slots, _, self.kv_heads, self.capacity, self.head_dim = data.shape
        self._fields: tuple[int, ...] | None = None
        if backend.name != backend.PLAIN and self.head_dim % 16 == 0 and self.head_dim <= 256:
            is_bf16 = data.dtype == torch.bfloat16
            self._fields = (data.data_ptr(), is_bf16, data.stride(0), self.kv_heads, self.capacity, self.head_dim)

    def store(self, x: Tensor, rows: Rows, heads: int, rotation: Tensor | None = None) -> None:
        """Rotates queries and keys in place, and writes the keys and values.

        x: [rows, (heads + 2 * kv_heads) * head_dim]; rotation: [rows, 2 (cos, sin), head_dim / 2]
        """
        common = self._checked(x, rows, heads, heads + 2 * self.kv_heads)
        if rows.longest > self.capacity or any(span.count > span.end for span in rows.spans):
            raise ValueError(f"{rows.spans} do not fit a ring of {self.capacity}")
        if rotation is not None and rotation.shape != (rows.total, 2, self.head_dim // 2):
            raise ValueError(f"a rotation of shape {tuple(rotation.shape)} does not fit these rows")
        if self._fields is not None:
            return backend.native.store(*common, *self._fields, 0 if rotation is None else rotation.data_ptr())
        per_head = x.unflatten(1, (-1, self.head_dim))
        if rotation is not None:
            low, high = per_head[:, : heads + self.kv_heads].chunk(2, dim=2)
            cos, sin = rotation[:, :1], rotation[:, 1:]
            per_head[:, : heads + self.kv_heads] = torch.cat([low * cos - high * sin, high * cos + low * sin], dim=2)
        new = per_head[:, heads:].unflatten(1, (2, -1)).permute(1, 2, 0, 3).to(self.data.dtype)
        for span, own in rows.slices():
            self.data[span.slot].index_copy_(2, rows.positions[own] % self.capacity, new[:, :, own])

    def attend(self, x: Tensor, rows: Rows, heads: int, window: int | None) -> Tensor:
        """[rows, heads * head_dim] for the queries at the start of x's rows.

        Each sees the `window` positions up to its own. With None it sees all its slot's `end` positions.
        """
        common = self._checked(x, rows, heads, heads)
        if rows.furthest > self.capacity and (window is None or window + rows.longest - 1 > self.capacity):
            raise ValueError(f"a ring of {self.capacity} has lost positions that {rows.spans} attend to")
        out = x.new_empty((rows.total, heads * self.head_dim))
        if self._fields is not None:
            backend.native.attend(*common, *self._fields, out.data_ptr(), window or 0)
            return out
        queries = x[:, : heads * self.head_dim].unflatten(1, (heads, -1)).transpose(0, 1)
        for span, own in rows.slices():
            keys, values = self.data[span.slot, :, :, : span.end].float()
            visible = None
            if window is not None:
                held = span.end - 1 - (span.end - 1 - torch.arange(keys.shape[1])) % self.capacity  # [keys]: positions
                age = rows.positions[own, None] - held
                visible = (age >= 0) & (age < window)
            mixed = F.scaled_dot_product_attention(
                queries[None, :, own], keys[None], values[None], visible, enable_gqa=True
            )
            out[own] = mixed[0].transpose(0, 1).flatten(1)
        return out

    def _checked(self, x: Tensor, rows: Rows, heads: int, heads_read: int) -> tuple[int, ...]:
        """The leading fields of `Attention` in csrc/kernels.h, once it is sure that they stay inside their tensors."""
        count, columns = x.shape
        if count != rows.total or columns < heads_read * self.head_dim or heads % self.kv_heads:
            raise ValueError(f"rows of shape {tuple(x.shape)} do not fit {heads} heads and {rows.spans}")
        if rows.slots_needed > self.slots or x.dtype != torch.float32 or not x.is_contiguous():
            raise ValueError(f"expected contiguous float32 rows for at most {self.slots} slots")
        return x.data_ptr(), columns, heads, rows.address, len(rows.spans)
