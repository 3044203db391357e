"""Voxtral as the engine sees it. The features, the encoder and the decoder each run once for the whole batch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Event, Samples
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Pending, check_finite, each
from antiphon.core.settings import ModelSettings, Precision
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.loading import memory
from antiphon.models.voxtral.config import (
    ENCODER_FRAMES,
    LANGUAGES,
    MAX_ROWS,
    POSITION_S,
    POSITION_SAMPLES,
    START,
    VoxtralConfig,
)
from antiphon.models.voxtral.net import HEARD_SAMPLES, POSITION_MELS
from antiphon.models.voxtral.run import OPENING
from antiphon.models.voxtral.spec import EncoderSettings
from antiphon.models.voxtral.stream import Shared, VoxtralStream
from antiphon.models.voxtral.tekken import Tekken
from antiphon.models.voxtral.weights import load_net, needs
from antiphon.nn.cache import cache_dtype
from antiphon.nn.graphs import Graphs
from antiphon.streaming import profiling
from antiphon.streaming.asr.vad import SAMPLE_RATE, Detector

# The half position covers the look-ahead and the detector's frames, so that each later one is computed as it comes.
_PROMPT_SAMPLES = 5 * POSITION_SAMPLES // 2


def slots_that_fit(name: str, config: VoxtralConfig, settings: ModelSettings) -> int:
    precision, config = settings.precision, config.with_context(settings.context)
    narrower: tuple[Precision, ...] = ("int8", "int4")
    smaller = {f"--weights {w}": needs(config, w, w, settings.kv) for w in narrower}
    smaller["--weights int4 --kv int8"] = needs(config, "int4", "int4", "int8")
    return memory.slots_that_fit(name, precision, _needs(config, settings), smaller, "whisper-base needs under 1 GB")


def _needs(config: VoxtralConfig, settings: ModelSettings) -> memory.Needs:
    encoder_precision = EncoderSettings(**settings.extra).encoder_weights or settings.precision
    return needs(config.with_context(settings.context), settings.precision, encoder_precision, settings.kv)


class Voxtral:
    def __init__(self, name: str, folder: Path, settings: ModelSettings) -> None:
        config, precision = VoxtralConfig.read(folder).with_context(settings.context), settings.precision
        own = EncoderSettings(**settings.extra)
        slots, encoder_precision = slots_that_fit(name, config, settings), own.encoder_weights or precision
        tekken, net = Tekken(folder, config.vocabulary), load_net(folder, config, precision, encoder_precision)
        encoder = config.encoder.stack.new_cache(
            slots + 1, config.capacities[0], cache_dtype(encoder_precision, settings.kv)
        )
        decoder = config.decoder.stack.new_cache(slots + 1, config.capacities[1], cache_dtype(precision, settings.kv))
        self._net, self._encoder_cache, self.graphs = net, encoder, Graphs(slots)
        features = torch.zeros(own.encoder_positions, POSITION_MELS, config.mels)
        self._encoder = self.graphs.add(self._hear, Rows([_frames(slots, 0, len(features))]), features)
        silence = torch.zeros(1, config.decoder.stack.dim), torch.tensor([[START, 1]])
        self._decoder = self.graphs.add(self._choose, Rows([Span(slots, 1, 1)]), *silence)
        opening = self._encode_opening(), encoder.snapshot(0, OPENING * ENCODER_FRAMES)
        self.shared = Shared(net, tekken, Detector(), encoder, decoder, own.encoder_positions, *opening, {})
        self.info = ModelInfo(
            name,
            "asr",
            slots,
            precision,
            SAMPLE_RATE,
            POSITION_S,
            LANGUAGES,
            device=settings.device,
            stream_bytes=encoder.slot_bytes + decoder.slot_bytes,
        )

    @staticmethod
    def check(name: str, folder: Path, settings: ModelSettings) -> None:
        slots_that_fit(name, VoxtralConfig.read(folder), settings)

    @staticmethod
    def needs(folder: Path | None, settings: ModelSettings) -> memory.Needs:
        return _needs(VoxtralConfig.read(folder) if folder else VoxtralConfig(), settings)

    def open(self, slot: int, options: TranscribeOptions) -> VoxtralStream:
        return VoxtralStream(self.shared, slot, options)

    def step(self, kind: str, streams: Sequence[VoxtralStream]) -> list[Outcome] | Pending:
        if kind == "listen":
            return self._listen(streams)
        return self._encode(streams) if kind == "encode" else self._decode(streams)

    def warm_up(self) -> None:
        self.graphs.capture()
        profiling.hearing(self, TranscribeOptions(), _PROMPT_SAMPLES)([0])

    def measure(self) -> CostProfile:
        shared, config, positions = self.shared, self._net.config, self.shared.encoder_positions
        attention = [profiling.Attention(shared.encoder_cache, config.encoder.stack.heads, positions * ENCODER_FRAMES)]
        attention += [profiling.Attention(shared.decoder_cache, config.decoder.stack.heads, positions)]
        streams = profiling.hearing(self, TranscribeOptions(delay_ms=80), positions * POSITION_SAMPLES, _PROMPT_SAMPLES)
        return CostProfile(profiling.in_batches(self.info, positions * POSITION_S, streams, attention))

    def _hear(self, rows: Layout, features: Tensor, is_start: bool = False) -> list[Tensor]:
        return [self._net.encode(features, rows, self._encoder_cache, is_start)]

    def _choose(self, rows: Layout, audio: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """tokens: [rows, 2 (token, delay)] -> each stream's next token, and before it that token's probability"""
        net = self.shared.net
        hidden = net.decode(audio, tokens[:, 0], tokens[:, 1], rows, self.shared.decoder_cache)
        return net.head(hidden[rows.last]).softmax(1).max(1)

    def _encode_opening(self) -> Tensor:
        silence = np.zeros((OPENING, HEARD_SAMPLES), np.float32)
        audio: list[Tensor] = []
        for number, part in enumerate(self._net.features(silence).split(MAX_ROWS)):
            audio += self._encoder.plain(Rows([_frames(0, number * MAX_ROWS, len(part))]), part, is_start=not number)
        return torch.cat(audio)

    def _listen(self, streams: Sequence[VoxtralStream]) -> list[Outcome]:
        """The front end. It runs on the host, and its features are one batch too."""
        heard: dict[VoxtralStream, Samples] = {}

        def one(stream: VoxtralStream) -> list[Event]:
            events = stream.listen()
            if (samples := stream.new_samples()) is not None:
                heard[stream] = samples
            return events

        outcomes = each(one, streams)
        if not heard:
            return outcomes
        try:
            features = self.shared.net.features(np.concatenate(list(heard.values())))
            for stream, own in zip(heard, features.split(list(map(len, heard.values()))), strict=True):
                stream.record_features(own)
        except Exception as error:  # the streams have advanced, so the engine must not repeat the step
            return [error if stream in heard else own for stream, own in zip(streams, outcomes, strict=True)]
        return outcomes

    def _encode(self, streams: Sequence[VoxtralStream]) -> list[Outcome] | Pending:
        counts = [len(stream.run.features) for stream in streams]

        def record(audio: Tensor) -> list[Outcome]:
            return each(lambda part: part[0].record_audio(part[1]), zip(streams, audio.split(counts), strict=True))

        rows = Rows([_frames(s.slot, s.run.encoded, count) for s, count in zip(streams, counts, strict=True)])
        return self._encoder(rows, torch.cat([stream.run.features for stream in streams]), then=record)

    def _decode(self, streams: Sequence[VoxtralStream]) -> list[Outcome] | Pending:
        def record(probabilities: Tensor, chosen: Tensor) -> list[Outcome]:
            return each(lambda row: one(*row), zip(streams, chosen.tolist(), probabilities.tolist(), strict=True))

        def one(stream: VoxtralStream, token: int, probability: float) -> list[Event]:
            check_finite(self.info, probability > 0)
            return stream.record_token(token, probability)

        feeds = [(stream, stream.run.next_tokens()) for stream in streams]
        sinks = self._net.config.sinks
        rows = Rows([Span(s.slot, len(tokens), s.run.decoded + len(tokens), sinks) for s, tokens in feeds])
        audio = torch.cat([stream.run.audio[: len(tokens)] for stream, tokens in feeds])
        tokens = torch.tensor([(token, stream.run.delay) for stream, tokens in feeds for token in tokens])
        return self._decoder(rows, audio, tokens, then=record)


def _frames(slot: int, first: int, positions: int) -> Span:
    return Span(slot, ENCODER_FRAMES * positions, ENCODER_FRAMES * (first + positions))
