"""Checks the key and the size of each request before a route sees it."""

import hmac

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antiphon.runtime.voices import MAX_CLIP_BYTES
from antiphon.server.errors import RequestError, error_response
from antiphon.server.tokens import Signer

MAX_UPLOAD_BYTES = 1 << 30  # uploads are spooled to disk
MAX_JSON_BYTES = 1 << 20
_LIMITS_BYTES = {
    "/v1/audio/transcriptions": MAX_UPLOAD_BYTES,
    "/v1/audio/translations": MAX_UPLOAD_BYTES,
    "/v1/audio/speech": 16 << 20,  # ref_audio is inline
    "/v1/audio/voices": MAX_CLIP_BYTES + MAX_JSON_BYTES,
}
_BROWSER_KEY = "openai-insecure-api-key."  # a subprotocol, since a page cannot set a socket's headers


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None, signer: Signer) -> None:
        self._app, self._api_key, self._signer = app, api_key, signer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_public(scope):
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        if reason := self._refusal(connection):
            return await error_response(RequestError(reason, "invalid_api_key", status=401))(scope, receive, send)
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

    def _refusal(self, connection: HTTPConnection) -> str | None:
        """A client secret opens one route, and leaves its settings in the scope for it."""
        offered, scope = _offered_keys(connection), connection.scope
        if scope["type"] == "websocket" and scope["path"] == "/v1/realtime":
            for grant in filter(None, map(self._signer.read, offered)):
                scope["granted_session"] = grant.session
                return "the client secret has expired; ask for a new one" if grant.has_expired else None
        if self._api_key is None or any(hmac.compare_digest(key.encode(), self._api_key.encode()) for key in offered):
            return None
        return "the API key is missing or wrong"


def _is_public(scope: Scope) -> bool:
    """The page has to load before it can ask for the key."""
    path = scope["path"]
    return path == "/health" or (
        scope.get("method") in ("GET", "HEAD") and (path == "/" or path.startswith("/static/"))
    )


def _offered_keys(connection: HTTPConnection) -> list[str]:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    offered = [token.strip()] if scheme.lower() == "bearer" else []
    if connection.scope["path"] == "/api/chat":  # Moshi's clients send nothing but a query
        offered += connection.query_params.getlist("worker_auth_id")
    protocols = connection.scope.get("subprotocols", ())
    return offered + [name.removeprefix(_BROWSER_KEY) for name in protocols if name.startswith(_BROWSER_KEY)]
