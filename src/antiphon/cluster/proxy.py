"""Runs in Ray's proxies. It relays sockets' frames, and says in our protocols that there is no replica, or it died."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.cluster import relay
from antiphon.core.errors import AntiphonError, BusyError, InputError, ModelError
from antiphon.server.calls.directory import replica_of
from antiphon.server.errors import error_response
from antiphon.server.limits import Limits
from antiphon.server.protocol import Json, Route
from antiphon.server.routes import HEALTH, route_of
from antiphon.server.transport.exchange import close_code
from antiphon.server.transport.resume import holder_of, token_of
from antiphon.server.transport.websocket import subprotocol

VARIABLES = {
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "antiphon.cluster.middlewares",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "30",  # by default Ray kills a proxy that is slow to start on a busy node
}
_MAX_OPENING_CHARS = 4096
_HANDSHAKE_S = 5
_NO_REPLICA = "no replica is running; try again shortly"
_DIED = "the replica that held this call has ended; connect again"


@dataclass
class _Replicas:
    running: int = 0
    leaving: int = 0


known = _Replicas()  # to this proxy's router


def holder_for(connection: HTTPConnection, route: Route | None) -> str:
    """The replica that holds the call which this request resumes, watches or ends, if it is about one."""
    is_hang_up = route is not None and "{call_id}" in route.path
    call_id = connection.scope["path"].split("/")[-2] if is_hang_up else connection.query_params.get("call_id", "")
    return holder_of(token_of(connection, route)) or replica_of(call_id)


class ProxyErrors:
    def __init__(self, app: ASGIApp, relay_host: str | None = None) -> None:
        """Replicas call back at `relay_host`. Without it, Ray carries the frames."""
        self._app, self._relay_host = app, relay_host
        self._listener: relay.Listener | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (route := route_of(connection := HTTPConnection(scope))) is None:
            return await self._app(scope, receive, send)
        request = _Request(scope, receive, send)
        if not known.running and not (known.leaving and holder_for(connection, route)):
            return await request.fail(BusyError(_NO_REPLICA))
        with contextlib.suppress(TimeoutError):
            async with request.patience, contextlib.AsyncExitStack() as stack:
                if self._relay_host and scope["type"] == "websocket":
                    self._listener = self._listener or relay.Listener(self._relay_host)
                    request.offered = await stack.enter_async_context(self._listener.offer(scope))
                    stack.callback(request.stop_relaying)
                await self._app(scope, request.receive, request.send)
        await request.fail(BusyError(_NO_REPLICA) if request.patience.expired() else ModelError(_DIED))


class _Request:
    offered: asyncio.Future[relay.Relay]

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._is_socket = scope["type"] == "websocket"
        self._is_accepted = self._is_over = False
        self._goodbye = Goodbye(scope, send)
        self._relay: relay.Relay | None = None
        self._relaying: asyncio.Task[None] | None = None
        self.patience = asyncio.timeout(_HANDSHAKE_S if self._is_socket else None)

    async def receive(self) -> Message:
        """The next that is for Ray."""
        while True:
            message = await self._receive()
            self._is_over |= message["type"].endswith(".disconnect")
            self._goodbye.note(message)
            if self._relay is None:
                return message
            if message["type"] != "websocket.receive":
                self._relay.end()
                return message
            with contextlib.suppress(OSError):  # Ray will say what became of the replica
                await self._relay.send(message)

    async def send(self, message: Message) -> None:
        if not self._is_accepted:
            self.patience.reschedule(None)
        self._is_accepted = True
        if message.pop(relay.KEY, False):
            self._relay = self.offered.result()
            if self._is_over:
                self._relay.end()
        elif self._relaying:
            await self._relaying  # the frames that came before the close
        await self._pass_on(message)
        if self._relay and not self._relaying:
            self._relaying = asyncio.ensure_future(self._relay_output(self._relay))

    def stop_relaying(self) -> None:
        if self._relaying:
            self._relaying.cancel()

    async def _relay_output(self, source: relay.Relay) -> None:
        with contextlib.suppress(OSError):
            while message := await source.receive("websocket.send"):
                await self._pass_on(message)
        source.abort()

    async def _pass_on(self, message: Message) -> None:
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
            is_health = scope["path"] == HEALTH.path
            response = JSONResponse({"status": "loading"}, 503) if is_health else error_response(error)
            return await response(scope, self._receive, self._send)
        with contextlib.suppress(OSError, RuntimeError):
            if not self._is_accepted:
                await self._send({"type": "websocket.accept", "subprotocol": subprotocol(scope)})
            await self._goodbye.say(error, self._is_accepted)


class Goodbye:
    """Ends a socket with an error in its own protocol, in the server's place."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._connection, self._send = HTTPConnection(scope), send
        self._opening: Json | None = None

    def note(self, message: Message) -> None:
        """The client's first event may choose a dialect. Those that do are short."""
        if self._opening is None and message["type"] == "websocket.receive":
            self._opening = {}
            with contextlib.suppress(InputError):
                self._opening = Limits().parse((message.get("text") or "")[:_MAX_OPENING_CHARS])

    async def say(self, error: AntiphonError, has_started: bool = True) -> None:
        route, code = route_of(self._connection), close_code(error)
        if route and (frame := route.error_frame(error, self._opening)):
            await self._send({"type": "websocket.send", "bytes" if isinstance(frame, bytes) else "text": frame})
            if has_started and route.can_resume and "resume" in self._connection.query_params:
                await self._send({"type": "websocket.send", "text": json.dumps({"type": "resume.end", "code": code})})
        await self._send({"type": "websocket.close", "code": code})
