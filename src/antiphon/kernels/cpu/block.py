"""Transformer blocks in turn, as one call of the C kernels."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.kernels import backend
from antiphon.kernels.attention import Ring
from antiphon.kernels.backend import address_of
from antiphon.kernels.linear import Linear, Norm
from antiphon.kernels.rows import Layout


class Memory(NamedTuple):
    """What cross-attention looks at."""

    rings: Sequence[Ring]  # one for each block
    rows: Layout  # the same spans as the blocks', with `end` counting the memory's positions
    queries: Tensor  # [blocks, rows, heads * head_dim]: they are left here


class FusedBlocks:
    def __init__(
        self,
        blocks: Sequence[Sequence[Linear]],
        heads: int,
        windows: Sequence[int | None],
        qk_norms: Sequence[tuple[Norm, Norm] | None],
    ) -> None:
        """Each block is its qkv, out, up and down, and then any cross-attention's query and output."""
        self._blocks, self._heads, self._windows = blocks, heads, set(windows)  # the kernel has only their addresses
        qkv, out, up, _, *cross = blocks[0]
        dim, attended = self._dim, self._attended = qkv.inputs, out.inputs
        self._projected, self._has_cross = qkv.outputs, bool(cross)
        fitting = [(dim, qkv.outputs), (attended, dim), (dim, up.outputs), (up.outputs, dim)]
        fitting += [(dim, attended), (attended, dim)] if cross else []
        for layers in blocks:
            if (shapes := [(layer.inputs, layer.outputs) for layer in layers]) != fitting:
                raise ValueError(f"layers of {shapes} do not make a block of {fitting}")
        self._structs = array("q")  # `Block` in csrc/kernels.h
        self._norms = [own and _packed_norms(*own, attended // heads) for own in qk_norms]
        for layers, window, norms in zip(blocks, windows, self._norms, strict=True):
            self._structs.extend([*(layer.address for layer in layers), *[0] * (6 - len(layers)), window or 0])
            self._structs.append(address_of(norms))

    def __call__(
        self,
        x: Tensor,
        layout: Layout,
        rings: Sequence[Ring],
        rotation: Tensor | None,
        to_sinks: Tensor | None,
        gains: Tensor | None,
        memory: Memory | None,
    ) -> Tensor:
        """Runs the first blocks, one for each ring."""
        rows, x, ring, caches = layout.host, x.contiguous(), rings[0], self._addresses(rings)
        if x.shape != (rows.total, self._dim) or x.dtype != torch.float32:
            raise ValueError(f"expected float32 rows of {self._dim} for {rows.spans}, not {x.dtype} {tuple(x.shape)}")
        if self._projected != self._attended + 2 * ring.kv_heads * ring.head_dim:
            raise ValueError(f"these blocks' keys do not fit the ring's {ring.kv_heads} heads")
        ring.check_store(rows, self._heads, rotation)
        for window in self._windows:
            ring.check_attend(rows, self._heads, window, to_sinks)
        if gains is not None:
            self._blocks[0][2].check_gains(gains := gains.contiguous(), len(rings), rows.total)
        out, remembered = torch.empty_like(x), (0, 0, 0)
        if memory and self._has_cross:
            heard, queries, memories = memory.rows.host, memory.queries, self._addresses(memory.rings)
            if (heard.total, len(heard.spans), len(memories)) != (rows.total, len(rows.spans), len(rings)):
                raise ValueError(f"the memory's {heard.spans} do not match {rows.spans}")
            wanted = (len(rings), rows.total, self._attended)
            if (queries.shape, queries.dtype) != (wanted, torch.float32) or not queries.is_contiguous():
                raise ValueError(f"expected room for float32 queries of {wanted}, not {tuple(queries.shape)}")
            memory.rings[0].check_attend(heard, self._heads, None, None)
            remembered = memories.buffer_info()[0], heard.address, queries.data_ptr()
        # `Blocks` in csrc/kernels.h
        backend.native.blocks(
            self._structs.buffer_info()[0], len(rings), self._heads, x.data_ptr(), rows.total, out.data_ptr(),
            caches.buffer_info()[0], rows.address, len(rows.spans), address_of(rotation), address_of(to_sinks),
            address_of(gains), *remembered,
        )  # fmt: skip
        return out

    def _addresses(self, rings: Sequence[Ring]) -> "array[int]":
        """They must be alike, so that what is checked of the first holds for all."""
        if len(rings) > len(self._blocks) or any(ring.sizes != rings[0].sizes for ring in rings):
            raise ValueError(f"expected at most {len(self._blocks)} rings of one shape")
        if self._attended != self._heads * rings[0].head_dim:
            raise ValueError(f"these blocks' {self._heads} heads do not fit the ring")
        return array("q", [ring.address for ring in rings])


def _packed_norms(query: Norm, key: Norm, head_dim: int) -> Tensor:
    if any((own.kind, own.eps, own.weight.shape) != ("rms", query.eps, (head_dim,)) for own in (query, key)):
        raise ValueError(f"expected RMS norms of {head_dim} with one epsilon for the queries and the keys")
    return torch.cat([torch.tensor([query.eps]), query.weight.float(), key.weight.float()])
