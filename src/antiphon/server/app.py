"""Puts the routes together."""

import errno
from functools import partial

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from antiphon.core.errors import AntiphonError, BusyError
from antiphon.core.request_id import HEADER
from antiphon.server.auth.access import Access
from antiphon.server.errors import RequestError, error_response, from_validation
from antiphon.server.file_queue import FileQueue
from antiphon.server.lines import webrtc
from antiphon.server.network import Network
from antiphon.server.routes import ROUTES, methods_of
from antiphon.server.service import Service
from antiphon.server.transport import websocket
from antiphon.server.transport.guard import Guard
from antiphon.server.transport.ids import RequestIds
from antiphon.server.transport.resume import HeldCalls

_CLIENT_LEFT = 499


class _Cors:
    """A page with a client secret may be anywhere, and its WebRTC offer is a request. The guard still checks that."""

    def __init__(self, app: ASGIApp, origins: list[str]) -> None:
        shown = ["Antiphon-Warning", "Location", "Retry-After", HEADER]
        cors = partial(CORSMiddleware, app, allow_methods=["*"], allow_headers=["*"], expose_headers=shown)
        self._listed, self._any = cors(allow_origins=origins) if origins else app, cors(allow_origins=["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_offer = scope.get("path") == webrtc.PATH and scope.get("method") in ("POST", "OPTIONS")
        await (self._any if is_offer else self._listed)(scope, receive, send)


def create_app(service: Service, access: Access, replica: str = "", network: Network | None = None) -> FastAPI:
    """Without a `network` there is no WebRTC."""
    app = FastAPI(openapi_url=None)
    app.state.signer, app.state.held, app.state.files = access.signer, HeldCalls(replica), FileQueue(service)
    app.state.access, app.state.network = access, network
    app.add_middleware(Guard, service=service, access=access)
    app.add_middleware(_Cors, origins=access.origins)
    app.add_middleware(RequestIds, is_behind_ray=bool(replica))
    for route in ROUTES:
        if route.method != "WebSocket":
            app.add_api_route(route.path, route.serve, methods=methods_of(route))
        elif not route.when:
            app.add_api_websocket_route(route.path, websocket.serve)
    for kind in (AntiphonError, ValidationError, HTTPException, ClientDisconnect, OSError):
        app.add_exception_handler(kind, _on_error)
    return app


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        error = from_validation(error)
    elif isinstance(error, HTTPException):
        error = RequestError(
            f"{request.method} {request.url.path}: {error.detail}", "invalid_request", status=error.status_code
        )
    elif isinstance(error, OSError) and not isinstance(error, TimeoutError):  # that is a client which does not read
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise error
        error = BusyError(f"the server has no room on its disk for this upload: {error.strerror}")
    return error_response(error) if isinstance(error, AntiphonError) else Response(status_code=_CLIENT_LEFT)
