"""A decoder-only language model."""

from dataclasses import dataclass

from torch import Tensor

from antiphon.core.model import Width
from antiphon.kernels.attention import Rows
from antiphon.kernels.linear import Linear
from antiphon.nn.block import Block
from antiphon.nn.cache import KVCache
from antiphon.nn.rope import rotation


@dataclass(frozen=True)
class LlamaNet:
    width: Width
    kv_heads: int
    context: int  # positions
    frequencies: Tensor  # [head_dim / 2]
    embedding: Tensor  # [vocabulary, dim]
    blocks: list[Block]
    head: Linear

    def new_cache(self, slots: int) -> KVCache:
        return KVCache(slots, len(self.blocks), self.kv_heads, self.context, 2 * len(self.frequencies), self.width)

    def __call__(self, tokens: Tensor, rows: Rows, cache: KVCache) -> Tensor:
        """[rows] -> [rows, dim], for `head`"""
        x = self.embedding[tokens].float()
        turn = rotation(self.frequencies, rows.positions)
        for block, ring in zip(self.blocks, cache.rings, strict=True):
            x = block(x, rows, ring, turn)
        return x
