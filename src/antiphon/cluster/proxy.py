"""Runs in Ray's proxies, and says in our protocols what Ray would leave unsaid: there is no replica, or it has died."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.core.errors import AntiphonError, BusyError, ModelError
from antiphon.server.errors import error_response
from antiphon.server.protocols import moshi
from antiphon.server.transport import sockets
from antiphon.server.transport.resume import holder_of

VARIABLES = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "antiphon.cluster.middlewares"}
_OUR_PATHS = ("/v1/", "/api/chat", "/health", "/metrics", "/static/")
_HANDSHAKE_S = 5
_NO_REPLICA = "no replica is running; try again shortly"
_DIED = "the replica that held this call has ended; connect again"


@dataclass
class _Replicas:
    running: int = 0
    leaving: int = 0


known = _Replicas()  # to this proxy's router


class ProxyErrors:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != "/" and not scope["path"].startswith(_OUR_PATHS):
            return await self._app(scope, receive, send)
        request = _Request(scope, receive, send)
        if not known.running and not (known.leaving and holder_of(HTTPConnection(scope))):
            return await request.fail(BusyError(_NO_REPLICA))
        with contextlib.suppress(TimeoutError):
            async with request.patience:
                await self._app(scope, request.receive, request.send)
        await request.fail(BusyError(_NO_REPLICA) if request.patience.expired() else ModelError(_DIED))


class _Request:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._is_socket = scope["type"] == "websocket"
        self._is_accepted = self._is_over = False
        self.patience = asyncio.timeout(_HANDSHAKE_S if self._is_socket else None)

    async def receive(self) -> Message:
        message = await self._receive()
        self._is_over |= message["type"].endswith(".disconnect")
        return message

    async def send(self, message: Message) -> None:
        if not self._is_accepted:
            self.patience.reschedule(None)
        self._is_accepted = True
        self._is_over |= message["type"] not in ("websocket.accept", "websocket.send")
        # The client may have gone, and its call must stay on the replica in case it resumes.
        with contextlib.suppress(OSError, RuntimeError):
            await self._send(message)

    async def fail(self, error: AntiphonError) -> None:
        """Unless it has had its answer."""
        scope = self._scope
        if self._is_over:
            return
        if not self._is_socket:
            is_health = scope["path"] == "/health"
            response = JSONResponse({"status": "loading"}, 503) if is_health else error_response(error)
            return await response(scope, self._receive, self._send)
        with contextlib.suppress(OSError, RuntimeError):
            if not self._is_accepted:
                await self._send({"type": "websocket.accept", "subprotocol": sockets.subprotocol(scope)})
            can_resume = self._is_accepted and "resume" in HTTPConnection(scope).query_params
            await close_with(error, scope, self._send, can_resume)


async def close_with(error: AntiphonError, scope: Scope, send: Send, can_resume: bool = False) -> None:
    code = sockets.close_code(error)
    if scope["path"] == "/api/chat":
        await send({"type": "websocket.send", "bytes": moshi.complaint(error, None)})
    else:
        await send({"type": "websocket.send", "text": sockets.as_frame(sockets.error_event(error, None))})
        if can_resume:
            await send({"type": "websocket.send", "text": json.dumps({"type": "resume.end", "code": code})})
    await send({"type": "websocket.close", "code": code})
