"""Voxtral as the engine sees it. The encoder and the decoder each run once for the whole batch."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Event
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.model import LoadOptions, ModelInfo, Outcome, Width, check_finite, each
from antiphon.kernels.attention import Rows, Span
from antiphon.models import memory
from antiphon.models.silero.detector import SAMPLE_RATE, Detector
from antiphon.models.voxtral.config import (
    ENCODER_FRAMES,
    LANGUAGES,
    MAX_ROWS,
    POSITION_S,
    POSITION_SAMPLES,
    VoxtralConfig,
)
from antiphon.models.voxtral.net import LOOK_AHEAD_SAMPLES, LOOK_BACK_SAMPLES, VoxtralNet
from antiphon.models.voxtral.run import OPENING
from antiphon.models.voxtral.stream import Shared, VoxtralStream
from antiphon.models.voxtral.tekken import Tekken
from antiphon.models.voxtral.weights import load_net, needs
from antiphon.nn.cache import KVCache, cache_dtype

_WARM_UP_PASSES, _WARM_UP_POSITIONS = 4, 4


def slots_that_fit(name: str, config: VoxtralConfig, options: LoadOptions) -> int:
    width, config = options.weights or "int8", config.with_context(options.context)
    narrower: tuple[Width, ...] = ("int8", "int4")
    smaller = {f"--weights {w}": needs(config, w, w, options.kv) for w in narrower}
    smaller["--weights int4 --kv int8"] = needs(config, "int4", "int4", "int8")
    wanted = needs(config, width, options.encoder_weights or width, options.kv)
    return memory.slots_that_fit(name, width, wanted, smaller, "whisper-base needs under 1 GB")


class Voxtral:
    def __init__(self, name: str, folder: Path, options: LoadOptions) -> None:
        config, width = VoxtralConfig.read(folder).with_context(options.context), options.weights or "int8"
        slots, encoder_width = slots_that_fit(name, config, options), options.encoder_weights or width
        tekken, net = Tekken(folder, config.vocabulary), load_net(folder, config, width, encoder_width)
        encoder = config.encoder.stack.new_cache(slots, config.capacities[0], cache_dtype(encoder_width, options.kv))
        decoder = config.decoder.stack.new_cache(slots, config.capacities[1], cache_dtype(width, options.kv))
        opening = _encode_opening(net, encoder), encoder.snapshot(0, OPENING * ENCODER_FRAMES)
        self.shared = Shared(net, tekken, Detector(), encoder, decoder, options.encoder_positions, *opening, {})
        self.info = ModelInfo(name, "asr", slots, width, SAMPLE_RATE, POSITION_S, LANGUAGES)

    def open(self, slot: int, options: TranscribeOptions) -> VoxtralStream:
        return VoxtralStream(self.shared, slot, options)

    def step(self, kind: str, streams: Sequence[VoxtralStream]) -> list[Outcome]:
        if kind == "listen":
            return each(VoxtralStream.listen, streams)
        return self._encode(streams) if kind == "encode" else self._decode(streams)

    def warm_up(self) -> None:
        """Also measures a position, by which live streams are admitted, as it costs a stream that is catching up."""
        positions = max(_WARM_UP_POSITIONS, self.shared.encoder_positions)
        stream, times_s = self.open(0, TranscribeOptions()), []
        for _ in range(_WARM_UP_PASSES):
            started = time.perf_counter()
            stream.push(np.zeros(positions * POSITION_SAMPLES, np.float32), 0)
            while work := stream.next(0):
                if isinstance(outcome := self.step(work.kind, [stream])[0], Exception):
                    raise outcome
            times_s.append(time.perf_counter() - started)
        # The first two passes are mostly the prompt, whose positions share a step.
        self.info = replace(self.info, step_s=min(times_s[2:]) / positions)

    def _encode(self, streams: Sequence[VoxtralStream]) -> list[Outcome]:
        features = [stream.run.features for stream in streams]
        rows = Rows(
            [Span(s.slot, ENCODER_FRAMES * len(s.run.features), ENCODER_FRAMES * s.run.featured) for s in streams]
        )
        audio = self.shared.net.encode(torch.cat(features), rows, self.shared.encoder_cache)
        parts = zip(streams, audio.split([len(own) for own in features]), strict=True)
        return each(lambda part: part[0].record_audio(part[1]), parts)

    def _decode(self, streams: Sequence[VoxtralStream]) -> list[Outcome]:
        net, feeds = self.shared.net, [(stream, stream.run.next_tokens()) for stream in streams]
        rows = Rows([Span(stream.slot, len(tokens), stream.run.decoded + len(tokens)) for stream, tokens in feeds])
        audio = torch.cat([stream.run.audio[: len(tokens)] for stream, tokens in feeds])
        tokens, delays = torch.tensor([(token, s.run.delay) for s, tokens in feeds for token in tokens]).T
        hidden = net.decode(audio, tokens, delays, rows, self.shared.decoder_cache)
        logits = net.head(hidden[[own.stop - 1 for _, own in rows.slices()]])
        probabilities, chosen = (part.tolist() for part in logits.softmax(1).max(1))

        def record(row: int) -> list[Event]:
            check_finite(self.info, probabilities[row] > 0)
            return streams[row].record_token(chosen[row], probabilities[row])

        return each(record, range(len(streams)))


def _encode_opening(net: VoxtralNet, cache: KVCache) -> Tensor:
    features = net.features(np.zeros(LOOK_BACK_SAMPLES + OPENING * POSITION_SAMPLES + LOOK_AHEAD_SAMPLES, np.float32))
    audio = []
    for first in range(0, OPENING, MAX_ROWS):
        part = features[first : first + MAX_ROWS]
        rows = Rows([Span(0, ENCODER_FRAMES * len(part), ENCODER_FRAMES * (first + len(part)))])
        audio.append(net.encode(part, rows, cache, is_start=not first))
    return torch.cat(audio)
