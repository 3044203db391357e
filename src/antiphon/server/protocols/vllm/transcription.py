"""vLLM's transcription dialect, which shares its URL and its greeting with OpenAI's protocol."""

from collections.abc import AsyncIterator

from pydantic import BaseModel

from antiphon.audio.format import AudioFormat
from antiphon.core.errors import AntiphonError
from antiphon.core.events import Notice, TextDelta, Transcript
from antiphon.core.inputs import TranscribeOptions
from antiphon.server.errors import RequestError, describe
from antiphon.server.names import check_model
from antiphon.server.protocol import Json, appended_audio, unknown_event
from antiphon.sessions import Sessions

SAMPLE_RATE = 16_000


class _Update(BaseModel):
    model: str
    language: str | None = None


class _Commit(BaseModel):
    final: bool = False


def is_opening(event: Json) -> bool:
    """Its clients start with an update whose fields are at the top level."""
    return event.get("type") == "session.update" and "session" not in event and "model" in event


class TranscriptionHandler:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions, self._validated = sessions, False
        self._session = sessions.transcribe(TranscribeOptions(), AudioFormat(SAMPLE_RATE))

    async def handle(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "session.update":
            update = _Update.model_validate(event)
            check_model(update.model, self._sessions, "asr")
            await self._session.apush_items([TranscribeOptions(language=update.language, model=update.model)])
            self._validated = True
        elif kind not in ("input_audio_buffer.append", "input_audio_buffer.commit"):
            raise unknown_event(kind)
        elif not self._validated:
            raise RequestError("send session.update with a loaded model first", "model_not_validated")
        elif kind == "input_audio_buffer.append":
            await self._session.apush(appended_audio(event))
        elif _Commit.model_validate(event).final:  # a plain commit starts vLLM's decoding; ours needs no start
            await self._session.aflush()
        return []

    async def output(self) -> AsyncIterator[Json]:
        while (event := await self._session.next_event()) is not None:
            if isinstance(event, TextDelta):
                yield {"type": "transcription.delta", "delta": event.text}
            elif isinstance(event, Notice):
                yield {"type": "transcription.delta", "delta": "", "warning": event.message}
            elif isinstance(event, Transcript):
                tokens = sum(len(word._trace.tokens) for word in event.words)
                usage = {"prompt_tokens": 0, "completion_tokens": tokens, "total_tokens": tokens}
                yield {"type": "transcription.done", "text": event.text, "usage": usage}

    def close(self) -> None:
        self._session.cancel()


def format_error(error: AntiphonError, _: str | None) -> Json:
    described = describe(error)
    code = "invalid_audio" if described["param"] == "audio" else described["code"]
    return {"type": "error", "error": described["message"], "code": code}
