"""Brings very quiet speech up to level. Voxtral's features have a fixed floor, and in four bits it goes blank there."""

import numpy as np

from antiphon.streaming.asr.vad import FRAME_S
from antiphon.streaming.asr.vad_buffer import VadBuffer, frames_in

_QUIET_PEAK, _TARGET_PEAK, _MAX_GAIN = 0.02, 0.5, 1000.0
_PEAK_DECAY = 0.5 ** (FRAME_S / 2.0)  # halves in two seconds of speech; pauses leave the gain alone
_HOLD = frames_in(0.5)  # ordinary speech may start this softly
_MIN_SPEECH = frames_in(0.15)


class Leveller:
    """Changes the buffer in place, and leaves speech of an ordinary level exactly as it is."""

    def __init__(self) -> None:
        self.released = 0  # frames of the buffer that will not change any more
        self._peak = 0.0
        self._gain = 1.0

    def hear(self, buffer: VadBuffer, frame: int) -> None:
        peak = buffer.peak(frame)
        if buffer.is_speech(frame):
            self._peak = max(peak, self._peak * _PEAK_DECAY)
        if self._gain == 1 and self._peak >= _QUIET_PEAK:
            self.released = frame + 1
            return
        in_doubt = self._gain == 1 and max(peak, self._peak) < _QUIET_PEAK
        if not (in_doubt and buffer.is_speech(self.released) and frame + 1 - self.released < _HOLD):
            self.release(buffer, frame + 1)

    def is_silent(self, buffer: VadBuffer, frame: int) -> bool:
        """The detector misses song and some speech, so it must also be very quiet as the model hears it."""
        return not buffer.is_speech(frame) and self._gain * buffer.peak(frame) < _QUIET_PEAK

    def release(self, buffer: VadBuffer, end: int) -> None:
        if self._gain == 1 and (self._peak >= _QUIET_PEAK or end - self.released < _MIN_SPEECH):
            self.released = end
            return
        samples = buffer.samples(self.released, end)
        peak = float(np.abs(samples).max(initial=1e-9))
        is_quiet = max(peak, self._peak) < _QUIET_PEAK and sum(buffer.speech(self.released, end)) >= _MIN_SPEECH
        if is_quiet or self._gain > 1:
            self._gain = min(max(_TARGET_PEAK / max(self._peak, 1e-9), 1), _MAX_GAIN)
            samples *= max(1, min(self._gain, 1 / peak))
        self.released = end
