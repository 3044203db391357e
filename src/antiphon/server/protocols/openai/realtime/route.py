"""Picks the dialect and the session type, from the URL, the client secret and the client's first event."""

import time
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import APIRouter, Request, WebSocket
from pydantic import BaseModel, Field

from antiphon.core.errors import AntiphonError
from antiphon.frontend.client import EngineClient
from antiphon.server.auth.access import asks_for_duplex
from antiphon.server.auth.tokens import Grant
from antiphon.server.limits import limits_of
from antiphon.server.protocols.openai.realtime.handler import Call
from antiphon.server.protocols.openai.realtime.settings import Settings
from antiphon.server.protocols.vllm import duplex, transcription
from antiphon.server.service import client_of
from antiphon.server.transport import sockets
from antiphon.server.transport.sockets import Json

router = APIRouter()


class _Expiry(BaseModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class _SecretRequest(BaseModel):
    expires_after: _Expiry | None = None
    session: Json | None = None


def _defaults(client: EngineClient, intent: str | None = None, model: str | None = None) -> Settings:
    transcribes = intent == "transcription" or not {"llm", "tts"} <= client.models.keys()
    return Settings(type="transcription" if transcribes else "realtime", model=model)


class _EitherDialect:
    """OpenAI's, until the first event shows the client to be one of vLLM's."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket, self._is_first = socket, True
        self._vllm: transcription.Call | None = None

    def start(self) -> "_EitherDialect":
        self._client, query = client_of(self._socket), self._socket.query_params
        settings = _defaults(self._client, query.get("intent"), query.get("model"))
        settings = settings.updated(self._socket.scope.get("granted_session", {}))
        self._openai = Call(self._client, settings, limits_of(self._socket).history_items)
        return self

    async def handle(self, event: Json) -> list[Json]:
        is_first, self._is_first = self._is_first, False
        if is_first and transcription.is_opening(event):
            with self._client.lock:  # so that nobody takes the slot in between
                self._openai.close()
                self._vllm = transcription.Call(self._client)
        return await (self._vllm or self._openai).handle(event)

    async def output(self) -> AsyncIterator[Json]:
        async for message in self._openai.output():
            if message["type"] == "session.created":
                message |= {"id": message["session"]["id"], "created": int(time.time())}
            yield message
        if self._vllm:
            async for message in self._vllm.output():
                yield message

    def close(self) -> None:
        (self._vllm or self._openai).close()

    def complain(self, error: AntiphonError, event_id: str | None) -> Json:
        return (transcription.complaint if self._vllm else sockets.error_event)(error, event_id)


@router.post("/v1/realtime/client_secrets")
async def client_secret(request: Request) -> Json:
    asked = _SecretRequest.model_validate(await limits_of(request).aparse(await request.body() or b"{}"))
    client = client_of(request)
    settings = _defaults(client).updated(asked.session or {})
    settings.check(client)
    grant = Grant(int(time.time()) + (asked.expires_after or _Expiry()).seconds, asked.session or {})
    session = {"id": sockets.new_id("sess"), **settings.describe()}
    return {"value": request.app.state.signer.sign(grant), "expires_at": grant.expires_at, "session": session}


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    if asks_for_duplex(socket):
        return await duplex.duplex(socket)
    call = _EitherDialect(socket)
    await sockets.serve(socket, call.start, call.complain)
