"""The one transformer block. Each `Linear` carries the norm before it and the activation after it."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from antiphon.kernels.attention import Ring
from antiphon.kernels.block import FusedBlock, Memory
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
    scaled_norm: Norm | None = None  # before `up`, where each row brings a scale of its own

    def __call__(
        self,
        x: Tensor,
        rows: Layout,
        ring: Ring,
        rotation: Tensor | None = None,
        memory: Memory | None = None,
        to_pinned: Tensor | None = None,
        scale: Tensor | None = None,
        keep: Tensor | None = None,
    ) -> Tensor:
        """x and scale: [rows, dim]. With `keep`, only those rows go on after the attention."""
        if self._fused and ring.address and scale is None and keep is None and (not memory or memory.ring.address):
            return self._fused(x, rows, ring, rotation, to_pinned, memory)
        qkv = self.qkv(x)
        if self.qk_norms:
            queries, keys, _ = qkv.view(len(x), -1, ring.head_dim).split([self.heads, ring.kv_heads, ring.kv_heads], 1)
            queries.copy_(self.qk_norms[0](queries))
            keys.copy_(self.qk_norms[1](keys))
        ring.store(qkv, rows, self.heads, rotation)
        attended = ring.attend(qkv, rows, self.heads, self.window, to_pinned)
        x = self.out(attended, residual=x) if keep is None else self.out(attended[keep], residual=x[keep])
        if self.cross and memory:
            queries = self.cross[0](x)
            if memory.on_queries:
                memory.on_queries(queries)
            x = self.cross[1](memory.ring.attend(queries, memory.rows, self.heads, None), residual=x)
        return self.down(
            self.up(self.scaled_norm(x) * scale if self.scaled_norm and scale is not None else x), residual=x
        )

    @cached_property
    def _fused(self) -> FusedBlock | None:
        layers = [self.qkv, self.out, self.up, self.down, *(self.cross or ())]
        is_native = all(layer.address for layer in layers)
        return FusedBlock(layers, self.heads, self.window) if is_native and not self.qk_norms else None
