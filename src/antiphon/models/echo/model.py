"""Answers each frame of audio with itself. It is also the smallest example of a model."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from antiphon.audio.frames import Framer
from antiphon.core.errors import InputError
from antiphon.core.events import Event, Frame, Ready
from antiphon.core.inputs import DuplexOptions, End, Flush, Item
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Work, each
from antiphon.core.settings import ModelSettings
from antiphon.streaming import profiling

SAMPLE_RATE, FRAME_SAMPLES = 24_000, 1920
FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
_SLOTS = 128
_MAX_QUEUED_FRAMES = 25


def write_checkpoint(folder: Path) -> Path:
    (folder / "config.json").write_text(json.dumps({"model_type": "echo"}))
    return folder


class EchoStream:
    def __init__(self, options: DuplexOptions) -> None:
        self._is_live, self._audio, self._index = options.live, Framer(FRAME_SAMPLES), -1

    def wants_input(self) -> bool:
        return len(self._audio.frames) < _MAX_QUEUED_FRAMES

    def push(self, item: Item, now: float) -> None:
        if isinstance(item, np.ndarray):
            self._audio.push(item, now)
        elif isinstance(item, Flush | End):
            self._audio.pad(now)
        else:
            raise InputError(f"a call takes audio, not {type(item).__name__}")

    def next(self, now: float) -> Work | None:
        if self._index < 0:
            return Work("begin", due=0)
        if not self._audio.frames:
            return None
        return Work("frame", due=self._audio.frames[0][1] + FRAME_S if self._is_live else None)

    def interrupt(self) -> None:
        self._audio = Framer(FRAME_SAMPLES)

    def snapshot(self) -> Any:
        return copy.deepcopy((self._audio, self._index))

    def restore(self, snapshot: Any) -> None:
        self._audio, self._index = copy.deepcopy(snapshot)

    def begin(self) -> list[Event]:
        self._index = 0
        return [Ready()]

    def frame(self) -> list[Event]:
        self._index += 1
        return [Frame(self._audio.frames.popleft()[0], SAMPLE_RATE, index=self._index - 1, text_token=0)]


class Echo:
    def __init__(self, name: str, folder: Path, settings: ModelSettings) -> None:
        self.info = ModelInfo(name, "duplex", _SLOTS, "f32", SAMPLE_RATE, FRAME_S)

    def open(self, slot: int, options: DuplexOptions) -> EchoStream:
        return EchoStream(options)

    def step(self, kind: str, streams: Sequence[EchoStream]) -> list[Outcome]:
        return each(EchoStream.begin if kind == "begin" else EchoStream.frame, streams)

    def warm_up(self) -> None:
        """Nothing is slow the first time."""

    def measure(self) -> CostProfile:
        return CostProfile(
            profiling.in_batches(self.info, FRAME_S, profiling.hearing(self, DuplexOptions(), FRAME_SAMPLES), [])
        )
