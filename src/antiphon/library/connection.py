"""A client for a server's JSON sockets, which resumes its call when the link drops."""

import asyncio
import contextlib
import json
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect
from websockets.typing import Subprotocol

from antiphon.core.errors import AntiphonError, BusyError, InputError, ModelError
from antiphon.frontend.waiting import Condition
from antiphon.library.threads import in_thread

_OPEN_S, _PING_S, _RETRY_S = 5, 5, 0.25
_ACK_EVERY = 10
_OVERHEAD_BYTES = 64  # as the server counts a message
_DONE, _REFUSED, _TOO_LARGE, _BUSY = 1000, 1008, 1009, 1013


class Connection:
    """Sends events as dicts, and gives the server's as dicts, or as bytes where they are binary.

    One thread or task may send while another receives.
    """

    def __init__(self, url: str, *, api_key: str | None = None) -> None:
        self._url = url + ("&" if "?" in url else "?")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._changed, self._sending = Condition(), threading.Lock()
        # A socket's write may block, so tasks leave it to threads. A send may be waiting for an acknowledgement to go.
        self._sender, self._acknowledger = (ThreadPoolExecutor(1, "antiphon-connection") for _ in range(2))
        self._unacknowledged: deque[str] = deque()
        self._inbox: deque[tuple[dict[str, Any] | bytes, int]] = deque()  # with sizes
        self._acknowledged = self._unacknowledged_bytes = self._received = self._untold = self._untold_bytes = 0
        self._terms: dict[str, Any] = {}
        self._complaint = "the server ended the call"
        self._is_over = False
        self._error: AntiphonError | None = None
        try:
            self._socket = self._open()
        except (OSError, WebSocketException) as error:
            kind = InputError if isinstance(error, InvalidStatus) else ModelError
            raise kind(f"cannot connect to the server: {error}") from None
        threading.Thread(target=self._run, name="antiphon-connection", daemon=True).start()

    @classmethod
    async def aopen(cls, url: str, *, api_key: str | None = None) -> Self:
        """The constructor, for asyncio."""
        opening = in_thread(lambda: cls(url, api_key=api_key), "antiphon-connection")
        try:
            return await asyncio.wrap_future(opening)
        except asyncio.CancelledError:
            in_thread(lambda: opening.result().close(), "antiphon-connection")
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __iter__(self) -> Iterator[dict[str, Any] | bytes]:
        return iter(self.receive, None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> dict[str, Any] | bytes:
        if (event := await self.areceive()) is None:
            raise StopAsyncIteration
        return event

    def send(self, event: Mapping[str, Any]) -> None:
        """Waits while the server is a window behind, as it is during a long drop."""
        self._send(json.dumps(event))

    async def asend(self, event: Mapping[str, Any]) -> None:
        """`send` for asyncio. If it is cancelled, the event is sent whole or not at all."""
        frame = json.dumps(event)
        await self._changed.until(self._has_room)
        await asyncio.wrap_future(self._sender.submit(self._send, frame))

    def receive(self, timeout_s: float | None = None) -> dict[str, Any] | bytes | None:
        """None once the call has ended well. Raises its error after the last event, or `TimeoutError`."""
        with self._changed:
            if not self._changed.wait_for(self._has_news, timeout_s):
                raise TimeoutError(f"no event came within {timeout_s} s")
            event, taken = self._next()
        if taken:
            self._tell(taken)
        return event

    async def areceive(self, timeout_s: float | None = None) -> dict[str, Any] | bytes | None:
        """`receive` for asyncio. Cancelling it loses no event."""
        async with asyncio.timeout(timeout_s):
            event, taken = await self._changed.until(lambda: self._next() if self._has_news() else None)
        if taken:
            self._acknowledger.submit(self._tell, taken)
        return event

    def close(self) -> None:
        self._end(None)
        self._socket.close()

    async def aclose(self) -> None:
        await asyncio.wrap_future(in_thread(self.close, "antiphon-connection"))

    def _has_room(self) -> bool:
        return self._is_over or self._unacknowledged_bytes < self._terms["window_bytes"]

    def _has_news(self) -> bool:
        return self._is_over or bool(self._inbox)

    def _send(self, frame: str) -> None:
        with self._changed:
            self._changed.wait_for(self._has_room)
            if self._is_over:
                raise self._error or InputError("the call has ended, and takes no more events")
        with self._sending:
            with self._changed:
                self._unacknowledged.append(frame)
                self._unacknowledged_bytes += len(frame) + _OVERHEAD_BYTES
            with contextlib.suppress(ConnectionClosed):  # the next socket sends it
                self._socket.send(frame)

    def _next(self) -> tuple[dict[str, Any] | bytes | None, int]:
        """With the count of all that were taken, if it is time to tell the server."""
        if not self._inbox:
            if self._error:
                raise self._error
            return None, 0
        event, size_bytes = self._inbox.popleft()
        self._untold, self._untold_bytes = self._untold + 1, self._untold_bytes + size_bytes
        if self._untold < _ACK_EVERY and self._untold_bytes < self._terms["window_bytes"] // 4:
            return event, 0
        self._untold = self._untold_bytes = 0
        return event, self._received - len(self._inbox)

    def _tell(self, taken: int) -> None:
        with contextlib.suppress(ConnectionClosed):
            self._socket.send(json.dumps({"type": "resume.ack", "received": taken}))

    def _open(self) -> ClientConnection:
        protocols = ["realtime", *([f"antiphon-resume.{self._terms['token']}"] if self._terms else [])]
        with contextlib.ExitStack() as unless_ready:
            socket = unless_ready.enter_context(
                connect(
                    f"{self._url}resume={self._received if self._terms else 'new'}",
                    additional_headers=self._headers,
                    subprotocols=list(map(Subprotocol, protocols)),
                    open_timeout=_OPEN_S,
                    ping_interval=_PING_S,
                    ping_timeout=_PING_S,
                    close_timeout=1,
                    max_size=None,
                    max_queue=None,  # the server's window bounds it
                )
            )
            first = socket.recv(_OPEN_S)
            greeting = json.loads(first) if isinstance(first, str) else {}
            if greeting.get("type") == "error":
                with contextlib.suppress(ConnectionClosed):
                    socket.recv(_OPEN_S)
                raise _error_of(socket.close_code, _message_of(greeting))
            if greeting.get("type") != "resume.ready":
                raise InputError("that is not one of the JSON sockets of an Antiphon server")
            self._terms = greeting
            unless_ready.pop_all()
            return socket

    def _run(self) -> None:
        try:
            while not self._is_over:
                try:
                    self._take(self._socket.recv())
                except ConnectionClosed as closed:
                    if closed.rcvd and closed.rcvd.code == _TOO_LARGE:
                        raise InputError(f"the server refused an event: {closed.rcvd.reason}") from None
                    self._resume()
        except AntiphonError as error:
            self._end(error)
        finally:
            self._end(ModelError("the server sent something that cannot be read"))  # unless it has ended
            self._socket.close()

    def _take(self, frame: str | bytes) -> None:
        event = json.loads(frame) if isinstance(frame, str) else frame
        match event:
            case {"type": "resume.ack", "received": count}:
                self._acknowledge(count)
            case {"type": "resume.end", "code": code}:
                self._end(None if code == _DONE else _error_of(code, self._complaint))
            case _:
                if isinstance(event, dict) and event.get("type") == "error":
                    self._complaint = _message_of(event)
                with self._changed:
                    self._inbox.append((event, len(frame) + _OVERHEAD_BYTES))
                    self._received += 1
                    self._changed.notify_all()

    def _resume(self) -> None:
        deadline = time.monotonic() + self._terms["grace_s"]
        while not self._is_over:
            try:
                socket = self._open()
                with self._sending:
                    self._socket = socket
                    self._acknowledge(self._terms["received"])
                    for frame in self._unacknowledged:
                        socket.send(frame)
                return
            except (OSError, WebSocketException) as error:
                if time.monotonic() > deadline:
                    raise ModelError(f"the link to the server dropped, and did not come back: {error}") from None
                time.sleep(_RETRY_S)

    def _acknowledge(self, count: int) -> None:
        with self._changed:
            while self._acknowledged < count:
                self._unacknowledged_bytes -= len(self._unacknowledged.popleft()) + _OVERHEAD_BYTES
                self._acknowledged += 1
            self._changed.notify_all()

    def _end(self, error: AntiphonError | None) -> None:
        with self._changed:
            if not self._is_over:
                self._is_over, self._error = True, error
            self._changed.notify_all()


def _message_of(event: dict[str, Any]) -> str:
    """The protocols keep it in three places."""
    error = event.get("error", event)
    return str(error.get("message") if isinstance(error, dict) else error)


def _error_of(close_code: int | None, message: str) -> AntiphonError:
    return (BusyError if close_code == _BUSY else InputError if close_code == _REFUSED else ModelError)(message)
