"""Asterisk's AudioSocket: frames of a type, a length and a payload, over TCP."""

import asyncio
import contextlib
import struct
import uuid

from antiphon.audio.pcm import Pcm16Reader, to_pcm16
from antiphon.core.errors import AntiphonError
from antiphon.core.events import Audio, Samples
from antiphon.server.calls.line import KEYS, Line
from antiphon.server.errors import RequestError
from antiphon.server.protocol import Caller

_HEADER = struct.Struct(">BH")
_HANG_UP, _UUID, _KEY, _AUDIO, _ERROR = 0x00, 0x01, 0x03, 0x10, 0xFF
_RATES = dict(enumerate([8000, 12_000, 16_000, 24_000, 32_000, 44_100, 48_000, 96_000, 192_000], _AUDIO))
_MAX_UNSENT_BYTES = 1 << 16


class AudioSocket(Line):
    way_in, cores = "audiosocket", 0.01

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__()
        self._reader, self._writer = reader, writer

    def play(self, frame: Samples) -> None:
        if self._writer.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            raise RequestError("Asterisk has stopped reading", "idle_timeout")
        self.send(_AUDIO, to_pcm16(frame))

    def send(self, kind: int, payload: bytes = b"") -> None:
        """In one piece, since Asterisk waits only 5 ms for the rest of a frame."""
        if not self._writer.is_closing():
            self._writer.write(_HEADER.pack(kind, len(payload)) + payload)

    async def receive(self) -> tuple[int, bytes]:
        try:
            kind, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
            return kind, await self._reader.readexactly(length)
        except (asyncio.IncompleteReadError, OSError):
            return _HANG_UP, b""

    async def read(self) -> None:
        pcm = Pcm16Reader()
        while (frame := await self.receive())[0] not in (_HANG_UP, _ERROR):
            kind, payload = frame
            if kind in _RATES and (samples := pcm.read(payload)).size:
                await self.put(Audio(samples, _RATES[kind]))
            elif kind == _KEY and (key := payload.decode("latin-1")) in set(KEYS):
                await self.put(key)
            else:
                await asyncio.sleep(0)  # a flood of other frames must not hold the event loop


async def serve(caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    line = AudioSocket(reader, writer)
    with contextlib.suppress(AntiphonError, TimeoutError):  # the protocol has no way to say why
        kind, payload = await asyncio.wait_for(line.receive(), caller.limits.no_media_s)
        if kind == _UUID and len(payload) == 16:
            line.caller = str(uuid.UUID(bytes=payload))  # all that Asterisk tells, so the dialplan's own name for it
            call = await caller.service.calls.open(caller.sessions(), line)
            line.connected.set()
            await call.run(line.read())
    line.send(_HANG_UP)
