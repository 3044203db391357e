"""The one transformer. Each `Linear` carries the norm before it and the activation after it."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from antiphon.kernels.attention import Ring
from antiphon.kernels.cpu.block import FusedBlocks, Memory
from antiphon.kernels.linear import Linear, Norm
from antiphon.kernels.rows import Layout


@dataclass(frozen=True)
class Block:
    heads: int
    window: int | None  # how far back a position sees, itself included; None sees both ways
    qkv: Linear
    out: Linear
    up: Linear
    down: Linear
    qk_norms: tuple[Norm, Norm] | None = None  # over each head of the queries and of the keys
    cross: tuple[Linear, Linear] | None = None  # query and output

    def attend(self, x: Tensor, rows: Layout, ring: Ring, rotation: Tensor | None, to_sinks: Tensor | None) -> Tensor:
        qkv = self.qkv(x)
        if self.qk_norms:
            queries, keys, _ = qkv.view(len(x), -1, ring.head_dim).split([self.heads, ring.kv_heads, ring.kv_heads], 1)
            queries.copy_(self.qk_norms[0](queries))
            keys.copy_(self.qk_norms[1](keys))
        ring.store(qkv, rows, self.heads, rotation)
        return ring.attend(qkv, rows, self.heads, self.window, to_sinks)


class Blocks:
    """Blocks of one shape, in turn. Their windows may differ."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks, self.heads = blocks, blocks[0].heads
        layers = [[own.qkv, own.out, own.up, own.down, *(own.cross or ())] for own in blocks]
        is_native = all(layer.address for own in layers for layer in own)
        windows, qk_norms = [own.window for own in blocks], [own.qk_norms for own in blocks]
        self._fused = FusedBlocks(layers, self.heads, windows, qk_norms) if is_native else None

    def __len__(self) -> int:
        return len(self._blocks)

    def __call__(
        self,
        x: Tensor,
        rows: Layout,
        rings: Sequence[Ring],
        rotation: Tensor | None = None,
        memory: Memory | None = None,
        to_sinks: Tensor | None = None,
        gains: Tensor | None = None,
        keep: Tensor | None = None,
    ) -> Tensor:
        """x: [rows, dim]. With `keep`, only those rows go on after the last attention.

        gains: [blocks, rows, dim], by which each row's feed-forward input is multiplied after its norm
        """
        if len(rings) != len(self):
            raise ValueError(f"expected {len(self)} rings, not {len(rings)}")
        done, whole = 0, len(self) - (keep is not None)
        if self._fused and whole and rings[0].address and (not memory or memory.rings[0].address):
            first = memory and Memory(memory.rings[:whole], memory.rows, memory.queries[:whole])
            first_gains = None if gains is None else gains[:whole]
            done, x = whole, self._fused(x, rows, rings[:whole], rotation, to_sinks, first_gains, first)
        for number, block in enumerate(self._blocks[done:], done):
            attended = block.attend(x, rows, rings[number], rotation, to_sinks)
            x = block.out(attended, residual=x) if number < whole else block.out(attended[keep], residual=x[keep])
            if block.cross and memory:
                memory.queries[number] = queries = block.cross[0](x)
                x = block.cross[1](memory.rings[number].attend(queries, memory.rows, self.heads, None), residual=x)
            own_gains = None if gains is None else gains[number] if number < whole else gains[number, keep]
            x = block.down(block.up(x, gains=own_gains), residual=x)
        return x
