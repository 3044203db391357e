"""Attention over slot-indexed rings of keys and values."""

import copy
import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.kernels import backend, target
from antiphon.kernels.backend import address_of
from antiphon.kernels.cuda import gpu
from antiphon.kernels.rows import Layout, Rows, Span

_SCALE_BYTES = 4
_TRIAL_ROWS = 33  # enough for the larger block of queries
_PRECISIONS = (torch.float32, torch.bfloat16, torch.int8)


def vector_size(head_dim: int, dtype: torch.dtype) -> int:
    """An int8 vector is followed by its scale, a float32. A GPU reads faster when the next one is aligned."""
    where = target.current()
    return head_dim + (dtype == torch.int8) * (_SCALE_BYTES if where.is_host and not where.attention_kernels else 16)


def merged_parts(merged: int, end: int, capacity: int) -> tuple[int, float]:
    """A span's first merged key, and how many positions each of them stands for."""
    first = max(0, end - merged)
    return first, (capacity - first) / (end - first)


class Ring:
    """One layer's keys and values. Only positions that were written are ever read, so slots need no clearing."""

    def __init__(self, data: Tensor, merged: int = 0) -> None:
        """A span's last `merged` keys stand, in equal parts, for all the positions from there to the capacity."""
        self.data, self.merged = data, merged  # [slots, 2 (keys, values), kv_heads, capacity, vector_size]
        self.slots, _, self.kv_heads, self.capacity, size = data.shape
        self.head_dim = size - vector_size(0, data.dtype)
        self._on_gpu = target.current().attention_kernels and gpu.takes(self.head_dim)
        self._tries_shapes = target.current().tries_shapes
        self.address = 0  # of its `Cache` in csrc/kernels.h, where the C kernels run it
        native = backend.is_native() and not target.current().attention_kernels
        if native and self.head_dim % 16 == 0 and self.head_dim <= 256:
            precision, slot_bytes = _PRECISIONS.index(data.dtype), data.stride(0) * data.itemsize
            self._fields = data.data_ptr(), precision, slot_bytes, self.kv_heads, self.capacity, self.head_dim, merged
            self._struct = np.array(self._fields, np.int64)
            self.address = self._struct.ctypes.data
        self.sizes = self.slots, self.kv_heads, self.capacity, self.head_dim, bool(self.address)

    def store(self, x: Tensor, layout: Layout, heads: int, rotation: Tensor | None = None) -> None:
        """Rotates queries and keys in place, and writes the keys and values.

        x: [rows, (heads + 2 * kv_heads) * head_dim]; rotation: [rows, 2 (cos, sin), head_dim / 2]
        """
        if self._on_gpu and self._passes("store", x.shape[1], heads, rotation is not None):
            return gpu.store(self.data, self.head_dim, x, layout, heads, rotation)
        rows = layout.host
        self.check_store(rows, heads, rotation)
        self._check_rows(x, rows, heads + 2 * self.kv_heads)
        if self.address:
            return backend.native.store(*self._attention(x, rows, heads, rotation), 0, 0)
        per_head = x.unflatten(1, (-1, self.head_dim))
        if rotation is not None:
            per_head[:, : heads + self.kv_heads] = _rotated(per_head[:, : heads + self.kv_heads], rotation)
        new = self._encoded(per_head[:, heads:].unflatten(1, (2, -1)).permute(1, 2, 0, 3))
        for span, own in rows.slices():
            positions = layout.positions[own] + span.offset
            rolled = span.sinks + (positions - span.sinks) % (self.capacity - span.sinks)
            self.data[span.slot].index_copy_(2, torch.minimum(positions, rolled), new[:, :, own])

    def attend(
        self, x: Tensor, layout: Layout, heads: int, window: int | None, to_sinks: Tensor | None = None
    ) -> Tensor:
        """[rows, heads * head_dim] for the queries at the start of x's rows.

        Each sees `window` positions: the attention sinks and the latest up to its own. With None it sees all its slot's
        `end` positions. Once the window rolls, queries are rotated by `to_sinks` before they meet the sinks' keys.
        """
        if self._on_gpu and self._passes("attend", x.shape[1], heads, to_sinks is not None, window):
            return gpu.attend(self.data, self.head_dim, x, layout, heads, window, to_sinks, self.merged)
        rows = layout.host
        self.check_attend(rows, heads, window, to_sinks)
        self._check_rows(x, rows, heads)
        out = x.new_empty((rows.total, heads * self.head_dim))
        if self.address:
            backend.native.attend(*self._attention(x, rows, heads, to_sinks), out.data_ptr(), window or 0)
            return out
        queries = x[:, : heads * self.head_dim].unflatten(1, (heads, -1))
        turned = queries if to_sinks is None else _rotated(queries, to_sinks)
        for span, own in rows.slices():
            out[own] = self._attend_plain(queries[own], turned[own], layout.positions[own, None], span, window)
        return out

    def offset_indices(self, span: Span) -> tuple[int, int]:
        """Where in the ring its last key belongs, and where its offset keeps it."""

        def index_of(position: int) -> int:
            return min(position, span.sinks + (position - span.sinks) % (self.capacity - span.sinks))

        return index_of(span.end - 1), index_of(span.end - 1 + span.offset)

    def _passes(self, kernel: str, columns: int, heads: int, rotates: bool, window: int | None = None) -> bool:
        """Whether a kernel agrees with plain torch at just these sizes. A model's warm-up finds that out."""
        if not self._tries_shapes:
            return True
        sizes = f"{heads} heads of {self.head_dim}, rows of {columns}, a window of {window}, {rotates=}"
        what = f"the {kernel} kernel for {sizes} and a ring of {self.data.dtype} by {self.data.stride()}"
        what += f" with {self.merged} merged keys" if self.merged else ""
        return gpu.agrees(what, self.data.device, partial(self._trial, kernel, columns, heads, rotates, window))

    def _trial(
        self, kernel: str, columns: int, heads: int, rotates: bool, window: int | None, with_kernel: bool
    ) -> Tensor:
        """On a full slot of noise beside ours: one row where the window has rolled, and then as many as a prompt's."""
        ring, generator, results = copy.copy(self), torch.Generator().manual_seed(0), []

        def noise(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator).to(self.data.device)

        ring._on_gpu, ring._tries_shapes = with_kernel, False
        ring.data = self.data.new_empty_strided((1, *self.data.shape[1:]), self.data.stride())
        ring.data.copy_(self._encoded(noise(*ring.data.shape[:4], self.head_dim)))
        rolled = Span(0, 1, 2 * self.capacity + 3, int(rotates)) if window else Span(0, 1, self.capacity)
        for span in (rolled, Span(0, min(_TRIAL_ROWS, self.capacity), self.capacity)):
            span = span._replace(end=max(span.count, span.end // 2)) if self.merged else span
            rows, x = Rows([span]).to(self.data.device), noise(span.count, columns)
            angles = noise(span.count, self.head_dim // 2)
            turn = torch.stack([angles.cos(), angles.sin()], dim=1) if rotates else None
            if kernel == "store":
                ring.store(x, rows, heads, turn)
                results += [x[:, : heads * self.head_dim], self._decoded(ring.data).clone()]
            else:
                results.append(ring.attend(x, rows, heads, window, turn))
        return torch.cat([result.flatten() for result in results])

    def _attend_plain(
        self, queries: Tensor, turned: Tensor, positions: Tensor, span: Span, window: int | None
    ) -> Tensor:
        """queries and turned: [rows, heads, head_dim]; positions: [rows, 1]"""
        stored = self.data[span.slot, :, :, : span.end]
        if span.offset:
            stored, (place, kept) = stored.clone(), self.offset_indices(span)
            stored[:, :, place] = self.data[span.slot, :, :, kept]
        keys, values = self._decoded(stored)  # [kv_heads, keys, head_dim]

        def scores_of(queries: Tensor, keys: Tensor) -> Tensor:
            return torch.einsum("rhgd,hkd->hgrk", queries.unflatten(1, (self.kv_heads, -1)) / self.head_dim**0.5, keys)

        scores = scores_of(queries, keys)
        if self.merged:
            first, weight = merged_parts(self.merged, span.end, self.capacity)
            scores[..., first:] += math.log(weight)
        if window is not None:
            index = torch.arange(keys.shape[1], device=keys.device)
            sinks = index < span.sinks
            age = positions - torch.where(
                sinks, index, span.end - 1 - (span.end - 1 - index) % (self.capacity - span.sinks)
            )
            scores[..., : span.sinks] = scores_of(turned, keys[:, : span.sinks])
            scores.masked_fill_((age < 0) | (~sinks & (age >= window - span.sinks)), -torch.inf)
        return torch.einsum("hgrk,hkd->rhgd", scores.softmax(3), values).flatten(1)

    def _encoded(self, vectors: Tensor) -> Tensor:
        if self.data.dtype != torch.int8:
            return vectors.to(self.data.dtype)
        scales = vectors.abs().amax(-1, keepdim=True) / 127
        levels = (vectors / scales.clamp(min=1e-30)).round().to(torch.int8)
        scale_bytes = scales.flatten().view(torch.int8).view(*scales.shape[:-1], _SCALE_BYTES)
        return F.pad(torch.cat([levels, scale_bytes], dim=-1), (0, self.data.shape[4] - self.head_dim - _SCALE_BYTES))

    def _decoded(self, stored: Tensor) -> Tensor:
        if stored.dtype != torch.int8:
            return stored.float()
        return stored[..., : self.head_dim] * stored[..., self.head_dim :][..., :_SCALE_BYTES].contiguous().view(
            torch.float32
        )

    def _attention(self, x: Tensor, rows: Rows, heads: int, rotation: Tensor | None) -> tuple[int, ...]:
        """`Attention` in csrc/kernels.h, up to its rotation."""
        return x.data_ptr(), x.shape[1], heads, rows.address, len(rows.spans), *self._fields, address_of(rotation)

    # These make sure that a kernel stays inside its tensors.

    def check_store(self, rows: Rows, heads: int, rotation: Tensor | None) -> None:
        self._check(rows, heads, rotation)
        if rows.longest > self.capacity or any(span.count > span.end for span in rows.spans):
            raise ValueError(f"{rows.spans} do not fit a ring of {self.capacity}")

    def check_attend(self, rows: Rows, heads: int, window: int | None, to_sinks: Tensor | None) -> None:
        self._check(rows, heads, to_sinks)
        if rows.furthest > self.capacity and (window is None or window + rows.longest - 1 > self.capacity):
            raise ValueError(f"a ring of {self.capacity} has lost positions that {rows.spans} attend to")
        if rows.most_offset and (window is None or window + rows.most_offset > self.capacity):
            raise ValueError(f"the offsets of {rows.spans} need room beside a window, in a ring of {self.capacity}")
        if self.merged and window:
            raise ValueError("a ring with merged keys has no window")
        if rows.most_sinks >= (window or 1):
            raise ValueError(f"a window of {window} has no room beside the attention sinks of {rows.spans}")

    def _check(self, rows: Rows, heads: int, rotation: Tensor | None) -> None:
        if rows.slots_needed > self.slots or heads % self.kv_heads:
            raise ValueError(f"expected at most {self.slots} slots, and heads in groups of {self.kv_heads}")
        if rows.most_sinks >= self.capacity or (
            rotation is not None and rotation.shape != (rows.total, 2, self.head_dim // 2)
        ):
            raise ValueError(f"the rotation or the attention sinks of {rows.spans} do not fit this ring")
        if rotation is not None and (rotation.dtype != torch.float32 or not rotation.is_contiguous()):
            raise ValueError(f"expected a contiguous float32 rotation, not {rotation.dtype} by {rotation.stride()}")

    def _check_rows(self, x: Tensor, rows: Rows, heads: int) -> None:
        count, columns = x.shape
        if count != rows.total or columns < heads * self.head_dim:
            raise ValueError(f"rows of shape {tuple(x.shape)} do not fit {heads} heads and {rows.spans}")
        if x.dtype != torch.float32 or not x.is_contiguous():
            raise ValueError(f"expected contiguous float32 rows, not {x.dtype}")


def _rotated(vectors: Tensor, rotation: Tensor) -> Tensor:
    """vectors: [rows, heads, head_dim]"""
    (low, high), cos, sin = vectors.chunk(2, dim=2), rotation[:, :1], rotation[:, 1:]
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=2)
