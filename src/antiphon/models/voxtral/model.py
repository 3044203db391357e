"""Voxtral as the engine sees it. The voice detector, the encoder and the decoder each run once for the whole batch."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Event
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Pending, check_finite, each
from antiphon.core.settings import ModelSettings, Precision
from antiphon.kernels import backend
from antiphon.kernels.background import Background
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.kernels.target import Target, place
from antiphon.loading import memory
from antiphon.models.voxtral.config import (
    BLANK,
    ENCODER_FRAMES,
    LANGUAGES,
    MAX_ROWS,
    POSITION_S,
    POSITION_SAMPLES,
    START,
    VoxtralConfig,
)
from antiphon.models.voxtral.guesses import Guesses
from antiphon.models.voxtral.net import HEARD_SAMPLES
from antiphon.models.voxtral.run import OPENING, WAITING_POSITIONS
from antiphon.models.voxtral.spec import EncoderSettings
from antiphon.models.voxtral.stream import Shared, VoxtralStream
from antiphon.models.voxtral.tekken import Tekken
from antiphon.models.voxtral.weights import load_net, needs
from antiphon.nn.cache import cache_dtype
from antiphon.nn.graphs import Graphs
from antiphon.nn.sampling import likeliest
from antiphon.streaming import profiling
from antiphon.streaming.asr.vad import SAMPLE_RATE, Detector
from antiphon.streaming.asr.vad_batch import BatchDetector, Verdicts

# The half position covers the look-ahead and the detector's frames, so that each later one is computed as it comes.
_PROMPT_SAMPLES = 5 * POSITION_SAMPLES // 2
# By the cheap rows: the decoder's passes of one row, and of that many, for each position of read English that waits.
_PASSES = {3: (0.22, 0.4), 4: (0.16, 0.37), 6: (0.04, 0.4)}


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
        self._detector, heard = BatchDetector(self.graphs), torch.zeros(own.encoder_positions, HEARD_SAMPLES)
        self._encoder = self.graphs.add(self._hear, Rows([_frames(slots, 0, len(heard))]), heard)
        self._decoder = self.graphs.add(self._choose, Rows([Span(slots, 1, 1)]), torch.tensor([[START, 1]]))
        self._audio = place(torch.zeros(slots + 1, WAITING_POSITIONS, config.decoder.stack.dim))
        opening = self._audio, self._encode_opening(), encoder.snapshot(0, OPENING * ENCODER_FRAMES)
        cheap_rows = _cheap_rows(self.graphs.target, precision)
        self.shared = Shared(
            net, tekken, Detector(), encoder, decoder, own.encoder_positions, cheap_rows, *opening, {}, Background()
        )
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
        background = self.shared.background
        if kind == "encode":
            background.settle()
            return self._encode(streams)
        background.settle_if_done()
        if background.is_free and len(streams) == 1 and streams[0].may_encode_ahead:  # a batch has no core to spare
            stream, run = streams[0], streams[0].run
            background.start(partial(self._encoder.plain, *_heard(streams)), lambda _: stream.record_audio(run))
        return self._decode(streams)

    def warm_up(self) -> None:
        self.graphs.capture()
        profiling.hearing(self, TranscribeOptions(), _PROMPT_SAMPLES)([0])

    def measure(self) -> CostProfile:
        shared, config, positions = self.shared, self._net.config, self.shared.encoder_positions
        attention = [profiling.Attention(shared.encoder_cache, config.encoder.stack.heads, positions * ENCODER_FRAMES)]
        attention += [profiling.Attention(shared.decoder_cache, config.decoder.stack.heads, positions)]
        streams = profiling.hearing(self, TranscribeOptions(delay_ms=80), positions * POSITION_SAMPLES, _PROMPT_SAMPLES)
        loads = profiling.in_batches(self.info, positions * POSITION_S, streams, attention)
        if loads[0] <= 1 or shared.cheap_rows == 1:
            return CostProfile(loads)
        behind = profiling.in_turn(self.info, POSITION_S, self._catching_up_s())[0]
        return CostProfile(loads, stretch=max(1, loads[0] / behind))

    def _catching_up_s(self) -> float:
        """What a position of speech costs a sole stream that is a few behind, with full windows."""
        config, count = self._net.config, self.shared.cheap_rows
        for cache in (self.shared.encoder_cache, self.shared.decoder_cache):
            cache.clear(0)
        heard = Rows([_frames(0, config.encoder.window, count)]), torch.zeros(count, HEARD_SAMPLES)
        seconds = profiling.fastest_s(partial(self._encoder.plain, *heard)) / count
        for rows, passes in zip((1, count), _PASSES[count], strict=True):
            spans = [Span(0, 1, config.decoder.window + 1 + row, config.sinks) for row in range(rows)]
            fed = Rows(spans), torch.tensor([[BLANK, 1]] * rows)
            seconds += passes * profiling.fastest_s(partial(self._decoder.plain, *fed))
        return seconds

    def _hear(self, rows: Layout, samples: Tensor, is_start: bool = False) -> list[Tensor]:
        """Its one value for each position is only there to be waited for."""
        audio = self._net.encode(self._net.features(samples), rows, self._encoder_cache, is_start)
        slots, positions = rows.slots[rows.owners[::ENCODER_FRAMES]], rows.positions[::ENCODER_FRAMES] // ENCODER_FRAMES
        self._audio[slots, positions % WAITING_POSITIONS] = audio
        return [audio[:, 0]]

    def _choose(self, rows: Layout, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """tokens: [rows, 2 (token, delay)] -> each span's next token, and before it that token's probability"""
        net, audio = self.shared.net, self._audio[rows.row_slots, rows.positions % WAITING_POSITIONS]
        hidden = net.decode(audio, tokens[:, 0], tokens[:, 1], rows, self.shared.decoder_cache)
        probabilities = net.head(hidden[rows.last]).softmax(1)
        chosen = likeliest(probabilities)
        return probabilities.gather(1, chosen[:, None])[:, 0], chosen

    def _encode_opening(self) -> Tensor:
        for number, part in enumerate(torch.zeros(OPENING, HEARD_SAMPLES).split(MAX_ROWS)):
            self._encoder.plain(Rows([_frames(0, number * MAX_ROWS, len(part))]), part, is_start=not number)
        return self._audio[0, :OPENING].clone()

    def _listen(self, streams: Sequence[VoxtralStream]) -> list[Outcome] | Pending:
        heard = {stream: frames for stream in streams if (frames := stream.take_frames())}

        def record(verdicts: list[Verdicts]) -> list[Outcome]:
            judged = dict(zip(heard, verdicts, strict=True))
            return each(lambda stream: stream.listen(judged.get(stream)), streams)

        try:
            return self._detector(list(heard.values()), record) if heard else record([])
        except Exception as error:  # the streams have given up their input, so the engine must not repeat the step
            return [error if stream in heard else [] for stream in streams]

    def _encode(self, streams: Sequence[VoxtralStream]) -> list[Outcome] | Pending:
        def record(*_: Tensor) -> list[Outcome]:
            return [stream.record_audio(stream.run) for stream in streams]

        waiting = [stream for stream in streams if stream.run.heard]  # the background may have done one's
        return self._encoder(*_heard(waiting), then=record) if waiting else record()

    def _decode(self, streams: Sequence[VoxtralStream]) -> list[Outcome] | Pending:
        def record(probabilities: Tensor, chosen: Tensor) -> list[Outcome]:
            choices = list(zip(chosen.tolist(), probabilities.tolist(), strict=True))
            return each(lambda own: one(own[0], own[1], choices[own[2]]), shares)

        def one(stream: VoxtralStream, guesses: Guesses, choices: list[tuple[int, float]]) -> list[Event]:
            for _, probability in choices:
                check_finite(self.info, probability > 0)
            return stream.record_tokens(choices, guesses)

        spans, shares, fed, sinks = list[Span](), [], list[int](), self._net.config.sinks
        for stream in streams:
            run = stream.run
            own, guesses = run.next_tokens(), stream.guesses(len(streams))
            shares.append((stream, guesses, slice(len(spans), len(spans) + 1 + sum(guesses))))
            span = Span(stream.slot, len(own), run.decoded + len(own), sinks)
            spans += span, *guesses.spans(span)
            for token in own + guesses.tokens:
                fed += token, run.delay
        tokens = torch.from_numpy(np.array(fed, np.int64)).view(-1, 2)
        return self._decoder(Rows(spans), tokens, then=record)


def _cheap_rows(target: Target, precision: Precision) -> int:
    """So many wait for a CPU to read the weights. AVX2 multiplies at the lowest rate, and int4 is read the soonest."""
    if target.static or target.attention_kernels or not target.is_host:
        return 1
    if backend.name in ("avx512", "amx"):
        return 6
    return 3 if (backend.name, precision) == ("avx2", "int4") else 4


def _heard(streams: Sequence[VoxtralStream]) -> tuple[Rows, Tensor]:
    """The encoder's inputs."""
    rows = Rows([_frames(stream.slot, stream.run.encoded, len(stream.run.heard)) for stream in streams])
    return rows, torch.from_numpy(np.array([own for stream in streams for own in stream.run.heard]))


def _frames(slot: int, first: int, positions: int) -> Span:
    return Span(slot, ENCODER_FRAMES * positions, ENCODER_FRAMES * (first + positions))
