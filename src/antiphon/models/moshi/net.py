"""Moshi's temporal transformer, which takes a step each frame, and its depth transformer, a step each codebook."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from antiphon.kernels.linear import Linear
from antiphon.kernels.rows import Layout, side_by_side
from antiphon.models.moshi.config import MoshiConfig
from antiphon.nn import rope
from antiphon.nn.block import Blocks
from antiphon.nn.cache import KVCache


@dataclass(frozen=True)
class DepthStep:
    embedding: Tensor  # [tokens, depth_dim], of the token before this step's
    blocks: Blocks
    head: Linear


@dataclass(frozen=True)
class MoshiNet:
    config: MoshiConfig
    frequencies: Tensor
    embedding: Tensor  # [tokens of every stream, dim]
    first_tokens: Tensor  # [streams]: where each stream's part of `embedding` starts
    blocks: Blocks
    text_head: Linear
    to_depth: Linear  # every depth step's input at once
    depth_steps: list[DepthStep]

    def new_cache(self, slots: int, dtype: torch.dtype) -> KVCache:
        config = self.config
        return KVCache(slots, config.layers, config.heads, config.context, config.dim // config.heads, dtype)

    def new_depth_cache(self, rows: int) -> KVCache:
        """Scratch: nothing in it outlives a frame."""
        config = self.config
        head_dim = config.depth_dim // config.depth_heads
        return KVCache(rows, config.depth_layers, config.depth_heads, config.codebooks, head_dim, torch.float32)

    def embed(self, tokens: Tensor) -> Tensor:
        """[rows, streams] -> [rows, dim]"""
        return self.embedding[tokens + self.first_tokens].sum(1, dtype=torch.float32)

    def temporal(self, x: Tensor, rows: Layout, cache: KVCache) -> Tensor:
        """[rows, dim] -> [rows, dim], for `text_head` and `depth`"""
        turn = rope.rotation(self.frequencies, rows.positions)
        to_sinks = rope.to_sinks(self.frequencies, rows.positions, self.config.context)
        return self.blocks(x, rows, cache.rings, turn, to_sinks=to_sinks)

    def depth(self, hidden: Tensor, text: Tensor, cache: KVCache, pick: Callable[[int, Tensor], Tensor]) -> Tensor:
        """[rows, codebooks]. `pick` turns a codebook's number and its logits into its tokens, [rows]."""
        tokens = [text]
        for number, (step, x) in enumerate(
            zip(self.depth_steps, self.to_depth(hidden).chunk(len(self.depth_steps), 1), strict=True)
        ):
            x, rows = x + step.embedding[tokens[-1]], side_by_side(len(hidden), 1, number + 1, x.device)
            tokens.append(pick(number, step.head(step.blocks(x, rows, cache.rings))))
        return torch.stack(tokens[1:], dim=1)
