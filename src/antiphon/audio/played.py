"""What a caller has been given to play, laid out on the timeline of the audio that they send."""

import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from antiphon.audio.pcm import EMPTY
from antiphon.audio.playout import Playout
from antiphon.audio.resample import Resampler
from antiphon.core.events import Audio, Samples

_STOPPING_S = 0.3  # for which a client plays on before it learns of an interruption
_STALE_S = 3.0  # after its end by the wall clock. A caller who sent nothing meanwhile sends no echo of it later


@dataclass
class _Piece:
    audio: Audio
    start_s: float  # in the input
    end_s: float
    stale_at: float  # on the monotonic clock
    follows_on: bool  # with no gap


class Played:
    """One thread at a time may `add` and `stop`, while another calls `read`."""

    def __init__(self, sample_rate: int) -> None:
        self.heard_s = 0.0  # how much input there has been; whoever takes that keeps this up
        self.starts = 0  # how often `read` has met a start after a gap. The client's delay may differ after each
        self._sample_rate, self._pieces = sample_rate, deque[_Piece]()
        self._in_input, self._by_clock = Playout(), Playout()
        self._resampler: Resampler | None = None
        self._samples, self._first = EMPTY, 0  # resampled; those from input sample `_first` on
        self._current: _Piece | None = None

    def add(self, audio: Audio) -> None:
        now, duration_s = time.monotonic(), audio.samples.size / audio.sample_rate
        if not self._by_clock.ahead_s(now - _STALE_S):
            self._in_input.stop(self.heard_s - 1e-3)
            self._pieces = deque()
        follows_on = self._in_input.runs_dry >= self.heard_s
        self._in_input.add(duration_s, self.heard_s)
        self._by_clock.add(duration_s, now)
        end_s = self._in_input.runs_dry
        self._pieces.append(_Piece(audio, end_s - duration_s, end_s, self._by_clock.runs_dry + _STALE_S, follows_on))

    def stop(self) -> None:
        self._in_input.stop(self.heard_s - 1e-3)
        self._by_clock.stop(time.monotonic())
        for piece in filter(None, [self._current, *self._pieces.copy()]):
            piece.end_s = min(piece.end_s, self.heard_s + _STOPPING_S)

    def left_s(self, at_s: float) -> float:
        """What was still to play at a recent time in the input. A client may send faster or slower than it plays."""
        age_s = self.heard_s - at_s
        return min(self._in_input.runs_dry - at_s, self._by_clock.runs_dry - time.monotonic() + age_s)

    def read(self, start: int, end: int) -> Samples:
        """By samples of the input. Later calls may go back two seconds at most."""
        pieces = self._pieces
        while pieces and (pieces[0].start_s * self._sample_rate < end or pieces[0].end_s <= pieces[0].start_s):
            piece = pieces.popleft()
            if piece.end_s > piece.start_s and piece.stale_at > time.monotonic():
                self._lay(piece, keep_from=start - 2 * self._sample_rate)
        if self._current:
            self._samples = self._samples[: max(0, round(self._current.end_s * self._sample_rate) - self._first)]
        return _padded(self._samples, start - self._first, end - self._first)

    def _lay(self, piece: _Piece, keep_from: int) -> None:
        before, at = self._current, self._first + self._samples.size
        goes_on = piece.follows_on and before and before.audio.sample_rate == piece.audio.sample_rate
        if not (goes_on and self._resampler and abs(at / self._sample_rate - piece.start_s) < 0.05):
            self._resampler = Resampler(piece.audio.sample_rate, self._sample_rate)
            at, self.starts = round(piece.start_s * self._sample_rate), self.starts + 1
        first = min(at, keep_from)
        earlier = _padded(self._samples, first - self._first, at - self._first)
        self._samples = np.concatenate([earlier, self._resampler.process(piece.audio.samples)])
        self._first, self._current = first, piece


def _padded(samples: Samples, start: int, end: int) -> Samples:
    part, inside = np.zeros(end - start, np.float32), samples[max(start, 0) : max(end, 0)]
    part[max(-start, 0) :][: inside.size] = inside
    return part
