"""The one transformer block. Each `Linear` carries the norm before it and the activation after it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from antiphon.kernels.attention import Ring, Rows
from antiphon.kernels.linear import Linear, Norm


class Memory(NamedTuple):
    """What cross-attention looks at."""

    ring: Ring
    rows: Rows  # the same spans as the block's, with `end` counting the memory's positions
    on_queries: Callable[[Tensor], None] | None = None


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

    def __call__(
        self,
        x: Tensor,
        rows: Rows,
        ring: Ring,
        rotation: Tensor | None = None,
        memory: Memory | None = None,
        to_pinned: Tensor | None = None,
    ) -> Tensor:
        """x: [rows, dim]"""
        qkv = self.qkv(x)
        if self.qk_norms:
            queries, keys, _ = qkv.view(len(x), -1, ring.head_dim).split([self.heads, ring.kv_heads, ring.kv_heads], 1)
            queries.copy_(self.qk_norms[0](queries))
            keys.copy_(self.qk_norms[1](keys))
        ring.store(qkv, rows, self.heads, rotation)
        x = self.out(ring.attend(qkv, rows, self.heads, self.window, to_pinned), residual=x)
        if self.cross and memory:
            queries = self.cross[0](x)
            if memory.on_queries:
                memory.on_queries(queries)
            x = self.cross[1](memory.ring.attend(queries, memory.rows, self.heads, None), residual=x)
        return self.down(self.up(x), residual=x)
