"""A voice's audio at the listener's rate and pace. Its reader converts it, so that no other caller waits for that."""

from dataclasses import dataclass

from antiphon.audio.pcm import EMPTY
from antiphon.audio.resample import Resampler
from antiphon.audio.tempo import Tempo
from antiphon.core.events import Audio
from antiphon.core.model import ModelInfo

_PIECE_S = 0.5  # a reply can be stopped between any two of them


class AudioOutput:
    """For one turn of a voice."""

    def __init__(self, model: ModelInfo, to_hz: int, speed: float) -> None:
        self.sample_rate, self._from_hz, self._resampler = to_hz, model.sample_rate, Resampler(model.sample_rate, to_hz)
        self._speed = 1 if model.sets_speed else speed
        self._tempo: Tempo | None = None

    def duration_s(self, audio: Audio) -> float:
        """Once it is converted."""
        return audio.samples.size / self._from_hz / self._speed

    def pieces(self, audio: Audio) -> list["RawAudio"]:
        size = int(self._from_hz * self._speed * _PIECE_S)
        return [
            RawAudio(audio.samples[at : at + size], self._from_hz, "" if at else audio.text, output=self)
            for at in range(0, max(1, audio.samples.size), size)
        ]

    def tail(self) -> "RawAudio":
        """Stands for what the filters hold back."""
        return RawAudio(EMPTY, self._from_hz, output=self, is_last=True)

    def convert(self, raw: "RawAudio") -> Audio | None:
        samples = self._resampler.process(raw.samples, final=raw.is_last)
        if self._speed != 1 and (self._tempo or samples.size):
            self._tempo = self._tempo or Tempo(self._speed, self.sample_rate)
            samples = self._tempo.process(samples, final=raw.is_last)
        return Audio(samples, self.sample_rate, raw.text) if samples.size or raw.text else None


@dataclass(frozen=True, eq=False, kw_only=True)
class RawAudio(Audio):
    """A piece as the voice made it, while it waits in a session's queue."""

    output: AudioOutput
    is_last: bool = False
