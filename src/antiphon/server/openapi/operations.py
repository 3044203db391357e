"""What each HTTP route takes and gives. A request's fields are those of the model that checks it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, WithJsonSchema

from antiphon.audio.encode import FORMATS
from antiphon.server.lines import webrtc
from antiphon.server.openapi import answers
from antiphon.server.page import subtitles
from antiphon.server.protocols.openai import client_secrets, speech, transcriptions
from antiphon.server.protocols.vllm import voices

JSON, FORM, EVENTS = "application/json", "multipart/form-data", "text/event-stream"

File = Annotated[bytes, WithJsonSchema({"type": "string", "format": "binary"})]
Content = Mapping[str, Any]  # a type for each media type


@dataclass(frozen=True)
class Operation:
    gives: Content
    takes: Content = field(default_factory=dict)
    status: int = 200
    errors: tuple[int, ...] = ()  # besides those that any route may give
    needs_body: bool = True
    query: tuple[str, ...] = ()


class Recording(transcriptions.Fields):
    """A list's name may also end in []."""

    file: File


class VoiceSample(voices.Fields):
    audio_sample: File


class Offer(BaseModel):
    sdp: str
    session: str = "{}"


_TRANSCRIPT = answers.Transcription | answers.VerboseTranscription | answers.DiarizedTranscription
_UPLOAD = Operation({JSON: _TRANSCRIPT, "text/plain": str, EVENTS: Any}, {FORM: Recording}, errors=(404,))
_WEBHOOK = Operation({"text/xml": str}, {"application/x-www-form-urlencoded": dict[str, Any]}, needs_body=False)

OPERATIONS = {
    "POST /v1/audio/transcriptions": _UPLOAD,
    "POST /v1/audio/translations": _UPLOAD,
    "POST /v1/audio/subtitles": Operation(
        {"text/plain": str, "text/vtt": str, JSON: dict[str, Any]}, {JSON: subtitles.Body}
    ),
    "POST /v1/audio/speech": Operation(
        {own.media_type: File for own in FORMATS.values()} | {EVENTS: Any}, {JSON: speech.Body}, errors=(404,)
    ),
    "GET /v1/audio/voices": Operation({JSON: answers.Voices}),
    "POST /v1/audio/voices": Operation({JSON: answers.NewVoice}, {FORM: VoiceSample}, errors=(409,)),
    "DELETE /v1/audio/voices/{name}": Operation({JSON: answers.Success}, errors=(404,)),
    "POST /v1/realtime/client_secrets": Operation(
        {JSON: answers.ClientSecret}, {JSON: client_secrets.SecretRequest}, errors=(404,), needs_body=False
    ),
    f"POST {webrtc.PATH}": Operation(
        {"application/sdp": str}, {"application/sdp": str, FORM: Offer}, 201, (404,), query=("model", "intent")
    ),
    f"GET {webrtc.PATH}": Operation({JSON: answers.Calls}),
    f"POST {webrtc.PATH}/{{call_id}}/hangup": Operation({}, errors=(404,)),
    **{f"POST /v1/phone/{provider}": _WEBHOOK for provider in ("twilio", "telnyx", "plivo")},
    "GET /v1/models": Operation({JSON: answers.Models}),
    "GET /v1/models/{name}": Operation({JSON: answers.Model}, errors=(404,)),
    "GET /health": Operation({JSON: answers.Health}),
    "GET /metrics": Operation({"text/plain": str}),
}
