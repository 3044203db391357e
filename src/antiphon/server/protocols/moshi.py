"""WebSocket /api/chat: the binary protocol of Moshi's and PersonaPlex's own clients."""

import secrets
from collections.abc import AsyncIterator

from pydantic import BaseModel

from antiphon.audio.format import AudioFormat
from antiphon.audio.ogg_opus import DECODED_RATE, OpusReader, OpusWriter
from antiphon.core.errors import AntiphonError, InputError
from antiphon.core.events import Frame, Ready
from antiphon.core.inputs import DuplexOptions, Sampling
from antiphon.server.errors import describe
from antiphon.server.names import voice_name
from antiphon.server.protocol import Caller
from antiphon.sessions import Sessions

# A frame's first byte.
_HANDSHAKE, _AUDIO, _TEXT, _ERROR, _LAST_KIND = b"\0", b"\1", b"\2", b"\5", 6


class Query(BaseModel):
    text_temperature: float = DuplexOptions.text.temperature
    text_topk: int = DuplexOptions.text.top_k
    text_seed: int | None = None
    audio_temperature: float = DuplexOptions.audio.temperature
    audio_topk: int = DuplexOptions.audio.top_k
    audio_seed: int | None = None
    seed: int | None = None  # PersonaPlex's, for both
    pad_mult: float = DuplexOptions.pad_bias
    repetition_penalty: float = DuplexOptions.repetition_penalty
    repetition_penalty_context: int = DuplexOptions.repetition_context
    text_prompt: str | None = None
    voice_prompt: str | None = None

    def seed_from(self, own: int | None) -> int:
        """Clients ask for a random one with -1."""
        return next((seed for seed in (own, self.seed) if seed is not None and seed >= 0), secrets.randbits(32))


class MoshiHandler:
    def __init__(self, sessions: Sessions, query: Query) -> None:
        model = sessions.model("duplex")
        options = DuplexOptions(
            prompt=query.text_prompt,
            voice=voice_name(query.voice_prompt, model),
            text=Sampling(query.text_temperature, query.text_topk, query.seed_from(query.text_seed)),
            audio=Sampling(query.audio_temperature, query.audio_topk, query.seed_from(query.audio_seed)),
            pad_bias=query.pad_mult,
            repetition_penalty=query.repetition_penalty,
            repetition_context=query.repetition_penalty_context,
        )
        self._reader, self._writer = OpusReader(), OpusWriter(model.sample_rate)
        self._session = sessions.duplex(options, AudioFormat(DECODED_RATE))

    async def handle(self, frame: bytes | str) -> list[bytes]:
        if isinstance(frame, str) or (frame and frame[0] > _LAST_KIND):
            raise InputError(f"frames must be binary, and start with a kind from 0 to {_LAST_KIND}")
        if frame[:1] == _AUDIO:
            packets = self._reader.read(frame[1:])
            await self._session.apush_items(item for samples in packets for item in self._session.intake.items(samples))
        return []

    async def output(self) -> AsyncIterator[bytes]:
        while (event := await self._session.next_event()) is not None:
            if isinstance(event, Ready):
                yield _HANDSHAKE
            elif isinstance(event, Frame):
                yield _AUDIO + self._writer.write(event.samples)
                if event.text:
                    yield _TEXT + event.text.encode()

    def close(self) -> None:
        self._session.cancel()


def format_error(error: AntiphonError, _: str | None) -> bytes:
    message: str = describe(error)["message"]
    return _ERROR + message.encode()


async def start(caller: Caller) -> MoshiHandler:
    given = {name: value for name, value in caller.query.items() if value or name == "text_prompt"}
    return MoshiHandler(caller.sessions(), Query.model_validate(given))
