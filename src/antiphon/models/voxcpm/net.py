"""VoxCPM2's two language models, its local encoder and its flow-matching solver."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.kernels.attention import Ring
from antiphon.kernels.linear import Linear, Norm
from antiphon.kernels.rows import Layout, side_by_side
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.nn import rope
from antiphon.nn.block import Blocks
from antiphon.nn.cache import KVCache
from antiphon.nn.embedding import Embedding


@dataclass(frozen=True)
class Local:
    """A stack that sees both ways within short sequences, of which only some positions are wanted."""

    blocks: Blocks
    frequencies: Tensor
    length: int
    wanted: range
    head: Linear
    scratch: Ring  # nothing in it outlives a layer
    _layouts: dict[int, tuple[Layout, Tensor, Tensor]] = field(default_factory=dict)

    def __call__(self, x: Tensor) -> Tensor:
        """[sequences, length, dim] -> [sequences * wanted, outputs]"""
        if len(x) not in self._layouts:
            rows = side_by_side(len(x), self.length, self.length, x.device)
            keep = torch.tensor([n * self.length + position for n in range(len(x)) for position in self.wanted])
            self._layouts[len(x)] = rows, rope.rotation(self.frequencies, rows.positions), keep.to(x.device)
        (rows, turn, keep), x = self._layouts[len(x)], x.flatten(0, 1)
        return self.head(self.blocks(x, rows, [self.scratch] * len(self.blocks), turn, keep=keep))


@dataclass(frozen=True)
class Solver:
    """Its sequence is two conditions, the time, the patch before and the noisy patch."""

    stack: Local
    from_noisy: Linear
    from_previous: Linear
    time_mlps: tuple[tuple[Linear, Linear], ...]  # of the time, and of a step length that is always 0
    _schedules: dict[int, list[tuple[Tensor, float]]] = field(default_factory=dict)

    def __call__(self, conditions: Tensor, previous: Tensor, x: Tensor, guidance: Tensor, steps: int) -> Tensor:
        """conditions: [batch, 2, dim]; previous and the noise x: [batch, frames, latent]; guidance: [batch]"""
        batch, frames, _ = x.shape
        sequences = conditions.new_zeros(batch, 2, self.stack.length, conditions.shape[2])  # guided, and not
        sequences[:, 0, :2] = conditions
        sequences[:, :, 3:-frames] = self.from_previous(previous.flatten(0, 1)).view(batch, 1, frames, -1)
        for time, length in self._schedule(steps):
            sequences[:, :, 2] = time
            sequences[:, :, -frames:] = self.from_noisy(x.flatten(0, 1)).view(batch, 1, frames, -1)
            guided, free = self.stack(sequences.flatten(0, 1)).view(batch, 2, -1).unbind(1)
            free = free * (guided * free).sum(1, keepdim=True) / (free.square().sum(1, keepdim=True) + 1e-8)
            x = x - length * (free + guidance[:, None] * (guided - free)).view_as(x)
        return x

    def _schedule(self, steps: int) -> list[tuple[Tensor, float]]:
        """The time token and the length of each step. The first few have no velocity, so they are left out."""
        if steps not in self._schedules:
            even = torch.linspace(1, 0, steps + 1)
            times = (even + (torch.cos(math.pi / 2 * even) - 1 + even))[max(1, int(0.04 * (steps + 1))) :]
            half = self.from_noisy.outputs // 2
            angles = 1000 * times[:-1, None] * torch.exp(torch.arange(half) * -(math.log(10_000) / (half - 1)))
            now, rest = (
                second(F.silu(first(torch.cat([own.sin(), own.cos()], dim=1).to(self.stack.frequencies.device))))
                for (first, second), own in zip(self.time_mlps, (angles, 0 * angles), strict=True)
            )
            self._schedules[steps] = list(zip(now + rest, (-times.diff()).tolist(), strict=True))
        return self._schedules[steps]


@dataclass(frozen=True)
class VoxNet:
    config: VoxConfig
    embedding: Embedding
    frequencies: Tensor
    base: Blocks
    base_norm: Norm
    quantiser: tuple[Linear, Linear]
    fusion: Linear
    residual: Blocks
    to_solver: tuple[Linear, Linear]  # from the base model and from the residual one
    stop: tuple[Linear, Linear]
    solver: Solver
    summary_token: Tensor  # [dim of the local encoder]
    to_encoder: Linear
    encoder: Local

    def embed_patches(self, patches: Tensor) -> Tensor:
        """[patches, frames, latent] -> [patches, dim]"""
        frames = self.to_encoder(patches.flatten(0, 1)).unflatten(0, patches.shape[:2])
        return self.encoder(torch.cat([self.summary_token.expand(len(patches), 1, -1), frames], dim=1))

    def advance(self, x: Tensor, is_audio: Tensor, rows: Layout, cache: KVCache) -> tuple[Tensor, Tensor]:
        """x: [rows, dim]; is_audio: [rows, 1] -> the base model's [rows, dim] and the residual model's"""
        turn, scale = rope.rotation(self.frequencies, rows.positions), self.config.quantiser_scale
        base = self.base_norm(self.base(x, rows, cache.rings[: len(self.base)], turn))
        levels = (self.quantiser[0](base).tanh_() * scale).round_() / scale
        base = torch.where(is_audio, self.quantiser[1](levels), base)
        residual = self.fusion(torch.cat([base, x * is_audio], dim=1))
        return base, self.residual(residual, rows, cache.rings[len(self.base) :])

    def conditions(self, base: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        """The solver's [batch, 2, dim], and [batch]: whether the patch that they make is the last"""
        logits = self.stop[1](F.silu(self.stop[0](base)))
        return torch.stack([self.to_solver[0](base), self.to_solver[1](residual)], dim=1), logits[:, 1] > logits[:, 0]
