"""Gives each request its id, tells the client, and logs how the request was answered."""

import logging

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.core.request_id import HEADER, identified, request_id
from antiphon.server.routes import HEALTH, route_of

log = logging.getLogger(__name__)

_ANSWERS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
_SWITCHING = 101


class RequestIds:
    def __init__(self, app: ASGIApp, is_behind_ray: bool) -> None:
        self._app, self._is_behind_ray = app, is_behind_ray

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)

        async def send_with_id(message: Message) -> None:
            if message["type"] in _ANSWERS:
                if not (self._is_behind_ray and scope["type"] == "http"):  # its proxy adds the same header
                    told = HEADER.lower().encode(), request_id.get().encode()
                    message = {**message, "headers": [*message.get("headers", ()), told]}
                _log_answer(connection, message.get("status", _SWITCHING))
            await send(message)

        with identified("sess" if scope["type"] == "websocket" else "req", connection.headers.get(HEADER, "")):
            await self._app(scope, receive, send_with_id)


def _log_answer(connection: HTTPConnection, status: int) -> None:
    """The route, and not the URL, which may hold a key."""
    route = route_of(connection)
    level = logging.DEBUG if status < 400 or route is HEALTH else logging.INFO if status < 500 else logging.WARNING
    log.log(level, {"event": "answered", "route": route and route.path, "status": status})
