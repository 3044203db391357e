"""/v1/audio/voices: lists, adds and deletes saved voices, in vLLM-Omni's shape."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.datastructures import UploadFile

from antiphon.runtime.voices import MAX_CLIP_BYTES, NoSuchVoiceError, VoiceExistsError
from antiphon.server.errors import RequestError
from antiphon.server.service import client_of

router = APIRouter()


class Fields(BaseModel):
    name: str
    consent: str = ""
    ref_text: str = ""


@router.get("/v1/audio/voices")
def list_voices(request: Request) -> dict[str, Any]:
    client = client_of(request)
    model = client.model("tts")
    saved = client.voices.all() if model.clip_rate else []
    return {
        "voices": [*model.voices, *(voice.name for voice in saved)],
        "uploaded_voices": list(map(asdict, saved)),
        "can_clone": bool(model.clip_rate),
    }


@router.post("/v1/audio/voices")
async def add_voice(request: Request) -> dict[str, Any]:
    client = client_of(request)
    if not (model := client.model("tts")).clip_rate:
        raise RequestError(f"{model.name} cannot clone a voice; serve --tts voxcpm2")
    async with request.form(max_files=1, max_fields=100) as form:
        fields = Fields.model_validate(dict(form))
        if not isinstance(upload := form.get("audio_sample"), UploadFile):
            cause = "send the recording as the multipart field 'audio_sample'"
            raise RequestError(cause, "missing_required_parameter", "audio_sample")
        clip = await upload.read(MAX_CLIP_BYTES + 1)
    try:
        voice = await run_in_threadpool(client.voices.add, fields.name, clip, fields.ref_text, fields.consent)
    except VoiceExistsError as error:
        raise RequestError(str(error), "voice_exists", "name", 409) from None
    return {"success": True, "voice": asdict(voice)}


@router.delete("/v1/audio/voices/{name:path}")
def delete_voice(name: str, request: Request) -> dict[str, Any]:
    try:
        client_of(request).voices.delete(name)
    except NoSuchVoiceError as error:
        raise RequestError(str(error), "voice_not_found", "name", 404) from None
    return {"success": True}
