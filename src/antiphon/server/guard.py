"""Checks the key and the size of each request before a route sees it."""

import hmac

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.runtime.voices import MAX_CLIP_BYTES
from antiphon.server.errors import RequestError, error_response

MAX_UPLOAD_BYTES = 1 << 30  # uploads are spooled to disk
MAX_JSON_BYTES = 1 << 20
_LIMITS_BYTES = {
    "/v1/audio/transcriptions": MAX_UPLOAD_BYTES,
    "/v1/audio/speech": 16 << 20,  # ref_audio is inline
    "/v1/audio/voices": MAX_CLIP_BYTES + MAX_JSON_BYTES,
}
_BROWSER_KEY = "openai-insecure-api-key."  # a subprotocol, since a page cannot set a socket's headers


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app, self._api_key = app, api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == "/health":
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        if not self._authorised(connection):
            refusal = RequestError("the API key is missing or wrong", "invalid_api_key", status=401)
            return await error_response(refusal)(scope, receive, send)
        if scope["type"] == "websocket":
            return await self._app(scope, receive, send)

        limit = _LIMITS_BYTES.get(scope["path"], MAX_JSON_BYTES)
        too_large = RequestError(f"the request is larger than the limit of {limit} bytes", "too_large", status=413)
        if int(connection.headers.get("content-length", 0)) > limit:
            return await error_response(too_large)(scope, receive, send)
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        await self._app(scope, counted, send)

    def _authorised(self, connection: HTTPConnection) -> bool:
        if self._api_key is None:
            return True
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        offered = [token.strip()] if scheme.lower() == "bearer" else []
        if connection.scope["path"] == "/api/chat":  # Moshi's clients send nothing but a query
            offered += connection.query_params.getlist("worker_auth_id")
        protocols = connection.scope.get("subprotocols", ())
        offered += [name.removeprefix(_BROWSER_KEY) for name in protocols if name.startswith(_BROWSER_KEY)]
        return any(hmac.compare_digest(key.encode(), self._api_key.encode()) for key in offered)
