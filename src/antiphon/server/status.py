"""GET /health and /metrics"""

from importlib.metadata import version

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from antiphon.core.errors import BusyError
from antiphon.server.protocol import caller_of

_VERSION = version("antiphon")


async def health(request: Request) -> Response:
    service = caller_of(request).service
    try:
        client = service.sessions().client
    except BusyError:
        return JSONResponse({"status": service.status(), "version": _VERSION}, 503)
    taken = client.admission.taken
    streams = {
        model.role: sum(taken[own.key] for own in client.catalogue.of(model.role)) for model in client.catalogue.of()
    }
    # It stays 200 when the endpoint is down, since a restart here would not help and the other jobs go on.
    endpoint = {"llm_endpoint": state} if (state := client.endpoint_state) else {}
    return JSONResponse({"status": "ok", "version": _VERSION, "streams": streams, **endpoint})


async def metrics(request: Request) -> Response:
    return Response(await caller_of(request).service.metrics.page(), media_type=CONTENT_TYPE_LATEST)
