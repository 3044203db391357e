"""POST /v1/realtime/client_secrets"""

import time
from typing import Literal

from fastapi import Request
from pydantic import BaseModel, Field

from antiphon.server.auth.tokens import Grant
from antiphon.server.names import check_model
from antiphon.server.protocol import Json, caller_of, new_id
from antiphon.server.protocols.openai.realtime.settings import Settings


class Expiry(BaseModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class SecretRequest(BaseModel):
    expires_after: Expiry | None = None
    session: Json | None = None


async def create(request: Request) -> Json:
    caller = caller_of(request)
    asked = SecretRequest.model_validate(await caller.limits.aparse(await request.body() or b"{}"))
    sessions = caller.sessions()
    settings = Settings.default(sessions).updated(asked.session or {})
    named = check_model(settings.model, sessions)
    if named.role == "duplex" if named else sessions.client.has("duplex") and not sessions.client.has("asr"):
        settings.type = "realtime"  # for WebRTC, where the rest is checked
    else:
        await settings.checked(sessions)
    grant = Grant(int(time.time()) + (asked.expires_after or Expiry()).seconds, asked.session or {})
    session = {"id": new_id("sess"), **settings.describe()}
    return {"value": request.app.state.signer.sign(grant), "expires_at": grant.expires_at, "session": session}
