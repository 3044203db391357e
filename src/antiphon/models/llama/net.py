"""A decoder-only language model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from antiphon.kernels.linear import Linear
from antiphon.kernels.rows import Layout
from antiphon.nn.block import Blocks
from antiphon.nn.cache import KVCache, slot_bytes
from antiphon.nn.rope import rotation


@dataclass(frozen=True)
class LlamaNet:
    kv_heads: int
    context: int  # positions
    frequencies: Tensor  # [head_dim / 2]
    embedding: Tensor  # [vocabulary, dim]
    blocks: Blocks
    head: Linear

    def new_cache(self, slots: int, dtype: torch.dtype | None = None) -> KVCache:
        head_dim = 2 * len(self.frequencies)
        return KVCache(slots, len(self.blocks), self.kv_heads, self.context, head_dim, dtype or self.embedding.dtype)

    def slot_bytes(self, dtype: torch.dtype) -> int:
        return slot_bytes(len(self.blocks), self.kv_heads, self.context, 2 * len(self.frequencies), dtype)

    def __call__(self, tokens: Tensor, rows: Layout, cache: KVCache) -> Tensor:
        """[rows] -> [rows, dim], for `head`"""
        x = self.embedding[tokens].float()
        return self.blocks(x, rows, cache.rings, rotation(self.frequencies, rows.positions))
