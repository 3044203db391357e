"""The front end of a voice: text in, and audio out at the listener's rate."""

from collections.abc import Sequence

from antiphon.core.errors import AntiphonError, InputError
from antiphon.core.events import Audio, Event, OutputEnded
from antiphon.core.inputs import SpeakOptions
from antiphon.frontend.client import Channel, EngineClient
from antiphon.frontend.media import TextInput
from antiphon.frontend.playback import AudioOutput
from antiphon.frontend.session import Session, atomic
from antiphon.text.spoken import NO_WORDS


class SpeechSession(Session):
    def __init__(self, client: EngineClient, options: SpeakOptions, sample_rate: int) -> None:
        self.sample_rate, model = sample_rate, client.model_for(options)
        self._new_output = lambda: AudioOutput(model, sample_rate, options.speed)
        self._output = self._new_output()
        super().__init__(client, [("tts", options)], TextInput())

    @atomic
    def restart(self) -> None:
        super().restart()
        self._output = self._new_output()

    def handle(self, channel: Channel, event: Event) -> None:
        if isinstance(event, OutputEnded):
            self.emit(self._output.tail())
            self._output = self._new_output()
        for piece in self._output.pieces(event) if isinstance(event, Audio) else [event]:
            self.emit(piece)

    def end(self, error: AntiphonError | None = None) -> None:
        if error and self.closed is None:  # what the resampler holds back was said before the error
            self.handle(self.channels[0], OutputEnded())
        super().end(error)


def check_said(has_audio: bool, warnings: Sequence[str]) -> None:
    """For a whole text. If the voice could say none of its words, the reason is an error."""
    if warnings and not has_audio and warnings[0] != NO_WORDS:
        raise InputError(warnings[0])
