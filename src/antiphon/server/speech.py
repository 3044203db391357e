"""POST /v1/audio/speech"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from antiphon.audio.encode import FORMATS, StreamEncoder, encode
from antiphon.core.events import Audio, Samples
from antiphon.core.inputs import SpeakOptions
from antiphon.runtime.media import SpeechSession, TextInput
from antiphon.server.errors import RequestError
from antiphon.server.responses import Streamed, server_sent, unless_disconnected
from antiphon.server.service import check_model, client_of, voice_name
from antiphon.server.sockets import to_base64

router = APIRouter()

SAMPLE_RATE = 24_000  # whatever the voice's own: `pcm` has no header, and clients assume this
MAX_INPUT_CHARS = 4096


class Body(BaseModel):
    model: str | None = None
    input: str = Field(max_length=MAX_INPUT_CHARS)
    voice: str | dict[str, str] | None = None
    speed: float = Field(1, ge=0.25, le=4)
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    stream_format: Literal["audio", "sse"] | None = None
    ref_audio: Any = None
    ref_text: Any = None


@router.post("/v1/audio/speech")
async def speak(request: Request) -> Response:
    client = client_of(request)
    body, model = Body.model_validate_json(await request.body()), client.model("tts")
    check_model(body.model, client, "tts")
    if not body.input.strip():
        raise RequestError("there is no text to speak", param="input")
    if body.ref_audio is not None or body.ref_text is not None:
        raise RequestError(f"{model.name} cannot clone a voice; leave out ref_audio and ref_text", param="ref_audio")
    async with AsyncExitStack() as resources:
        session = SpeechSession(client, SpeakOptions(True, voice_name(body.voice, model), body.speed), SAMPLE_RATE)
        resources.callback(session.cancel)
        session.finish(TextInput().items(body.input))
        media_type = FORMATS[body.response_format].media_type
        # These two state their length in the header, so they are streamed only on request.
        if body.stream_format is None and body.response_format in ("wav", "flac"):
            chunks = await unless_disconnected(request, _all(_samples(session)))
            return Response(
                await run_in_threadpool(encode, chunks, body.response_format, SAMPLE_RATE), media_type=media_type
            )
        stream = _encoded(_samples(session), body.response_format)
        if body.stream_format == "sse":
            stream, media_type = server_sent(_deltas(stream)), "text/event-stream"
        return Streamed(stream, media_type, resources.pop_all().aclose)


async def _samples(session: SpeechSession) -> AsyncIterator[Samples]:
    while (event := await session.next_event()) is not None:
        if isinstance(event, Audio):
            yield event.samples


async def _all(chunks: AsyncIterator[Samples]) -> list[Samples]:
    return [chunk async for chunk in chunks]


async def _encoded(chunks: AsyncIterator[Samples], format_name: str) -> AsyncIterator[bytes]:
    encoder = StreamEncoder(format_name, SAMPLE_RATE)
    async for chunk in chunks:
        if data := await run_in_threadpool(encoder.encode, chunk):
            yield data
    if data := encoder.encode(final=True):
        yield data


async def _deltas(stream: AsyncIterator[bytes]) -> AsyncIterator[dict[str, Any]]:
    async for data in stream:
        yield {"type": "speech.audio.delta", "audio": to_base64(data)}
    # Clients require the field. Piper has no tokens to count.
    yield {"type": "speech.audio.done", "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}}
