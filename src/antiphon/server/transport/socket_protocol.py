"""uvicorn's WebSocket protocol, with what calls need of it."""

import asyncio
import time
from collections import deque
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, apply_mask  # type: ignore[attr-defined]
from websockets.protocol import OPEN

from antiphon.frontend.session import TIME_SLICE_S

_LINGER_S = 15
_SLICE_BYTES = 4096  # hundreds of the smallest frames, or about a time slice
_PACKET_START = b"\x81\xfe"  # of a whole, masked text whose size takes two bytes; the size and the mask follow


class _Queue:
    """What uvicorn needs of asyncio's, for one reader, in a third of the calls."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._messages, self._reader = loop, deque[Any](), loop.create_future()

    def empty(self) -> bool:
        return not self._messages

    def put_nowait(self, message: Any) -> None:
        self._messages.append(message)
        if not self._reader.done():
            self._reader.set_result(None)

    async def get(self) -> Any:
        while not self._messages:
            self._reader = self._loop.create_future()
            await self._reader
        return self._messages.popleft()


class SocketProtocol(WebSocketsSansIOProtocol):
    """Tells a client that is held back from one that has vanished, and parses a burst of frames a slice at a time."""

    _heard = 0.0
    _unparsed = memoryview(b"")
    _unframed_bytes = 0  # that the parser was given, and that it has not yet made a frame of
    read_paused: bool

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.queue = _Queue(self.loop)  # type: ignore[assignment]
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._heard = time.monotonic()
        if self._unparsed:
            self._unparsed = memoryview(bytes(self._unparsed) + data)
        elif left := len(data) - self._take(data):
            self._unparsed = memoryview(data)[-left:]
            self._parse()

    def _parse(self) -> None:
        until = time.monotonic() + TIME_SLICE_S
        while self._unparsed and not self.transport.is_closing():
            if time.monotonic() > until:
                self.transport.pause_reading()
                self.loop.call_soon(self._parse)
                return
            self._unparsed = self._unparsed[self._take(self._unparsed) :]
        if not self.read_paused and not self.transport.is_closing():
            self.transport.resume_reading()

    def _take(self, data: bytes | memoryview) -> int:
        """How many bytes it took. A packet of audio goes round the parser, which would take three times as long."""
        if data[:2] == _PACKET_START and not (self._unframed_bytes or self.frames or self.conn.extensions):
            end = 8 + int.from_bytes(data[2:4])
            if end <= len(data) and end - 8 <= self.config.ws_max_size and self.conn.state is OPEN:
                self.curr_msg_data_type, self.frames = "text", [apply_mask(data[8:end], bytes(data[4:8]))]
                self.send_receive_event_to_app()
                return end
        piece = bytes(data[:_SLICE_BYTES])
        self._unframed_bytes += len(piece) if self.handshake_initiated else 0
        super().data_received(piece)
        return len(piece)

    def handle_events(self) -> None:
        for size in (len(event.data) for event in self.conn.events if isinstance(event, Frame)):
            self._unframed_bytes -= size + (6 if size < 126 else 8 if size < 1 << 16 else 14)  # with its header
        super().handle_events()

    def send_receive_event_to_app(self) -> None:
        """uvicorn would stop reading after every message and start again, which costs two system calls."""
        if self.read_paused or not self.queue.empty():
            return super().send_receive_event_to_app()
        self.read_paused = True
        super().send_receive_event_to_app()
        self.read_paused = False

    def keepalive_timeout(self) -> None:
        wait_s = self.ping_timeout or 0
        if self.read_paused or time.monotonic() - self._heard < wait_s:  # its pong is behind its audio
            self.pong_timer = self.loop.call_later(wait_s, self.keepalive_timeout)
        else:
            self.transport.abort()  # closing would wait for output that nobody reads

    async def run_asgi(self) -> None:
        await super().run_asgi()
        if self.scheme == "ws" and self.transport.get_write_buffer_size():  # TLS has a deadline of its own
            self.loop.call_later(_LINGER_S, self.transport.abort)
