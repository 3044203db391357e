"""/v1/audio/voices: lists, adds and deletes saved voices, in vLLM-Omni's shape and OpenAI's."""

from dataclasses import asdict
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from antiphon.core.inputs import MAX_STYLE_CHARS
from antiphon.frontend.voices import MAX_CLIP_BYTES, NoSuchVoiceError, VoiceExistsError
from antiphon.server.errors import RequestError
from antiphon.server.protocol import caller_of
from antiphon.server.transport.forms import form_with_file
from antiphon.sessions.speakers import cloner


class Fields(BaseModel):
    name: str
    consent: str = ""
    ref_text: str = ""


def list_voices(request: Request) -> dict[str, Any]:
    sessions = caller_of(request).sessions()
    model, own = cloner(sessions), sessions.client.catalogue.of("tts")
    saved = sessions.voices.all() if model.clip_rate else []
    return {
        "voices": [*(name for loaded in own for name in loaded.voices), *(voice.name for voice in saved)],
        "uploaded_voices": list(map(asdict, saved)),
        "can_clone": bool(model.clip_rate),
    }


async def add_voice(request: Request) -> dict[str, Any]:
    sessions = caller_of(request).sessions()
    if not (model := cloner(sessions)).clip_rate:
        raise RequestError(f"{model.name} cannot clone a voice; serve --tts voxcpm2")
    async with form_with_file(request, "audio_sample", dict.fromkeys(Fields.model_fields, MAX_STYLE_CHARS)) as given:
        form, upload = given
        fields = Fields.model_validate(dict(form))
        clip = await upload.read(MAX_CLIP_BYTES + 1)
    try:
        voice = await run_in_threadpool(sessions.voices.add, fields.name, clip, fields.ref_text, fields.consent)
    except VoiceExistsError as error:
        raise RequestError(str(error), "voice_exists", "name", 409) from None
    openais = {"id": voice.name, "object": "audio.voice", "name": voice.name, "type": "audio_sample"}
    return {"success": True, "voice": asdict(voice), **openais, "created_at": voice.created_at}


def delete_voice(name: str, request: Request) -> dict[str, Any]:
    try:
        caller_of(request).sessions().voices.delete(name)
    except NoSuchVoiceError as error:
        raise RequestError(str(error), "voice_not_found", "name", 404) from None
    return {"success": True}
