"""Checks the caller, the number of connections, and each request's size and pace before a route sees it."""

import asyncio
import contextlib
from collections.abc import Iterator

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.core.errors import AntiphonError, BusyError
from antiphon.frontend.session import new_watcher
from antiphon.frontend.voices import MAX_CLIP_BYTES
from antiphon.server.auth.access import Access
from antiphon.server.errors import RequestError, error_response
from antiphon.server.metrics import StreamWatcher
from antiphon.server.service import Service
from antiphon.server.transport.resume import is_resuming

_INLINE_CLIP_BYTES = 15 << 20


class Guard:
    def __init__(self, app: ASGIApp, service: Service, access: Access) -> None:
        self._app, self._service, self._access, self._limits = app, service, access, service.limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_public(scope):
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        try:
            if not is_resuming(connection):
                self._access.check(connection)
            if scope["type"] == "http":
                receive, send = self._bounded_receive(connection, receive), self._bounded_send(send)
        except AntiphonError as error:
            return await error_response(error)(scope, receive, send)
        with self._counted(scope):
            await self._app(scope, receive, send)

    @contextlib.contextmanager
    def _counted(self, scope: Scope) -> Iterator[None]:
        service, limit = self._service, self._limits.connections
        if service.connections >= limit:  # the route says so, in its own protocol
            scope["refusal"] = BusyError(f"the server has its limit of {limit} connections; try again shortly")
        before = new_watcher.set(lambda: StreamWatcher(service.metrics, scope["route"].path))
        service.connections += 1
        try:
            yield
        finally:
            service.connections -= 1
            new_watcher.reset(before)

    def _bounded_receive(self, connection: HTTPConnection, receive: Receive) -> Receive:
        limit, idle_s = self._body_limit_bytes(connection.scope["path"]), self._limits.idle_s
        too_large = RequestError(f"the request is larger than the limit of {limit} bytes", "too_large", status=413)
        if int(connection.headers.get("content-length", 0)) > limit:
            raise too_large
        received, has_more = 0, True

        async def bounded() -> Message:
            nonlocal received, has_more
            try:
                async with asyncio.timeout(idle_s if has_more else None):
                    message = await receive()
            except TimeoutError:
                raise RequestError(
                    f"no more of the request came for {idle_s:g} s", "idle_timeout", status=408
                ) from None
            received, has_more = received + len(message.get("body", b"")), message.get("more_body", False)
            if received > limit:
                raise too_large
            return message

        return bounded

    def _bounded_send(self, send: Send) -> Send:
        async def bounded(message: Message) -> None:
            async with asyncio.timeout(self._limits.idle_s):
                await send(message)

        return bounded

    def _body_limit_bytes(self, path: str) -> int:
        if path in ("/v1/audio/transcriptions", "/v1/audio/translations"):
            return self._limits.upload_bytes
        clip_bytes = {"/v1/audio/speech": _INLINE_CLIP_BYTES, "/v1/audio/voices": MAX_CLIP_BYTES}.get(path, 0)
        return self._limits.json_bytes + min(clip_bytes, self._limits.upload_bytes)


def _is_public(scope: Scope) -> bool:
    """The page has to load before it can ask for the key."""
    path = scope["path"]
    return path == "/health" or (
        scope.get("method") in ("GET", "HEAD") and (path == "/" or path.startswith("/static/"))
    )
