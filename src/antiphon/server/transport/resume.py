"""What carries a call's frames: one socket, or for a client that asks for it, one socket after another."""

import asyncio
import contextlib
import hashlib
import json
import secrets
from collections import deque
from collections.abc import Callable

from fastapi import WebSocket, WebSocketDisconnect
from starlette.requests import HTTPConnection

from antiphon.core.errors import InputError
from antiphon.server.errors import RequestError
from antiphon.server.limits import limits_of

Frame = str | bytes

_TOKEN = "antiphon-resume."  # a subprotocol, so that it stays out of the URLs that proxies log
_RESUMABLE_PATHS = ("/v1/realtime", "/v1/live/sessions", "/v1/duplex", "/v1/audio/speech/stream")
_FOR_GOOD = (1000, 1001, 1002, 1007, 1009, 1012)  # the client left, broke the protocol, or the server is stopping
_ACK_EVERY, _MAX_ACK_CHARS = 10, 100
_FRAME_OVERHEAD_BYTES = 64  # or empty frames would be free
_CLOSE_WAIT_S = 5


class Transport:
    """Both directions raise `WebSocketDisconnect` once the client is gone."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def receive(self) -> Frame:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect(message["code"])
        return message.get("text") or message.get("bytes") or b""

    async def send(self, frame: Frame) -> None:
        try:
            await (self._socket.send_bytes(frame) if isinstance(frame, bytes) else self._socket.send_text(frame))
        except RuntimeError:  # another task found the socket closed first
            raise WebSocketDisconnect from None

    async def close(self, code: int, last: Frame | None = None) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
            async with asyncio.timeout(_CLOSE_WAIT_S):  # it may have stopped reading
                if last is not None:
                    await self.send(last)
                await self._socket.close(code)


class ResumableTransport:
    """Each side counts the other's frames, and keeps its own until they are acknowledged."""

    def __init__(self, socket: WebSocket) -> None:
        self.path, self._limits, self._held = socket.scope["path"], limits_of(socket), socket.app.state.held
        self._token = f"{socket.app.state.replica}.{secrets.token_urlsafe(32)}".lstrip(".")
        self._inbox: deque[Frame] = deque()
        self._outbox: deque[Frame] = deque()
        self._inbox_bytes = self._outbox_bytes = 0
        self._taken = self._taken_bytes = 0  # of input, by the call
        self._acknowledged = 0  # of output: the number of the outbox's first frame
        self._transport: Transport | None = None
        self._close_code: int | None = None
        self._is_over = False
        self._expiry: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()
        self._held[_digest(self._token)] = self

    async def receive(self) -> Frame:
        await self._until(lambda: bool(self._inbox))
        frame = self._inbox.popleft()
        self._inbox_bytes -= _size_bytes(frame)
        self._taken, self._taken_bytes = self._taken + 1, self._taken_bytes + _size_bytes(frame)
        self._notify()
        return frame

    async def send(self, frame: Frame) -> None:
        await self._until(lambda: self._outbox_bytes < self._limits.resume_bytes)
        self._keep(frame)

    async def close(self, code: int, last: Frame | None = None) -> None:
        """The last frames can be lost like any others, so it waits for the client to hang up."""
        if last is not None:
            self._keep(last)
        self._close_code = code
        self._notify()
        with contextlib.suppress(WebSocketDisconnect, TimeoutError):
            await asyncio.wait_for(self._until(lambda: False), self._limits.resume_s)

    def end(self) -> None:
        self._is_over = True
        self._held.pop(_digest(self._token), None)
        if self._expiry:
            self._expiry.cancel()
        self._notify()

    async def carry(self, transport: Transport, received: int) -> None:
        """Until that socket drops or is replaced. `received` counts the frames that the client has."""
        if not self._acknowledged <= received <= self._acknowledged + len(self._outbox):
            raise RequestError(f"the call cannot go on from message {received}", "resume_failed", "resume")
        if self._expiry:
            self._expiry.cancel()
        self._transport, self._inbox, self._inbox_bytes = transport, deque(), 0  # the client sends these again
        self._acknowledge(received)
        tasks = [asyncio.ensure_future(loop) for loop in (self._read(transport), self._write(transport, received))]
        try:
            with contextlib.suppress(WebSocketDisconnect):
                await self._until(lambda: self._transport is not transport)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await transport.close(self._close_code or 1000)

    async def _read(self, transport: Transport) -> None:
        """It reads ahead of the call, or acknowledgements would wait behind input that waits for them."""
        try:
            while True:
                frame = await transport.receive()
                count = self._count_in(frame)
                if count is None:
                    await self._until(lambda: self._inbox_bytes < self._limits.resume_bytes or bool(self._close_code))
                if self._transport is not transport:
                    return
                if count is not None:
                    self._acknowledge(count)
                elif not self._close_code:
                    self._inbox.append(frame)
                    self._inbox_bytes += _size_bytes(frame)
                    self._notify()
        except WebSocketDisconnect as left:
            if self._transport is not transport:
                return
            if left.code in _FOR_GOOD or self._is_over:
                return self.end()
            self._transport, self._expiry = None, asyncio.get_running_loop().call_later(self._limits.resume_s, self.end)
            self._notify()

    async def _write(self, transport: Transport, sent: int) -> None:
        told, told_bytes, window_bytes = self._taken, self._taken_bytes, self._limits.resume_bytes
        terms = {"token": self._token, "grace_s": self._limits.resume_s, "window_bytes": window_bytes}
        await transport.send(json.dumps({"type": "resume.ready", "received": told, **terms}))
        while True:
            sent = max(sent, self._acknowledged)
            if self._taken - told >= _ACK_EVERY or self._taken_bytes - told_bytes >= window_bytes // 4:
                told, told_bytes = self._taken, self._taken_bytes
                await transport.send(json.dumps({"type": "resume.ack", "received": told}))
            elif sent - self._acknowledged < len(self._outbox):
                await transport.send(self._outbox[sent - self._acknowledged])
                sent += 1
            elif self._close_code:
                return await transport.send(json.dumps({"type": "resume.end", "code": self._close_code}))
            else:
                await self._changed.wait()

    def _count_in(self, frame: Frame) -> int | None:
        """None unless the frame is an acknowledgement. The call refuses a malformed one, as an unknown event."""
        if isinstance(frame, str) and len(frame) <= _MAX_ACK_CHARS and "resume.ack" in frame:
            with contextlib.suppress(InputError):
                match self._limits.parse(frame):
                    case {"type": "resume.ack", "received": int(count)}:
                        return count
        return None

    def _keep(self, frame: Frame) -> None:
        self._outbox.append(frame)
        self._outbox_bytes += _size_bytes(frame)
        self._notify()

    def _acknowledge(self, count: int) -> None:
        while self._acknowledged < count and self._outbox:
            self._outbox_bytes -= _size_bytes(self._outbox.popleft())
            self._acknowledged += 1
        self._notify()

    def _notify(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not self._is_over and not condition():
            await self._changed.wait()
        if self._is_over:
            raise WebSocketDisconnect


def is_resuming(connection: HTTPConnection) -> bool:
    """Such a socket gets its token's call or `resume_failed`, and never a new call. So it needs no key."""
    return bool(_token_of(connection))


def held_call(connection: HTTPConnection) -> ResumableTransport | None:
    """The call that this socket is here to resume."""
    call: ResumableTransport | None = connection.app.state.held.get(_digest(_token_of(connection)))
    return call if call and call.path == connection.scope["path"] else None


def holder_of(connection: HTTPConnection) -> str:
    """The replica on which that call was, if it was on one."""
    return _token_of(connection).rpartition(".")[0]


def _token_of(connection: HTTPConnection) -> str:
    is_resumable = connection.scope["type"] == "websocket" and connection.scope["path"] in _RESUMABLE_PATHS
    if not is_resumable or connection.query_params.get("resume", "new") == "new":
        return ""
    return next((name.removeprefix(_TOKEN) for name in connection.scope["subprotocols"] if name.startswith(_TOKEN)), "")


def _digest(token: str) -> bytes:
    """So that the time of a look-up says nothing about a token."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _size_bytes(frame: Frame) -> int:
    return len(frame) + _FRAME_OVERHEAD_BYTES
