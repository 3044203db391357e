"""The front end of a call with a duplex model."""

from array import array

from antiphon.audio.echo import EchoCanceller
from antiphon.audio.format import AudioFormat
from antiphon.core.events import Event, Frame, OutputEnded
from antiphon.core.inputs import DuplexOptions, End, Item
from antiphon.frontend.client import Channel, EngineClient
from antiphon.frontend.media import FrameInput
from antiphon.frontend.session import AudioSession, atomic


class DuplexSession(AudioSession):
    def __init__(
        self, client: EngineClient, options: DuplexOptions, audio: AudioFormat, cancel_echo: bool = False
    ) -> None:
        self.text_tokens = array("i")
        self._at_limit = False
        model = client.model("duplex")
        echo = EchoCanceller(model.sample_rate) if cancel_echo else None
        super().__init__(client, [("duplex", options)], FrameInput(audio, model, echo=echo))

    def on_taken(self, queued: Event, event: Event | None) -> None:
        if isinstance(event, Frame) and self.intake.echo:
            self.intake.echo.played.add(event)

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

    @atomic
    def send(self, item: Item) -> None:
        self.check_open() if self._at_limit else super().send(item)
