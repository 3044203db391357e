"""The front end of a voice: who speaks, and the audio at the listener's rate and pace."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from antiphon.audio.decode import Source
from antiphon.audio.pcm import EMPTY
from antiphon.audio.resample import Resampler
from antiphon.audio.tempo import Tempo
from antiphon.core.errors import AntiphonError, InputError
from antiphon.core.events import Audio, Event, OutputEnded
from antiphon.core.inputs import SpeakOptions
from antiphon.core.model import ModelInfo
from antiphon.frontend.client import Channel, EngineClient
from antiphon.frontend.session import Session
from antiphon.frontend.voices import read_clip

_OUTPUT_PIECE_S = 0.5  # a reply can be stopped between any two of them


def with_name(options: SpeakOptions, client: EngineClient, name: str | None) -> SpeakOptions:
    """The name is a saved voice or one of the model's own. It is never a path."""
    model = client.model("tts")
    if name is None or not model.clip_rate or name not in client.voices:
        return replace(options, voice=name)
    saved, clip = client.voices.load(name, model.clip_rate)
    # Continuing the recording is closest to it, but the model would then read the instructions aloud.
    if not saved.ref_text or options.prompt or options.instructions:
        return replace(options, reference=clip)
    return replace(options, reference=clip, prompt=clip, prompt_text=saved.ref_text)


def with_clip(options: SpeakOptions, model: ModelInfo, ref_audio: Source | None, ref_text: str | None) -> SpeakOptions:
    """A recording alone is cloned. With what it says, it is continued."""
    if ref_audio is None and ref_text is None:
        return options
    if not model.clip_rate:
        raise InputError(f"{model.name} cannot clone a voice; leave out ref_audio and ref_text, or use voxcpm2")
    if ref_audio is None:
        raise InputError("ref_text is what the recording in ref_audio says, so it needs that recording")
    clip = read_clip(ref_audio, model.clip_rate).tobytes()
    if ref_text and ref_text.strip():
        return replace(options, prompt=clip, prompt_text=ref_text)
    return replace(options, reference=clip)


def with_voice(options: SpeakOptions, client: EngineClient, voice: Source | None) -> SpeakOptions:
    """For callers on this machine, since a name that is not known is taken as a path."""
    model = client.model("tts")
    if voice is not None and options.reference:
        raise InputError("give the voice to clone once: as voice or as ref_audio")
    if voice is None or (isinstance(voice, str) and (not model.clip_rate or voice in client.voices or _no_file(voice))):
        return with_name(options, client, voice)
    return with_clip(options, model, voice, None)


def _no_file(name: str) -> bool:
    try:
        return not Path(name).exists()
    except OSError:  # too long for a path
        return True


def check_said(has_audio: bool, warnings: Sequence[str]) -> None:
    """For a whole text. If the voice could say none of it, the reason is an error."""
    if warnings and not has_audio:
        raise InputError(warnings[0])


class AudioOutput:
    """A voice's events for one turn after another, at the listener's rate and in short pieces."""

    def __init__(self, model: ModelInfo, to_hz: int) -> None:
        self._model, self._resampler, self._rate = model, Resampler(model.sample_rate, to_hz), to_hz
        self._tempo: Tempo | None = None

    def convert(self, event: Event, speed: float) -> list[Event]:
        if isinstance(event, Audio):
            if speed != 1 and not self._model.sets_speed:
                self._tempo = self._tempo or Tempo(speed, self._rate)
            samples, piece = self._resampler.process(event.samples), int(self._rate * _OUTPUT_PIECE_S)
            samples = self._tempo.process(samples) if self._tempo else samples
            starts = range(0, max(1, samples.size), piece)
            return [Audio(samples[at : at + piece], self._rate, "" if at else event.text) for at in starts]
        if isinstance(event, OutputEnded):
            tail = self._resampler.process(EMPTY, final=True)
            tail = self._tempo.process(tail, final=True) if self._tempo else tail
            self.reset()
            return [Audio(tail, self._rate), event] if tail.size else [event]
        return [event]

    def reset(self) -> None:
        self._resampler.reset()
        self._tempo = None


class SpeechSession(Session):
    def __init__(self, client: EngineClient, options: SpeakOptions, sample_rate: int | None = None) -> None:
        model = client.model("tts")
        self.sample_rate = model.sample_rate if sample_rate is None else sample_rate
        self._output, self._speed = AudioOutput(model, self.sample_rate), options.speed
        super().__init__(client, [("tts", options)])

    def restart(self) -> None:
        with self.lock:
            super().restart()
            self._output.reset()

    def handle(self, channel: Channel, event: Event) -> None:
        for converted in self._output.convert(event, self._speed):
            self.emit(converted)

    def end(self, error: AntiphonError | None = None) -> None:
        if error and self.closed is None:  # what the resampler holds back was said before the error
            self.handle(self.channels[0], OutputEnded())
        super().end(error)
