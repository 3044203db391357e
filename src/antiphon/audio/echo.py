"""Takes the agent's own voice out of what a caller sends.

WebRTC's canceller also damps a caller who talks over the agent, so a line goes untouched until an echo is found on it.
It takes a second to follow a change of delay, and each reply has its own, so it is given the reference aligned.
"""

import statistics
from collections import deque

import numpy as np
from livekit import rtc

from antiphon.audio.pcm import EMPTY
from antiphon.audio.played import Played
from antiphon.core.events import Samples

# Lengths are in the canceller's frames of 10 ms.
_LONGEST_DELAY, _WINDOW = 90, 50
_HOLD = 20  # of sound that may be a reply's first echo, which is enough to recognise one
_SEARCH = _LONGEST_DELAY + 2 * _HOLD  # for so long after a reply's first sound
_SEARCH_STEP, _CHECK_STEP = 4, 40
_CLEAR = 200  # of the agent's speech with no echo, after which the line is left alone
_LEAD, _TAIL = 3, 40  # an echo's earliest part is before its peak, and its reverberation after
_BAND_HZ = 200, 3400  # what every line passes
_PEAK_SIGMAS, _LEAST_SIGMA = 9.5, 0.003  # unrelated speech seldom passes 8, and an echo reaches 12 even in a hall
_EXPECTED_SIGMAS = 4.5  # chance seldom puts the best peak at the delay that is known already
_SILENT, _NOISE_RISE = 1e-3, 1.002
_FADING = np.minimum(1, 0.95 ** np.arange(_TAIL - 2 * _LEAD, -3 * _LEAD - 1, -1))  # of an echo, by each frame's age
_CALLER, _HANGOVER = 0.5, 40  # a caller is talking while so much of the echo's level is left, and for so long after


