"""Voxtral's front end, causal encoder, adapter and delay-conditioned decoder."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from antiphon.kernels.linear import Linear, Norm
from antiphon.kernels.rows import Layout
from antiphon.models.voxtral.config import ENCODER_FRAMES, POSITION_SAMPLES, VoxtralConfig
from antiphon.nn import rope
from antiphon.nn.block import Blocks
from antiphon.nn.cache import KVCache
from antiphon.nn.conv import Conv
from antiphon.nn.embedding import Embedding
from antiphon.nn.mel import FFT_SAMPLES, HOP_SAMPLES, Mel

# Each position brings the three mel frames before it, which are all that the stem looks back on. So nothing is carried.
_OWN_MELS, _EARLIER_MELS = POSITION_SAMPLES // HOP_SAMPLES, 3
POSITION_MELS = _OWN_MELS + _EARLIER_MELS
LOOK_BACK_SAMPLES = _EARLIER_MELS * HOP_SAMPLES + FFT_SAMPLES // 2
LOOK_AHEAD_SAMPLES = FFT_SAMPLES // 2 - HOP_SAMPLES
HEARD_SAMPLES = LOOK_BACK_SAMPLES + POSITION_SAMPLES + LOOK_AHEAD_SAMPLES
_MEL_FLOOR = -6.5


@dataclass(frozen=True)
class VoxtralNet:
    config: VoxtralConfig
    mel: Mel
    stem: tuple[Conv, Conv]
    encoder_frequencies: Tensor
    encoder_blocks: Blocks
    encoder_norm: Norm
    adapter: tuple[Linear, Linear]
    embedding: Embedding
    decoder_frequencies: Tensor
    decoder_blocks: Blocks
    delay_scales: Tensor  # [layers, delay in positions, dim]
    head: Callable[[Tensor], Tensor]

    def features(self, samples: Tensor) -> Tensor:
        """[positions, HEARD_SAMPLES] -> [positions, POSITION_MELS, mels]"""
        return self.mel(samples).clamp_(min=_MEL_FLOOR).add_(4).div_(4)

    def encode(self, features: Tensor, rows: Layout, cache: KVCache, is_start: bool = False) -> Tensor:
        """[positions, POSITION_MELS, mels] -> [positions, dim]. `rows` counts encoder frames."""
        if is_start:  # both convolutions pad the very first position with zeros
            features = features.clone()
            features[0, :_EARLIER_MELS] = 0
        x = self.stem[0](features)
        if is_start:
            x[0, 0] = 0
        x, turn = self.stem[1](x).flatten(0, 1), rope.rotation(self.encoder_frequencies, rows.positions)
        x = self.encoder_blocks(x, rows, cache.rings, turn)
        return self.adapter[1](self.adapter[0](self.encoder_norm(x).view(len(x) // ENCODER_FRAMES, -1)))

    def decode(self, audio: Tensor, tokens: Tensor, delays: Tensor, rows: Layout, cache: KVCache) -> Tensor:
        """audio: [rows, dim]; tokens and delays: [rows] -> [rows, dim], for `head`"""
        x, turn = audio + self.embedding(tokens), rope.rotation(self.decoder_frequencies, rows.positions)
        to_sinks = rope.to_sinks(self.decoder_frequencies, rows.positions, self.config.decoder.window)
        gains = self.delay_scales.index_select(1, delays)
        return self.decoder_blocks(x, rows, cache.rings, turn, to_sinks=to_sinks, gains=gains)
