"""GET /v1/models"""

import time

from fastapi import Request

from antiphon.core.model import ModelInfo
from antiphon.server.names import check_model
from antiphon.server.protocol import Json, caller_of

_STARTED = int(time.time())


async def list_models(request: Request) -> Json:
    loaded = caller_of(request).sessions().client.models.values()
    return {"object": "list", "data": [_described(model.name, model) for model in loaded]}


async def describe_model(name: str, request: Request) -> Json:
    if not name:
        return await list_models(request)
    return _described(name, check_model(name, caller_of(request).sessions()))


def _described(name: str, model: ModelInfo | None) -> Json:
    """Without a model, the name is one of OpenAI's, which means the default of whichever route it is sent to."""
    described: Json = {"id": name, "object": "model", "created": _STARTED, "owned_by": "antiphon"}
    if model is None:
        return described
    described |= {"role": model.role, "languages": list(model.languages)}
    described |= (
        {"device": "endpoint", "precision": None}
        if model.is_remote
        else {"device": model.device, "precision": model.weights}
    )
    if model.role in ("tts", "duplex"):
        described |= {"voices": list(model.voices), "can_clone": bool(model.clip_rate)}
    return described | ({"translates": model.translates} if model.role == "asr" else {})
