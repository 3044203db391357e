"""The front end of a call with a duplex model."""

from array import array
from dataclasses import replace
from pathlib import Path

import numpy as np

from antiphon.audio.decode import Source
from antiphon.core.errors import InputError
from antiphon.core.events import Event, Frame, OutputEnded, Samples
from antiphon.core.inputs import DuplexOptions, End, Item
from antiphon.core.model import ModelInfo
from antiphon.frontend.client import Channel, EngineClient
from antiphon.frontend.session import Session
from antiphon.frontend.voices import read_clip

_VOICE_LUFS = -24.0  # as PersonaPlex's presets were made


class DuplexSession(Session):
    def __init__(self, client: EngineClient, options: DuplexOptions) -> None:
        self.text_tokens = array("i")
        self._at_limit = False
        super().__init__(client, [("duplex", options)])

    def handle(self, channel: Channel, event: Event) -> None:
        if isinstance(event, Frame):
            self.text_tokens.append(event.text_token)
        elif isinstance(event, OutputEnded) and event.reason == "length":
            self._at_limit = True
            channel.push(End())
        self.emit(event)

    # The caller cannot know when the step limit will fall, so audio after it is let go without an error.

    def check_open(self) -> None:
        if not self._at_limit or self._finished:
            super().check_open()

    def send(self, item: Item) -> None:
        with self.lock:
            self.check_open() if self._at_limit else super().send(item)


def with_voice(options: DuplexOptions, voice: Source | None, model: ModelInfo) -> DuplexOptions:
    """For callers on this machine, since a name that is no preset is taken as a path."""
    if voice is None:
        return options
    if not model.voices:
        raise InputError(f"{model.name} has only its own voice; PersonaPlex is the model that takes others")
    if isinstance(voice, str) and (voice.removesuffix(".pt") in model.voices or not Path(voice).exists()):
        return replace(options, voice=voice.removesuffix(".pt"))
    return replace(options, voice_clip=_voice_clip(voice, model.sample_rate).tobytes())


def _voice_clip(source: Source, sample_rate: int) -> Samples:
    import pyloudnorm  # it brings SciPy, which takes a second to import

    samples = read_clip(source, sample_rate)
    loudness = pyloudnorm.Meter(sample_rate).integrated_loudness(samples)
    if not np.isfinite(loudness):
        raise InputError("the recording is nearly silent, so it cannot be a voice")
    return (samples * 10 ** ((_VOICE_LUFS - loudness) / 20)).astype(np.float32)
