"""GET /v1/models"""

import time

from fastapi import Request

from antiphon.server.names import check_model
from antiphon.server.protocol import Json, caller_of

_STARTED = int(time.time())


async def list_models(request: Request) -> Json:
    loaded = caller_of(request).sessions().client.models.values()
    return {"object": "list", "data": [_described(model.name) for model in loaded]}


async def describe_model(name: str, request: Request) -> Json:
    if not name:
        return await list_models(request)
    check_model(name, caller_of(request).sessions())
    return _described(name)


def _described(name: str) -> Json:
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "antiphon"}
