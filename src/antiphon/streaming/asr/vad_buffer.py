"""The recent audio of a stream, with the voice detector's verdict on each frame."""

import copy
import mmap
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from antiphon.audio.pcm import EMPTY, peak_without_spikes
from antiphon.core.events import Samples
from antiphon.streaming.asr.vad import FRAME_S, FRAME_SAMPLES, SAMPLE_RATE, Detector, DetectorState

_HYSTERESIS = 0.7  # speech goes on until the probability falls to this share of the threshold
_NO_VOICE = 0.1  # a threshold below this has such frames read, but nobody is taken to speak in them
_VOICE_DECAY = 0.5 ** (FRAME_S / 20)  # halves in 20 s


def frames_in(seconds: float) -> int:
    return round(seconds / FRAME_S)


class VadBuffer:
    """Frames are numbered from the buffer's start, `origin_samples` into the stream. Integers keep hours exact."""

    def __init__(self, origin_samples: int = 0, voice_level: float = 0.0) -> None:
        self.origin_samples = origin_samples
        self.sample_count = 0
        self.first = 0  # the oldest frame kept
        self.end = 0  # the number of frames that have been judged
        self.detector_state = DetectorState()
        self._store, self._stored_from = EMPTY.copy(), 0  # with room to grow; and the number of its first sample
        self._probabilities: list[float] = []
        self._speech: list[bool] = []
        self._voice_levels: list[float] = []
        self._peaks: list[float] = []
        self._voice_level = voice_level

    @property
    def unjudged_samples(self) -> int:
        return self.sample_count - self.end * FRAME_SAMPLES

    def record(self, samples: Samples, detector: Detector, threshold: float, *, final: bool = False) -> None:
        """With `final` the last frame is filled up, and the buffer takes no more."""
        new = self.add(samples)
        if final and (missing := -self.sample_count % FRAME_SAMPLES):
            # With the last frame's mean, because zeros after a DC offset are a click.
            last = self._store[: self.sample_count - self._stored_from][-FRAME_SAMPLES:]
            new = self.add(np.full(missing, last.mean(), np.float32))
            self.sample_count -= missing
        if new.size:
            peaks = peak_without_spikes(np.abs(new.reshape(-1, FRAME_SAMPLES)))
            verdicts = zip(detector(new, self.detector_state), _levels(new).tolist(), peaks.tolist(), strict=True)
            self.judge(verdicts, threshold)

    def add(self, samples: Samples) -> Samples:
        """Returns the whole frames that are yet to be judged."""
        at = self.sample_count - self._stored_from
        if at + samples.size > self._store.size:  # a new one, since others may hold views of this
            kept = self._store[self.first * FRAME_SAMPLES - self._stored_from : at]
            self._store = _new_store(kept.size + samples.size + SAMPLE_RATE + kept.size // 4)
            self._store[: kept.size], self._stored_from, at = kept, self.first * FRAME_SAMPLES, kept.size
        self._store[at : at + samples.size] = samples
        self.sample_count += samples.size
        start = self.end * FRAME_SAMPLES - self._stored_from
        return self._store[start : at + samples.size - self.sample_count % FRAME_SAMPLES]

    def judge(self, verdicts: Iterable[Sequence[float]], threshold: float) -> None:
        """For each of the next frames: the probability of speech, the level and the peak."""
        speaking, voice_level = bool(self._speech) and self._speech[-1], self._voice_level
        for probability, level, peak in verdicts:
            speaking, voice_level = (
                probability >= threshold * (_HYSTERESIS if speaking else 1),
                voice_level * _VOICE_DECAY,
            )
            if probability > 0.9 and level > voice_level:
                voice_level = level
            self._speech.append(speaking)
            self._probabilities.append(probability)
            self._voice_levels.append(voice_level)
            self._peaks.append(peak)
        self.end, self._voice_level = self.first + len(self._speech), voice_level

    def successor(self, skipped_samples: int = 0) -> "VadBuffer":
        """An empty one that starts where this one ends, or so many samples later."""
        return VadBuffer(self.origin_samples + self.sample_count + skipped_samples, self._voice_level)

    def view(self) -> "VadBuffer":
        """One that may forget without this one doing so. It must record nothing."""
        view = copy.copy(self)
        view._speech, view._probabilities = self._speech.copy(), self._probabilities.copy()
        view._voice_levels, view._peaks = self._voice_levels.copy(), self._peaks.copy()
        return view

    def forget_before(self, frame: int) -> None:
        if (count := min(frame, self.end - 1) - self.first) > 0:
            self.first += count
            del self._speech[:count], self._probabilities[:count], self._voice_levels[:count], self._peaks[:count]

    def is_speech(self, frame: int) -> bool:
        return self._speech[frame - self.first]

    def probability(self, frame: int) -> float:
        return self._probabilities[frame - self.first]

    def peak(self, frame: int) -> float:
        """Without spikes, and as it was recorded."""
        return self._peaks[frame - self.first]

    def speech(self, start: int, end: int) -> list[bool]:
        own = slice(start - self.first, end - self.first)
        return [speech and p > _NO_VOICE for speech, p in zip(self._speech[own], self._probabilities[own], strict=True)]

    def level(self, start: int, end: int) -> float:
        """Of the loudest frame."""
        return float(_levels(self.samples(start, end)).max(initial=0))

    def voice_level(self, frame: int) -> float:
        """Of the loudest speech shortly before."""
        return self._voice_levels[frame - self.first]

    def samples(self, start: int, end: int) -> Samples:
        return self.between(
            start * FRAME_SAMPLES, min(end * FRAME_SAMPLES, max(self.sample_count, self.end * FRAME_SAMPLES))
        )

    def between(self, first_sample: int, end_sample: int) -> Samples:
        return self._store[first_sample - self._stored_from : end_sample - self._stored_from]

    def seconds(self, frame: float) -> float:
        """The stream's time at a frame's start."""
        return round((self.origin_samples + min(frame * FRAME_SAMPLES, self.sample_count)) / SAMPLE_RATE, 3)

    def best_cut(self, start: int, end: int) -> int:
        """The middle of the longest pause, or else the frame least like speech, with loudness breaking ties."""
        pauses, frame = [], start
        for speech, run in groupby(self.speech(start, end)):
            length = len(list(run))
            if not speech:
                pauses.append((length, frame + length // 2))
            frame += length
        if pauses:
            return max(pauses)[1]
        loudness = _levels(self.samples(start, end))
        likeness = np.round(self._probabilities[start - self.first : end - self.first], 1)
        return start + int(np.lexsort((loudness, likeness))[0])


def _new_store(samples: int) -> Samples:
    """Outside the heap, which a file's stores of many megabytes would leave full of holes."""
    return np.frombuffer(mmap.mmap(-1, 4 * samples, access=mmap.ACCESS_COPY), np.float32)


def _levels(samples: Samples) -> Samples:
    return samples.reshape(-1, FRAME_SAMPLES).std(axis=1)
