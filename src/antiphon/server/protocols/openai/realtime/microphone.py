"""The client's audio on its way to the transcriber."""

from collections.abc import Iterable

from antiphon.audio.pcm import Pcm16Reader
from antiphon.core.events import Transcript
from antiphon.core.inputs import Item, TranscribeOptions
from antiphon.frontend.client import EngineClient
from antiphon.frontend.media import AudioInput
from antiphon.frontend.session import Session
from antiphon.server.protocols.openai.realtime.settings import Format
from antiphon.server.transport.sockets import from_base64


class Microphone:
    def __init__(self, client: EngineClient, coding: Format) -> None:
        self.heard_s = 0.0
        self._to_hz = client.model("asr").sample_rate
        self._use(coding)

    def items(self, audio: str) -> Iterable[Item]:
        data, law = from_base64(audio), self._coding.law
        samples = law.decode(data) if law else self._pcm.read(data)
        self.heard_s += samples.size / self._coding.sample_rate
        return self._intake.items(samples)

    def rest(self) -> list[Item]:
        return self._intake.rest()

    def switch_to(self, coding: Format) -> list[Item]:
        """Returns what is left of the audio in the old format."""
        if coding.type == self._coding.type:
            return []
        rest = self.rest()
        self._use(coding)
        return rest

    def _use(self, coding: Format) -> None:
        self._coding, self._pcm, self._intake = coding, Pcm16Reader(), AudioInput(coding.sample_rate, self._to_hz)


async def transcribe(client: EngineClient, audio: str, coding: Format, heard_as: TranscribeOptions) -> Transcript:
    """A whole recording, on a slot of its own."""
    microphone = Microphone(client, coding)
    items = microphone.items(audio)
    session = Session(client, [("asr", TranscribeOptions(False, heard_as.language, heard_as.prompt))])
    try:
        await session.apush(items)
        session.finish(microphone.rest())
        while (event := await session.next_event()) is not None:
            if isinstance(event, Transcript):
                return event
        return Transcript("", None, microphone.heard_s)
    finally:
        session.cancel()
