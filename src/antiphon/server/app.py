"""Puts the routes together."""

import errno
import time
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from antiphon.core.errors import AntiphonError, BusyError
from antiphon.server import page
from antiphon.server.auth.access import Access
from antiphon.server.errors import RequestError, error_response, from_validation
from antiphon.server.file_queue import FileQueue
from antiphon.server.protocols import moshi
from antiphon.server.protocols.openai import live, speech, transcriptions
from antiphon.server.protocols.openai.realtime import route
from antiphon.server.protocols.vllm import duplex, speech_stream, voices
from antiphon.server.service import Service, check_model, client_of
from antiphon.server.transport.guard import Guard

_CLIENT_LEFT = 499


def create_app(service: Service, access: Access, replica: str = "") -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.service, app.state.signer, app.state.held = service, access.signer, {}
    app.state.replica, app.state.files = replica, FileQueue(service)
    app.add_middleware(Guard, service=service, access=access)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Antiphon-Warning", "Retry-After"],
        )
    for routes in (page, transcriptions, speech, speech_stream, voices, route, live, moshi, duplex):
        app.include_router(routes.router)
    for kind in (AntiphonError, ValidationError, HTTPException, ClientDisconnect, OSError):
        app.add_exception_handler(kind, _on_error)
    started = int(time.time())

    @app.get("/health")
    async def health() -> Response:
        try:
            client = service.client()
        except BusyError:
            return JSONResponse({"status": service.status()}, 503)
        with client.lock:
            taken = client.admission.taken
        streams = {role: taken[model.key] for role, model in client.models.items()}
        # It stays 200 when the endpoint is down, since a restart here would not help and the other jobs go on.
        endpoint = {"llm_endpoint": state} if (state := client.endpoint_state) else {}
        return JSONResponse({"status": "ok", "streams": streams, **endpoint})

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(await service.metrics.page(), media_type=CONTENT_TYPE_LATEST)

    def described(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "antiphon"}

    @app.get("/v1/models")
    async def models(request: Request) -> dict[str, Any]:
        return {"object": "list", "data": [described(info.name) for info in client_of(request).models.values()]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str, request: Request) -> dict[str, Any]:
        if not name:
            return await models(request)
        client = client_of(request)
        check_model(name, client, *client.models)
        return described(name)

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
