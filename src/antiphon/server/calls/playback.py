"""Plays replies down a line in real time, and knows how much of each was heard."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from antiphon.audio.playout import Playout
from antiphon.core.events import Samples
from antiphon.server.calls.line import FRAME_S, Line

Stage = Literal["started", "stopped", "cleared"]

_CATCH_UP_S = 0.1  # after the event loop was late, so much is sent at once
_EARLY_S = 0.002  # timers are rounded to milliseconds
_MAX_CUSHION_S, _QUIET = 0.2, 0.003


@dataclass(eq=False)
class Utterance:
    response_id: str | None  # None for a duplex model, whose audio has no end
    item_id: str | None
    timings_ms: dict[str, int] | None
    unsent: bytearray = field(default_factory=bytearray)  # float32
    is_whole: bool = False
    start_s: float | None = None  # among all the audio that the line was sent
    sent_s: float = 0.0


class Playback:
    def __init__(
        self, line: Line, on_stage: Callable[[Stage, Utterance], None], on_frame: Callable[[Samples], None]
    ) -> None:
        self._line, self._on_stage, self._on_frame = line, on_stage, on_frame
        self._silence = np.zeros(round(FRAME_S * line.played_rate), np.float32)
        self._utterances: deque[Utterance] = deque()  # until they have been heard
        self._clock, self._sent_s = Playout(), 0.0
        self._cushion_s, self._has_run_dry, self._was_loud = FRAME_S, False, False
        self.clears = 0

    @property
    def is_playing(self) -> bool:
        return bool(self._utterances)

    @property
    def left_s(self) -> float:
        unsent_bytes = sum(len(utterance.unsent) for utterance in self._utterances)
        return FRAME_S * unsent_bytes / self._silence.nbytes + self._line.unplayed_s()

    def add(self, samples: Samples, utterance: Utterance) -> None:
        """It goes on from the audio of the same response, if there is any."""
        if utterance.response_id is None:
            samples = self._caught_up(samples)
        known = next((own for own in self._utterances if own.response_id == utterance.response_id), None)
        if known is None:
            self._utterances.append(utterance)
        (known or utterance).unsent += samples.tobytes()

    def finish(self, response_id: str) -> None:
        for utterance in self._utterances:
            utterance.is_whole |= utterance.response_id == response_id

    def clear(self) -> list[tuple[Utterance, float]]:
        """Returns what was cut, with the seconds of each that were heard."""
        cut, self._utterances = [(own, self._heard_s(own)) for own in self._utterances], deque()
        if cut:
            self.clears += 1
            self._line.clear()
            self._clock.stop(time.monotonic())
        return cut

    async def run(self) -> None:
        line, self._clock = self._line, Playout(_next_tick())
        while True:
            now = time.monotonic()
            while self._clock.ahead_s(now) <= line.lead_s + _EARLY_S:
                frame = None if line.is_held else self._next_frame()
                self._has_run_dry |= frame is None and self._clock.ahead_s(now) <= _EARLY_S
                if frame is None and line.lead_s:
                    break
                self._clock.add(FRAME_S, now if line.lead_s else now - _CATCH_UP_S)
                line.play(self._silence if frame is None else frame)
                if self._utterances and all(own.is_whole and not own.unsent for own in self._utterances):
                    line.mark()
            while self._utterances and self._is_over(self._utterances[0]):
                self._on_stage("stopped", self._utterances.popleft())
            await asyncio.sleep(_next_tick() - time.monotonic())

    def _caught_up(self, samples: Samples) -> Samples:
        """A duplex model never pauses, so a backlog is cut from its silences. Gaps in speech make it keep more."""
        is_loud = bool(np.abs(samples).max(initial=0) >= _QUIET)
        if self._has_run_dry and self._was_loud:
            self._cushion_s = min(_MAX_CUSHION_S, self._cushion_s + FRAME_S)
        self._has_run_dry, self._was_loud = False, is_loud
        excess_s = 0 if is_loud else max(0, self.left_s - self._cushion_s)
        return samples[round(excess_s * self._line.played_rate) :]

    def _next_frame(self) -> Samples | None:
        size_bytes = self._silence.nbytes
        utterance = next((own for own in self._utterances if own.unsent or not own.is_whole), None)
        if utterance is None or (len(utterance.unsent) < size_bytes and not utterance.is_whole):
            return None
        frame = np.frombuffer(utterance.unsent[:size_bytes].ljust(size_bytes, b"\0"), np.float32)
        del utterance.unsent[:size_bytes]
        if utterance.start_s is None:
            utterance.start_s = self._sent_s
            self._on_stage("started", utterance)
        self._sent_s, utterance.sent_s = self._sent_s + FRAME_S, utterance.sent_s + FRAME_S
        self._on_frame(frame)
        return frame

    def _heard_s(self, utterance: Utterance) -> float:
        if utterance.start_s is None:
            return 0
        return min(utterance.sent_s, max(0, self._sent_s - self._line.unplayed_s() - utterance.start_s))

    def _is_over(self, utterance: Utterance) -> bool:
        return utterance.is_whole and not utterance.unsent and self._heard_s(utterance) > utterance.sent_s - 1e-6


def _next_tick() -> float:
    """The same for all calls, so that the event loop wakes once for them."""
    return ((time.monotonic() + _EARLY_S) // FRAME_S + 1) * FRAME_S
