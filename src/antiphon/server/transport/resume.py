"""Carries a call over one socket after another, for a client that asks for it."""

import asyncio
import contextlib
import hashlib
import json
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable

from starlette.requests import HTTPConnection

from antiphon.core.errors import InputError
from antiphon.server.errors import RequestError
from antiphon.server.limits import Limits
from antiphon.server.protocol import Frame, Route
from antiphon.server.transport.exchange import DisconnectedError, Transport

_TOKEN = "antiphon-resume."  # a subprotocol, so that it stays out of the URLs that proxies log
_FOR_GOOD = (1000, 1001, 1002, 1007, 1009, 1012)  # the client left, broke the protocol, or the server is stopping
_ACK_EVERY, _MAX_ACK_CHARS = 10, 100
_FRAME_OVERHEAD_BYTES = 64  # or empty frames would be free


class ResumableTransport:
    """Each side counts the other's frames, and keeps its own until they are acknowledged."""

    def __init__(self, token: str, limits: Limits) -> None:
        self._token, self._limits = token, limits
        self._inbox: deque[Frame] = deque()
        self._outbox: deque[Frame] = deque()
        self._inbox_bytes = self._outbox_bytes = 0
        self._taken = self._taken_bytes = 0  # of input, by the call
        self._acknowledged = 0  # of output: the number of the outbox's first frame
        self._transport: Transport | None = None
        self._close_code: int | None = None
        self.is_over = False
        self._expiry: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()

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
        with contextlib.suppress(DisconnectedError, TimeoutError):
            await asyncio.wait_for(self._until(lambda: False), self._limits.resume_s)

    def end(self) -> None:
        self.is_over = True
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
            with contextlib.suppress(DisconnectedError):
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
        except DisconnectedError as left:
            if self._transport is not transport:
                return
            if left.code in _FOR_GOOD or self.is_over:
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
        while not self.is_over and not condition():
            await self._changed.wait()
        if self.is_over:
            raise DisconnectedError


class HeldCalls:
    """The calls that can be resumed on this server, which may be one `replica` of a cluster."""

    def __init__(self, replica: str) -> None:
        self._replica = replica
        self._calls: dict[tuple[bytes, str], ResumableTransport] = {}

    @contextlib.asynccontextmanager
    async def hold(self, path: str, first: Transport, limits: Limits) -> AsyncIterator[Transport]:
        token = f"{self._replica}.{secrets.token_urlsafe(32)}".lstrip(".")
        self._calls[_digest(token), path] = call = ResumableTransport(token, limits)
        carrying = asyncio.ensure_future(call.carry(first, 0))
        try:
            yield call
        finally:
            self._calls.pop((_digest(token), path)).end()
            await carrying

    async def resume(self, token: str, path: str, transport: Transport, received: str) -> None:
        if not (received.isdecimal() and len(received) < 19):
            raise RequestError('resume must be "new", or the number of messages received', param="resume")
        if (call := self._calls.get((_digest(token), path))) is None or call.is_over:
            raise RequestError("no call is waiting for this token; it has ended or expired", "resume_failed", "resume")
        await call.carry(transport, int(received))

    def end_all(self) -> None:
        for call in self._calls.values():
            call.end()


def token_of(connection: HTTPConnection, route: Route | None) -> str:
    """Empty unless the socket is here to resume a call."""
    is_resumable = route and route.method == "WebSocket" and route.can_resume
    if not is_resumable or connection.query_params.get("resume", "new") == "new":
        return ""
    return next((name.removeprefix(_TOKEN) for name in connection.scope["subprotocols"] if name.startswith(_TOKEN)), "")


def holder_of(token: str) -> str:
    """The replica that holds the token's call, if one does."""
    return token.rpartition(".")[0]


def _digest(token: str) -> bytes:
    """So that the time of a look-up says nothing about a token."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _size_bytes(frame: Frame) -> int:
    return len(frame) + _FRAME_OVERHEAD_BYTES
