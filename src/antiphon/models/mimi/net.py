"""Mimi's encoder, quantiser and decoder, for any batch of slots."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from antiphon.kernels.linear import Linear
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.models.mimi.config import FRAME_POSITIONS, MimiConfig
from antiphon.nn import rope
from antiphon.nn.block import Blocks
from antiphon.nn.cache import KVCache
from antiphon.nn.chain import Carried, Chain, new_tails

MAX_FRAMES = 4  # in one step


@dataclass(frozen=True)
class Half:
    """The encoder or the decoder: convolutions at the audio's end, a transformer, and one at the codes' end."""

    convs: Chain
    blocks: Blocks
    resample: Chain


class HalfState:
    """The slots of one half. Each stream counts its own frames."""

    def __init__(self, half: Half, config: MimiConfig, slots: int, dtype: torch.dtype) -> None:
        self.tail_sizes = [half.convs.tail_values, half.resample.tail_values]
        self.tails = new_tails(slots, sum(self.tail_sizes))
        capacity = config.window + FRAME_POSITIONS * MAX_FRAMES - 1  # a chunk must not evict what its first row sees
        self.cache = KVCache(slots, config.layers, config.heads, capacity, config.dim // config.heads, dtype)

    def snapshot(self, slot: int, frames: int) -> tuple[Tensor, Tensor]:
        return self.tails[slot].clone(), self.cache.snapshot(slot, FRAME_POSITIONS * frames)

    def restore(self, slot: int, snapshot: tuple[Tensor, Tensor]) -> None:
        self.tails[slot] = snapshot[0]
        self.cache.restore(slot, snapshot[1])


class Pass(Carried):
    """Some slots' next chunk through one half."""

    def __init__(self, state: HalfState, rows: Layout) -> None:
        super().__init__(state.tails, rows)
        self.cache = state.cache
        self.conv_tails, self.resample_tail = self.tails.split_with_sizes(state.tail_sizes, 1)


def chunk_rows(slots: Sequence[int], frames_done: Sequence[int], frames: int = 1) -> Rows:
    streams = zip(slots, frames_done, strict=True)
    return Rows([Span(slot, FRAME_POSITIONS * frames, FRAME_POSITIONS * (done + frames)) for slot, done in streams])


@dataclass(frozen=True)
class Quantiser:
    to_code: Linear  # the semantic codebook's projection, then the acoustic ones'
    nearness: list[Linear]  # x . entry - |entry|^2 / 2, which is largest for the nearest entry
    entries: Tensor  # [codebooks, size, code_dim]
    from_code: Linear

    def encode(self, latent: Tensor, codebooks: int) -> Tensor:
        """[rows, dim] -> [rows, codebooks]"""
        semantic, residual = self.to_code(latent).chunk(2, dim=1)
        codes = [self.nearness[0](semantic).argmax(1)]
        for number in range(1, codebooks):
            codes.append(self.nearness[number](residual).argmax(1))
            residual = residual - self.entries[number, codes[-1]]
        return torch.stack(codes, dim=1)

    def decode(self, codes: Tensor) -> Tensor:
        """[rows, codebooks] -> [rows, dim]. A code of -1 adds nothing, so rows may use fewer codebooks."""
        chosen = self.entries[torch.arange(codes.shape[1], device=codes.device), codes] * (codes >= 0)[:, :, None]
        return self.from_code(torch.cat([chosen[:, 0], chosen[:, 1:].sum(1)], dim=1))


@dataclass(frozen=True)
class MimiNet:
    config: MimiConfig
    cache_dtype: torch.dtype
    frequencies: Tensor
    encoder: Half
    quantiser: Quantiser
    decoder: Half

    def new_states(self, slots: int) -> tuple[HalfState, HalfState]:
        encoder, decoder = (
            HalfState(half, self.config, slots, self.cache_dtype) for half in (self.encoder, self.decoder)
        )
        return encoder, decoder

    def encode(self, audio: Tensor, codebooks: int, chunk: Pass) -> tuple[Tensor, Tensor]:
        """[batch, frames * 1920] -> [batch, frames, codebooks], and whether each row's arithmetic stayed finite"""
        x = self._transform(self.encoder, self.encoder.convs(audio[:, :, None], chunk.conv_tails), chunk)
        if chunk.rows.may_be_fresh:  # this convolution starts from its first input
            tail = chunk.resample_tail.unflatten(1, (-1, x.shape[2]))
            tail.copy_(torch.where(chunk.rows.is_fresh[:, :, None], x[:, :1], tail))
        latent = self.encoder.resample(x, chunk.resample_tail)
        codes = self.quantiser.encode(latent.flatten(0, 1), codebooks)
        return codes.unflatten(0, latent.shape[:2]), latent.sum((1, 2)).isfinite()

    def decode(self, codes: Tensor, chunk: Pass) -> Tensor:
        """[batch, frames, codebooks] -> [batch, frames * 1920]"""
        latent = self.quantiser.decode(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])
        x = self._transform(self.decoder, self.decoder.resample(latent, chunk.resample_tail), chunk)
        return self.decoder.convs(x, chunk.conv_tails)[:, :, 0]

    def _transform(self, half: Half, x: Tensor, chunk: Pass) -> Tensor:
        turn = rope.rotation(self.frequencies, chunk.rows.positions)
        return half.blocks(x.flatten(0, 1), chunk.rows, chunk.cache.rings, turn).view_as(x)
