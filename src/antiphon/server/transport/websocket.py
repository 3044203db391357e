"""Carries a call over a WebSocket."""

import asyncio
import contextlib

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from starlette.types import Scope

from antiphon.core.errors import AntiphonError
from antiphon.server.protocol import Frame, caller_of
from antiphon.server.routes import route_of
from antiphon.server.transport.exchange import DisconnectedError, Exchange, close_with
from antiphon.server.transport.resume import HeldCalls, token_of

_CLOSE_WAIT_S = 5


class WebSocketTransport:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def receive(self) -> Frame:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise DisconnectedError(message["code"])
        return message.get("text") or message.get("bytes") or b""

    async def send(self, frame: Frame) -> None:
        if not frame:
            return
        try:
            await (self._socket.send_bytes(frame) if isinstance(frame, bytes) else self._socket.send_text(frame))
        except (WebSocketDisconnect, RuntimeError):  # the second if another task found the socket closed first
            raise DisconnectedError from None

    async def close(self, code: int, last: Frame | None = None) -> None:
        with contextlib.suppress(DisconnectedError, WebSocketDisconnect, RuntimeError, TimeoutError):
            async with asyncio.timeout(_CLOSE_WAIT_S):  # it may have stopped reading
                if last is not None:
                    await self.send(last)
                await self._socket.close(code)


async def serve(socket: WebSocket) -> None:
    await socket.accept(subprotocol(socket.scope))
    transport, caller, route = WebSocketTransport(socket), caller_of(socket), route_of(socket)
    assert route is not None
    held: HeldCalls = socket.app.state.held
    resume = caller.query.get("resume") if route.can_resume else None
    try:
        if resume is not None and resume != "new":
            return await held.resume(token_of(socket, route), route.path, transport, resume)
        handler = await route.serve(caller)
    except (AntiphonError, ValidationError) as error:
        return await close_with(error, transport, route)
    if resume is None:
        return await Exchange(transport, handler, route, caller.limits).run()
    async with held.hold(route.path, transport, caller.limits) as resumable:
        await Exchange(resumable, handler, route, caller.limits).run()


def subprotocol(scope: Scope) -> str | None:
    return "realtime" if "realtime" in scope["subprotocols"] else None
