"""Mimi alone, as the engine sees it. A stream encodes the audio and decodes the codes that it is given."""

import copy
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from antiphon.audio.frames import Framer
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Codes, Event
from antiphon.core.inputs import CodecOptions, End, Flush, Item
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Work, each
from antiphon.core.settings import ModelSettings
from antiphon.models.mimi.config import FRAME_POSITIONS, FRAME_S, FRAME_SAMPLES, SAMPLE_RATE, find_weights
from antiphon.models.mimi.net import MAX_FRAMES, HalfState, Pass, chunk_rows
from antiphon.models.mimi.weights import load_net
from antiphon.streaming import profiling

_SLOTS = 32
TOO_LOUD = "the audio is too far beyond full scale to encode; scale it to between -1 and 1"


@dataclass
class _State:
    options: CodecOptions
    audio: Framer = field(default_factory=lambda: Framer(FRAME_SAMPLES))
    codes: deque[tuple[NDArray[np.int64], float]] = field(default_factory=deque)  # a frame each, with its arrival
    encoded: int = 0  # frames
    decoded: int = 0


class CodecStream:
    def __init__(self, halves: tuple[HalfState, HalfState], slot: int, options: CodecOptions) -> None:
        self._halves, self.slot, self.state = halves, slot, _State(options)

    def wants_input(self) -> bool:
        return len(self.state.audio.frames) + len(self.state.codes) < 2 * MAX_FRAMES

    def push(self, item: Item, now: float) -> None:
        if isinstance(item, np.ndarray):
            self.state.audio.push(item, now)
        elif isinstance(item, Codes):
            self.state.codes.extend((frame, now) for frame in item.codes)
        elif isinstance(item, Flush | End):
            self.state.audio.pad(now)
        else:
            raise InputError(f"a codec takes audio or codes, not {type(item).__name__}")

    def next(self, now: float) -> Work | None:
        for kind, queue in (("encode", self.state.audio.frames), ("decode", self.state.codes)):
            if queue:
                return Work(
                    kind, min(len(queue), MAX_FRAMES), queue[0][1] + FRAME_S if self.state.options.live else None
                )
        return None

    def interrupt(self) -> None:
        self.state = _State(self.state.options)

    def snapshot(self) -> Any:
        encoder, decoder = self._halves
        state = copy.deepcopy(self.state)
        return state, encoder.snapshot(self.slot, state.encoded), decoder.snapshot(self.slot, state.decoded)

    def restore(self, snapshot: Any) -> None:
        self.state = copy.deepcopy(snapshot[0])
        for half, saved in zip(self._halves, snapshot[1:], strict=True):
            half.restore(self.slot, saved)


class Mimi:
    def __init__(self, name: str, path: Path, settings: ModelSettings) -> None:
        """path: the weights, or a folder that holds them"""
        path, config = find_weights(path)
        precision = settings.precision
        self.net = load_net(path, config, precision)
        self._halves, self._device = self.net.new_states(_SLOTS), self.net.frequencies.device
        self.info = ModelInfo(
            name,
            "codec",
            _SLOTS,
            precision,
            SAMPLE_RATE,
            FRAME_S,
            codebooks=config.codebooks,
            codebook_size=config.codebook_size,
            device=settings.device,
            stream_bytes=sum(half.cache.slot_bytes for half in self._halves),
        )

    def open(self, slot: int, options: CodecOptions) -> CodecStream:
        return CodecStream(self._halves, slot, options)

    def step(self, kind: str, streams: Sequence[CodecStream]) -> list[Outcome]:
        return self._encode(streams) if kind == "encode" else self._decode(streams)

    def warm_up(self) -> None:
        codes, _ = self.net.encode(torch.zeros(1, FRAME_SAMPLES, device=self._device), 1, self._pass(0, [0], [0], 1))
        self.net.decode(codes, self._pass(1, [0], [0], 1))

    def measure(self) -> CostProfile:
        """A stream either encodes or decodes, and the halves mirror each other."""
        cache, encoders = (
            self._halves[0].cache,
            profiling.hearing(self, CodecOptions(codebooks=self.info.codebooks), FRAME_SAMPLES),
        )
        attention = profiling.Attention(cache, cache.rings[0].kv_heads, FRAME_POSITIONS)
        return CostProfile(profiling.in_batches(self.info, FRAME_S, encoders, [attention]))

    def _pass(self, half: int, slots: list[int], frames_done: list[int], frames: int) -> Pass:
        return Pass(self._halves[half], chunk_rows(slots, frames_done, frames).to(self._device))

    def _encode(self, streams: Sequence[CodecStream]) -> list[Outcome]:
        states = [stream.state for stream in streams]
        count = min(MAX_FRAMES, *(len(state.audio.frames) for state in states))
        audio = np.array([[state.audio.frames[n][0] for n in range(count)] for state in states]).reshape(
            len(states), -1
        )
        chunk = self._pass(0, [stream.slot for stream in streams], [state.encoded for state in states], count)
        codebooks = max(state.options.codebooks for state in states)
        codes, finite = (
            part.cpu() for part in self.net.encode(torch.from_numpy(audio).to(self._device), codebooks, chunk)
        )
        chunk.commit()

        def record(row: int) -> list[Event]:
            if not finite[row]:
                raise InputError(TOO_LOUD)
            states[row].encoded += count
            for _ in range(count):
                states[row].audio.frames.popleft()
            return [Codes(codes[row, :, : states[row].options.codebooks].numpy().copy())]

        return each(record, range(len(states)))

    def _decode(self, streams: Sequence[CodecStream]) -> list[Outcome]:
        states = [stream.state for stream in streams]
        count = min(MAX_FRAMES, *(len(state.codes) for state in states))
        codes = np.full((len(states), count, self.info.codebooks), -1)
        for row, n in np.ndindex(len(states), count):
            frame = states[row].codes[n][0]
            codes[row, n, : len(frame)] = frame
        chunk = self._pass(1, [stream.slot for stream in streams], [state.decoded for state in states], count)
        audio = self.net.decode(torch.from_numpy(codes).to(self._device), chunk).cpu()
        chunk.commit()

        def record(row: int) -> list[Event]:
            states[row].decoded += count
            for _ in range(count):
                states[row].codes.popleft()
            return [Audio(audio[row].numpy().copy(), SAMPLE_RATE)]

        return each(record, range(len(states)))