class EchoCanceller:
    def __init__(self, sample_rate: int) -> None:
        self.played = Played(sample_rate)
        self._sample_rate, self._frame = sample_rate, sample_rate // 100
        self._recent = np.zeros(_WINDOW * self._frame, np.float32)
        self._received = self._held = self._next_search = self._search_end = self._starts = self._echoless = 0
        self._delay, self._talking, self._gains = 0, 0, deque[float](maxlen=9)
        self._noise, self._onset = _SILENT, -sample_rate
        self._webrtc: rtc.AudioProcessingModule | None = None

    @property
    def has_found_echo(self) -> bool:
        return self._webrtc is not None

    def process(self, samples: Samples, final: bool = False) -> Samples:
        """The same number of samples come out in the end. With `final`, none are held back."""
        size = _SEARCH_STEP * self._frame
        passed = [self._step(samples[at : at + size]) for at in range(0, samples.size, size)]
        return np.concatenate([EMPTY, *passed, self._release(0, whole_frames=False) if final else EMPTY])

    def _step(self, samples: Samples) -> Samples:
        self._recent = np.concatenate([self._recent[samples.size :], samples])
        self._received, self._held = self._received + samples.size, self._held + samples.size
        self.played.heard_s = self._received / self._sample_rate
        span = (_LONGEST_DELAY + _WINDOW) * self._frame
        reference = self.played.read(self._received - span, self._received)
        if not reference.any():
            return self._release(0, whole_frames=False)
        is_playing = np.abs(reference[-samples.size :]).max() > 10 * _SILENT
        self._echoless += samples.size * is_playing
        if is_playing and self._starts != self.played.starts:
            self._starts = self.played.starts
            if self._webrtc or self._echoless < _CLEAR * self._frame:
                self._search_end, self._next_search = self._received + _SEARCH * self._frame, 0
        if self._received >= self._next_search:
            self._search(reference)
        return self._release(self._to_hold(samples), whole_frames=self.has_found_echo)

    def _to_hold(self, newest: Samples) -> int:
        """On a line with no known echo only a sound's beginning waits, so a caller interrupts hardly later for it."""
        hold = _HOLD * self._frame
        if self._received >= self._search_end:
            return 0
        if self._webrtc:
            return hold * bool(np.abs(self._recent[-hold:]).max() > _SILENT)
        before = np.abs(self._recent[-3 * hold // 2 : -hold // 2]).max()
        if self._received > self._onset + 3 * hold // 2 and np.abs(newest).max() > max(_SILENT, 2 * before):
            self._onset = self._received - newest.size
        return self._held if self._received < self._onset + hold else 0

    def _search(self, reference: Samples) -> None:
        delay, sigmas = _best_delay(self._recent, reference, self._sample_rate)
        is_expected = self._webrtc and abs(delay - self._delay) < self._frame // 5
        if sigmas > (_EXPECTED_SIGMAS if is_expected else _PEAK_SIGMAS):
            self._webrtc = self._webrtc or rtc.AudioProcessingModule(echo_cancellation=True)
            echoed = reference[reference.size - delay - self._recent.size :][: self._recent.size]
            self._gains.append(float(self._recent.std() / max(echoed.std(), _SILENT)))
            # A room has several peaks. Within one reply, the canceller follows those better than a new alignment does.
            if self._received < self._search_end or abs(delay - self._delay) > _LEAD * self._frame:
                self._delay = delay
            self._search_end = self._echoless = 0
        elif self._echoless > (_CLEAR if len(self._gains) > 1 else _CHECK_STEP) * self._frame:
            self._webrtc = None  # they have put headphones on, or it was one chance peak
            self._gains.clear()
        step = _SEARCH_STEP if self._received < self._search_end else _CHECK_STEP
        self._next_search = self._received + step * self._frame

    def _release(self, keep: int, whole_frames: bool) -> Samples:
        count, start = max(0, self._held - keep), self._received - self._held
        count -= count % self._frame if whole_frames else 0
        samples = self._recent[self._recent.size - self._held :][:count].copy()
        self._held -= count
        if self._webrtc and count:
            quietest = float(self._recent.reshape(-1, self._frame).std(axis=1).min())
            self._noise = max(_SILENT / 10, min(quietest, self._noise * _NOISE_RISE ** (count / self._frame)))
            for at in range(0, count - self._frame + 1, self._frame):
                self._cancel(samples[at : at + self._frame], start + at - self._delay)
        return samples

    def _cancel(self, frame: Samples, echoed: int) -> None:
        """In place. `echoed` is where the frame's echo is in what was played."""
        assert self._webrtc is not None
        reference = self.played.read(echoed - _TAIL * self._frame, echoed + (_LEAD + 1) * self._frame)
        levels = reference.reshape(-1, self._frame).std(axis=1)
        if levels.max() < _SILENT:
            return
        self._webrtc.process_reverse_stream(self._as_frame(reference[-self._frame :]))
        self._webrtc.process_stream(heard := self._as_frame(frame))
        cancelled = np.frombuffer(heard.data, np.int16) / 32768
        echo = statistics.median_low(self._gains) * (levels * _FADING).max()
        self._talking = _HANGOVER if cancelled.std() > _CALLER * echo + 4 * self._noise else max(0, self._talking - 1)
        if not self._talking:
            frame[:] = 0  # the voice detector would lift what is left of the echo into speech
        elif frame.std() < 2 * echo:  # a louder frame is mostly the caller's, and is understood best as it came
            frame[:] = cancelled

    def _as_frame(self, samples: Samples) -> rtc.AudioFrame:
        return rtc.AudioFrame(
            (samples.clip(-1, 1) * 32767).astype(np.int16).tobytes(), self._sample_rate, 1, self._frame
        )


def _best_delay(heard: Samples, reference: Samples, sample_rate: int) -> tuple[int, float]:
    """In samples, by the phase transform (GCC-PHAT), and how far its peak stands out. Both end at the same time."""
    size, longest, ms = 1 << reference.size.bit_length(), reference.size - heard.size, sample_rate // 1000
    cross = np.fft.rfft(_faded(reference, 10 * ms), size) * np.fft.rfft(_faded(heard, 10 * ms), size).conj()
    low, high = (hz * size // sample_rate for hz in _BAND_HZ)
    cross[:low] = cross[high:] = 0
    match = np.abs(np.fft.irfft(cross / (np.abs(cross) + 1e-12))[longest::-1])
    delay = 15 * ms + int(match[15 * ms : -15 * ms].argmax())  # at either end, the two fades match
    # Chance peaks are higher where the two sounds overlap, so a peak is judged against its own surroundings.
    around = np.r_[match[max(0, delay - 50 * ms) : max(0, delay - 2 * ms)], match[delay + 2 * ms : delay + 50 * ms]]
    return delay, float(match[delay] / max(_LEAST_SIGMA, np.sqrt(np.mean(around**2))))


def _faded(samples: Samples, edge: int) -> Samples:
    """Two sharp edges would match each other."""
    ramp, faded = np.sin(np.linspace(0, np.pi / 2, edge)) ** 2, samples - samples.mean()
    faded[:edge] *= ramp
    faded[-edge:] *= ramp[::-1]
    return faded
