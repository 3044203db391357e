"""Checks the caller, the number of connections, and each request's size and pace before a route sees it."""

import asyncio

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.core.errors import AntiphonError
from antiphon.server.auth.access import Access
from antiphon.server.errors import RequestError, error_response
from antiphon.server.protocol import Caller, Json, Route
from antiphon.server.routes import route_of
from antiphon.server.service import Service
from antiphon.server.transport.resume import token_of


class Guard:
    def __init__(self, app: ASGIApp, service: Service, access: Access) -> None:
        self._app, self._service, self._access, self._limits = app, service, access, service.limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        connection, service = HTTPConnection(scope), self._service
        route = route_of(connection)
        if route and route.credentials == "none":
            scope["caller"] = Caller(service)
            return await self._app(scope, receive, send)
        try:
            if route and route.credentials == "key or signature" and self._access.takes_signatures:
                receive, granted = await self._check_signature(connection, route, receive), {}
            else:
                granted = self._check_key(connection, route)
            if scope["type"] == "http":
                receive, send = self._bounded_receive(connection, route, receive), self._bounded_send(send)
        except AntiphonError as error:
            return await error_response(error)(scope, receive, send)
        except ClientDisconnect:
            return
        with service.counted(route.path if route else "") as refusal:
            scope["caller"] = Caller(service, connection.query_params, granted, refusal, scope.get("method") != "GET")
            scope["row"] = route
            await self._app(scope, receive, send)

    def _check_key(self, connection: HTTPConnection, route: Route | None) -> Json:
        ways_in = (route.credentials == "key or client secret", route.key_in_query) if route else (False, "")
        # A socket with a resume token gets that token's call or an error, and never a new call.
        return {} if token_of(connection, route) else self._access.check(connection, *ways_in)

    async def _check_signature(self, connection: HTTPConnection, route: Route, receive: Receive) -> Receive:
        """It covers the form too. Returns what gives that to the route again."""
        if connection.scope["type"] != "http":
            self._access.check_signature(connection, b"")
            return receive
        form = await Request(connection.scope, self._bounded_receive(connection, route, receive)).body()
        self._access.check_signature(connection, form)
        unread: list[Message] = [{"type": "http.request", "body": form}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        return again

    def _bounded_receive(self, connection: HTTPConnection, route: Route | None, receive: Receive) -> Receive:
        limit, idle_s = route.body_bytes(self._limits) if route else self._limits.json_bytes, self._limits.idle_s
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
