"""uvicorn's WebSocket protocol, with what calls need of it."""

import time

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from antiphon.frontend.session import TIME_SLICE_S

_LINGER_S = 15
_SLICE_BYTES = 4096  # hundreds of the smallest frames, or about a time slice


class SocketProtocol(WebSocketsSansIOProtocol):
    """Tells a client that is held back from one that has vanished, and parses a burst of frames a slice at a time."""

    _heard = 0.0
    _unparsed = memoryview(b"")
    read_paused: bool

    def data_received(self, data: bytes) -> None:
        self._heard = time.monotonic()
        if self._unparsed:
            self._unparsed = memoryview(bytes(self._unparsed) + data)
        elif len(data) <= _SLICE_BYTES:
            super().data_received(data)
        else:
            self._unparsed = memoryview(data)
            self._parse()

    def _parse(self) -> None:
        until = time.monotonic() + TIME_SLICE_S
        while self._unparsed and not self.transport.is_closing():
            if time.monotonic() > until:
                self.transport.pause_reading()
                self.loop.call_soon(self._parse)
                return
            data, self._unparsed = self._unparsed[:_SLICE_BYTES], self._unparsed[_SLICE_BYTES:]
            super().data_received(bytes(data))
        if not self.read_paused and not self.transport.is_closing():
            self.transport.resume_reading()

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
