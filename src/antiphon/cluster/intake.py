"""A replica reads a socket as fast as its client sends, and bounds the backlog.

Ray cannot hold a sender back. The relay could, but the proxy would then close the socket for want of a pong.
"""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.cluster.proxy import Goodbye
from antiphon.server.errors import RequestError
from antiphon.server.limits import Limits

_OVERHEAD_BYTES = 256  # or empty frames would be free
_TOO_LARGE, _LEFT = 1009, 1000


class Intake:
    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: Limits) -> None:
        self._scope, self._receive, self._send, self._limits = scope, receive, send, limits
        self._queue: asyncio.Queue[Message] = asyncio.Queue()
        self._backlog_bytes = 0
        self._is_cut_off = False

    async def run(self, app: ASGIApp) -> None:
        reading = asyncio.ensure_future(self._read())
        try:
            await app(self._scope, self._take, self._pass_on)
        finally:
            reading.cancel()
            await asyncio.wait([reading])  # so that the relay is free for its next reader

    async def _take(self) -> Message:
        message = await self._queue.get()
        self._backlog_bytes -= _size_bytes(message)
        return message

    async def _pass_on(self, message: Message) -> None:
        if self._is_cut_off:
            raise OSError("the socket is closed")  # as uvicorn does
        await self._send(message)

    async def _read(self) -> None:
        limits, code, goodbye = self._limits, 1006, Goodbye(self._scope, self._send)
        try:
            while (message := await self._receive())["type"] != "websocket.disconnect":
                goodbye.note(message)
                self._backlog_bytes += _size_bytes(message)
                if _size_bytes(message) - _OVERHEAD_BYTES > limits.message_bytes:
                    code, self._is_cut_off = _TOO_LARGE, True
                    reason = f"a message exceeds the limit of {limits.message_bytes} bytes"
                    return await self._send({"type": "websocket.close", "code": code, "reason": reason})
                if self._backlog_bytes > limits.backlog_bytes:
                    code, self._is_cut_off = _LEFT, True
                    cause = f"more than {limits.backlog_bytes} bytes are waiting; send slower, or upload a file"
                    return await goodbye.say(RequestError(cause, "too_large"))
                self._queue.put_nowait(message)
            code = message["code"]
        finally:
            while self._is_cut_off and not self._queue.empty():
                self._queue.get_nowait()
            self._queue.put_nowait({"type": "websocket.disconnect", "code": code})


def _size_bytes(message: Message) -> int:
    return len(message.get("text") or message.get("bytes") or "") + _OVERHEAD_BYTES
