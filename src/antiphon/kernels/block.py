"""A transformer block as one call of the C kernels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.kernels import backend
from antiphon.kernels.attention import Ring
from antiphon.kernels.linear import Linear, address_of
from antiphon.kernels.rows import Layout


class Memory(NamedTuple):
    """What cross-attention looks at."""

    ring: Ring
    rows: Layout  # the same spans as the block's, with `end` counting the memory's positions
    on_queries: Callable[[Tensor], None] | None = None


class FusedBlock:
    def __init__(self, layers: Sequence[Linear], heads: int, window: int | None) -> None:
        """layers: qkv, out, up and down, and then any cross-attention's query and output"""
        qkv, out, up, down, *cross = layers
        self._layers, self._heads, self._window = layers, heads, window  # the kernel is given only their addresses
        self._dim, self._projected, self._attended = qkv.inputs, qkv.outputs, out.inputs
        shapes = [(out.outputs, down.outputs, up.inputs, down.inputs)]
        fitting = [(self._dim, self._dim, self._dim, up.outputs)]
        if cross:
            shapes.append((cross[0].inputs, cross[0].outputs, cross[1].inputs, cross[1].outputs))
            fitting.append((self._dim, self._attended, self._attended, self._dim))
        if shapes != fitting:
            raise ValueError(f"layers of {[(layer.inputs, layer.outputs) for layer in layers]} do not make a block")
        self._has_cross = bool(cross)
        self._fields = (*(layer.address for layer in layers), *(0, 0)[len(cross) :], heads, window or 0)

    def __call__(
        self,
        x: Tensor,
        layout: Layout,
        ring: Ring,
        rotation: Tensor | None,
        to_pinned: Tensor | None,
        memory: Memory | None,
    ) -> Tensor:
        rows, x = layout.host, x.contiguous()
        if x.shape != (rows.total, self._dim) or x.dtype != torch.float32:
            raise ValueError(f"expected float32 rows of {self._dim} for {rows.spans}, not {x.dtype} {tuple(x.shape)}")
        attended = self._heads * ring.head_dim
        if (self._attended, self._projected) != (attended, attended + 2 * ring.kv_heads * ring.head_dim):
            raise ValueError(f"this block's {self._heads} heads do not fit the ring")
        ring.check_store(rows, self._heads, rotation)
        ring.check_attend(rows, self._heads, self._window, to_pinned)
        out, queries, remembered = torch.empty_like(x), None, (0, 0)
        if memory and self._has_cross:
            heard, queries = memory.rows.host, x.new_empty((rows.total, self._attended))
            if (heard.total, len(heard.spans), memory.ring.head_dim) != (rows.total, len(rows.spans), ring.head_dim):
                raise ValueError(f"the memory's {heard.spans} do not match {rows.spans}")
            memory.ring.check_attend(heard, self._heads, None, None)
            remembered = memory.ring.address, heard.address
        # `Block` in csrc/kernels.h
        backend.native.block(
            *self._fields, x.data_ptr(), rows.total, out.data_ptr(), ring.address, rows.address, len(rows.spans),
            address_of(rotation), address_of(to_pinned), *remembered, address_of(queries),
        )  # fmt: skip
        if memory and memory.on_queries and queries is not None:
            memory.on_queries(queries)
        return out
