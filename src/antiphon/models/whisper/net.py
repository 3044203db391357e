"""Whisper's encoder and decoder."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.core.events import Samples
from antiphon.kernels.attention import merged_parts
from antiphon.kernels.cpu.block import Memory
from antiphon.kernels.linear import Linear
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.nn.block import Blocks
from antiphon.nn.cache import KVCache, slot_bytes
from antiphon.nn.conv import Conv
from antiphon.nn.mel import HOP_SAMPLES, LogMel

POSITION_SAMPLES = 2 * HOP_SAMPLES  # 20 ms
# Whisper needs its whole window of 30 s. But the silence that fills it is so even that these few positions can stand
# for all of it, each with the weight of its part.
MERGED_POSITIONS = 32


@dataclass(frozen=True)
class Caches:
    tokens: KVCache
    audio: KVCache
    queries: Tensor  # [slots, token positions, alignment heads, head_dim], from which word times come


@dataclass(frozen=True)
class WhisperNet:
    heads: int
    alignment_heads: list[tuple[int, int]]  # (decoder layer, head)
    alignment_numbers: Tensor  # the same, counted through all layers
    log_mel: LogMel
    stem: tuple[Conv, Conv]
    audio_positions: Tensor  # [positions, dim]
    encoder: list[Blocks]  # a stage each
    to_memory: list[Linear]  # the encoder's last norm, then each decoder layer's keys and values
    embedding: Tensor  # [vocabulary, dim]
    token_positions: Tensor  # [positions, dim]
    decoder: Blocks
    head: Linear

    def new_caches(self, slots: int) -> Caches:
        layers, head_dim = len(self.decoder), self.embedding.shape[1] // self.heads
        return Caches(
            KVCache(slots, layers, self.heads, len(self.token_positions), head_dim, self.embedding.dtype),
            KVCache(
                slots, layers, self.heads, len(self.audio_positions), head_dim, self.embedding.dtype, MERGED_POSITIONS
            ),
            torch.empty(
                slots, len(self.token_positions), len(self.alignment_heads), head_dim, device=self.embedding.device
            ),
        )

    @property
    def slot_bytes(self) -> int:
        positions, (_, dim) = len(self.token_positions) + len(self.audio_positions), self.embedding.shape
        return slot_bytes(len(self.decoder), 1, positions, dim, self.embedding.dtype)

    @property
    def encoder_stages(self) -> int:
        return len(self.encoder) + len(self.to_memory)

    def embed_audio(self, samples: Samples, positions: int) -> Tensor:
        """[positions, dim]. Unless the window is full, the samples end before the merged positions."""
        x = self.log_mel(samples, 2 * positions)[None].to(self.embedding.device)
        for conv in self.stem:
            x = conv(F.pad(x, (0, 0, 1, 1)))
        first, part = merged_parts(MERGED_POSITIONS, positions, len(self.audio_positions))
        x[0, :first] += self.audio_positions[:first]
        x[0, first:] += self.audio_positions[[first + int((n + 0.5) * part) for n in range(positions - first)]]
        return x[0]

    def encode(self, stage: int, x: Tensor, slot: int, caches: Caches) -> Tensor:
        """One layer's worth of the encoder, so that other work can run between stages. x: [positions, dim]"""
        rows = Rows([Span(slot, len(x), len(x))]).to(x.device)
        if stage < len(self.encoder):
            # The slot's audio cache is about to be replaced, so its first layer serves as scratch.
            return self.encoder[stage](x, rows, caches.audio.rings[:1])
        layer = stage - len(self.encoder)
        caches.audio.rings[layer].store(self.to_memory[layer](x), rows, heads=0)
        return x

    def decode(self, tokens: Tensor, rows: Layout, heard: Layout, caches: Caches) -> Tensor:
        """[rows] -> [rows, dim], for `head`. `heard` has the same spans, with their audio's positions as the ends."""
        x = self.token_positions[rows.positions] + self.embedding[tokens]
        queries = x.new_empty((len(self.decoder), *x.shape))
        x = self.decoder(x, rows, caches.tokens.rings, memory=Memory(caches.audio.rings, heard, queries))
        every_head = queries.transpose(0, 1).reshape(len(x), len(queries) * self.heads, -1)
        caches.queries[rows.row_slots, rows.positions] = every_head[:, self.alignment_numbers]
        return x

    def alignment_scores(self, slot: int, tokens: slice, audio_positions: int, caches: Caches) -> Tensor:
        """[alignment heads, tokens, audio positions]: where the decoder listened, before the softmax."""
        keys = torch.stack([caches.audio.keys(slot, *head)[:audio_positions] for head in self.alignment_heads]).float()
        return (caches.queries[slot, tokens].transpose(0, 1) @ keys.mT * keys.shape[2] ** -0.5).cpu()
