"""The recent audio of a stream, with the voice detector's verdict on each frame."""

import copy
from itertools import groupby

import numpy as np

from antiphon.audio.pcm import EMPTY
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
        self._samples = EMPTY
        self._probabilities: list[float] = []
        self._speech: list[bool] = []
        self._voice_levels: list[float] = []
        self._voice_level = voice_level
        self._detector_state = DetectorState()

    @property
    def end(self) -> int:
        """The number of frames that have been judged."""
        return self.first + len(self._speech)

    @property
    def unjudged_samples(self) -> int:
        return self.sample_count - self.end * FRAME_SAMPLES

    def record(self, samples: Samples, detector: Detector, threshold: float, *, final: bool = False) -> None:
        """With `final` the last frame is filled up, and the buffer takes no more."""
        self.sample_count += samples.size
        self._samples = np.concatenate([self._samples, samples])
        if final:  # with the last frame's mean, because zeros after a DC offset are a click
            missing = -self.sample_count % FRAME_SAMPLES
            self._samples = np.pad(self._samples, (0, missing), "mean", stat_length=FRAME_SAMPLES)
        new = self._samples[len(self._speech) * FRAME_SAMPLES : self._samples.size // FRAME_SAMPLES * FRAME_SAMPLES]
        if not new.size:
            return
        for probability, level in zip(detector(new, self._detector_state), _levels(new).tolist(), strict=True):
            speaking = bool(self._speech) and self._speech[-1]
            self._speech.append(probability >= threshold * (_HYSTERESIS if speaking else 1))
            self._probabilities.append(probability)
            self._voice_level = max(self._voice_level * _VOICE_DECAY, level if probability > 0.9 else 0)
            self._voice_levels.append(self._voice_level)

    def successor(self, skipped_samples: int = 0) -> "VadBuffer":
        """An empty one that starts where this one ends, or so many samples later."""
        return VadBuffer(self.origin_samples + self.sample_count + skipped_samples, self._voice_level)

    def view(self) -> "VadBuffer":
        """One that may forget without this one doing so. It must record nothing."""
        view = copy.copy(self)
        view._speech, view._probabilities = self._speech.copy(), self._probabilities.copy()
        view._voice_levels = self._voice_levels.copy()
        return view

    def forget_before(self, frame: int) -> None:
        count = max(0, min(frame, self.end - 1) - self.first)
        self.first += count
        self._samples = self._samples[count * FRAME_SAMPLES :]
        del self._speech[:count], self._probabilities[:count], self._voice_levels[:count]

    def is_speech(self, frame: int) -> bool:
        return self._speech[frame - self.first]

    def probability(self, frame: int) -> float:
        return self._probabilities[frame - self.first]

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
        return self._samples[(start - self.first) * FRAME_SAMPLES : (end - self.first) * FRAME_SAMPLES]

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


def _levels(samples: Samples) -> Samples:
    return samples.reshape(-1, FRAME_SAMPLES).std(axis=1)
