"""Puts the routes together."""

import time
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from antiphon.core.errors import AntiphonError, BusyError
from antiphon.server import live, moshi, omni, page, speech, speech_stream, transcriptions, voices
from antiphon.server.errors import RequestError, error_response, from_validation
from antiphon.server.guard import Guard
from antiphon.server.realtime import route
from antiphon.server.service import Service, client_of
from antiphon.server.tokens import Signer

_CLIENT_LEFT = 499


def create_app(service: Service, api_key: str | None = None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.service, app.state.signer = service, Signer(api_key)
    app.add_middleware(Guard, api_key=api_key, signer=app.state.signer)
    for routes in (page, transcriptions, speech, speech_stream, voices, route, live, moshi, omni):
        app.include_router(routes.router)
    for kind in (AntiphonError, ValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _on_error)
    started = int(time.time())

    @app.get("/health")
    async def health() -> Response:
        try:
            client = service.client()
        except BusyError:
            return JSONResponse({"status": "loading"}, 503)
        return JSONResponse(
            {"status": "ok", "streams": {r: client.admission.taken[m.key] for r, m in client.models.items()}}
        )

    @app.get("/v1/models")
    async def models(request: Request) -> dict[str, Any]:
        names = [info.name for info in client_of(request).models.values()]
        return {
            "object": "list",
            "data": [{"id": name, "object": "model", "created": started, "owned_by": "antiphon"} for name in names],
        }

    return app


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        error = from_validation(error)
    elif isinstance(error, HTTPException):
        error = RequestError(
            f"{request.method} {request.url.path}: {error.detail}", "invalid_request", status=error.status_code
        )
    return error_response(error) if isinstance(error, AntiphonError) else Response(status_code=_CLIENT_LEFT)
