"""WebSocket /v1/audio/speech/stream: vLLM-Omni's protocol for text that arrives piece by piece."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from functools import partial
from typing import Literal, get_args

from pydantic import BaseModel, Field, field_validator

from antiphon.core.errors import AntiphonError, InputError
from antiphon.core.inputs import Flush, SpeakOptions, check_text
from antiphon.frontend.session import TimeSlice
from antiphon.frontend.speech import SpeechSession
from antiphon.server.errors import RequestError, describe
from antiphon.server.protocol import (
    Caller,
    Json,
    Message,
    unknown_event,
)
from antiphon.server.protocols.openai.speech import AudioFormat, SampleRate, Speaker, Utterance
from antiphon.sessions import Sessions
from antiphon.sessions.speakers import with_language
from antiphon.text.clauses import clause_length, sentence_length

CONFIG_WAIT_S, IDLE_S = 10, 30
_MAX_TEXT_CHARS = 128 << 10  # in one event; twice that may wait to be said
_MAX_WAITING = 1 << 16
_MAX_WHOLE_CHARS = 4096  # the audio of a longer text is not held back to be sent in one piece


class Config(Speaker):
    response_format: AudioFormat = "wav"
    stream_audio: bool = False
    split_granularity: Literal["none", "sentence", "clause"] | None = None

    @field_validator("sample_rate", mode="before")
    @classmethod
    def _offered(cls, rate: object) -> object:
        """Any other is passed over, since each `audio.start` tells the true one."""
        return rate if rate in get_args(SampleRate) else None


class _Text(BaseModel):
    text: str = Field(max_length=_MAX_TEXT_CHARS)


class SpeechStreamHandler:
    def __init__(self, caller: Caller) -> None:
        self._service = caller.service
        self._sessions = caller.sessions()  # a server that is not ready says so at once
        self._config, self._options = Config(), SpeakOptions()
        self._speaking_as = self._options  # with the language of the latest sentence that had a clear one
        self._session: SpeechSession | None = None
        self._text = ""  # not cut yet
        # Texts to say, messages that must follow their audio, and None to close.
        self._waiting: deque[str | Json | None] = deque()
        self._waiting_chars = 0
        self._sentences = 0  # cut since the last input.done
        self._speaking = False
        self._heard = asyncio.Event()

    async def handle(self, event: Json) -> list[Json]:
        kind = event.get("type")
        self._heard.set()
        if kind == "session.config":
            await self._configure(Config.model_validate(event))
        elif kind == "session.close":
            self._waiting.append(None)
        elif self._session is None:
            raise RequestError("send session.config first", "invalid_state", "type")
        elif kind == "input.cancel":
            self._cancel(self._session)
        elif len(self._waiting) >= _MAX_WAITING:
            raise InputError(f"{_MAX_WAITING} sentences are waiting to be said; send more once they have been")
        elif kind == "input.text":
            await self._add(_Text.model_validate(event).text)
        elif kind == "input.done":
            self._cut(len(self._text))
            self._waiting.append({"type": "session.done", "total_sentences": self._sentences})
            self._sentences = 0
        else:
            raise unknown_event(kind)
        self._heard.set()
        return []

    async def output(self) -> AsyncIterator[Message]:
        index = 0
        while (entry := await self._next_entry()) is not None:
            if isinstance(entry, str):
                async for message in self._say(entry, index):
                    yield message
                index += 1
            else:
                index = 0
                yield entry

    def close(self) -> None:
        if self._session:
            self._session.cancel()

    async def _configure(self, config: Config) -> None:
        sessions = await self._service.running_sessions()
        options = await config.options(sessions)
        if self._text or self._waiting or self._speaking:
            raise RequestError("the settings can change only after session.done", "invalid_state", "type")
        self._speak_as(sessions, options, config.rate_hz)
        self._sessions, self._config, self._options = sessions, config, options

    def _speak_as(self, sessions: Sessions, options: SpeakOptions, rate_hz: int) -> SpeechSession:
        if self._session is None or (options, rate_hz) != (self._speaking_as, self._session.sample_rate):
            speak = partial(sessions.speak, options, rate_hz)
            self._session, self._speaking_as = self._session.replace_with(speak) if self._session else speak(), options
        return self._session

    async def _add(self, text: str) -> None:
        check_text("the text", text)
        if self._waiting_chars + len(self._text) + len(text) > 2 * _MAX_TEXT_CHARS:
            raise InputError(
                f"more than {2 * _MAX_TEXT_CHARS} characters would be waiting; send them once it has spoken"
            )
        self._text, time_slice = self._text + text, TimeSlice()
        while length := self._unit_length():
            self._cut(length)
            await time_slice.share()

    def _unit_length(self) -> int:
        if self._config.split_granularity == "clause":
            return clause_length(self._text, first=True)
        return sentence_length(self._text) if self._config.split_granularity == "sentence" else 0

    def _cut(self, length: int) -> None:
        unit, self._text = self._text[:length].strip(), self._text[length:]
        if unit:
            self._waiting.append(unit)
            self._waiting_chars += len(unit)
            self._sentences += 1

    def _cancel(self, session: SpeechSession) -> None:
        self._text, self._waiting_chars, self._sentences = "", 0, 0
        self._waiting = deque([{"type": "input.cancelled"}])
        if self._speaking:
            session.restart()

    async def _next_entry(self) -> str | Json | None:
        while not self._waiting:
            self._heard.clear()
            limit_s = IDLE_S if self._session else CONFIG_WAIT_S
            try:
                await asyncio.wait_for(self._heard.wait(), limit_s)
            except TimeoutError:
                raise InputError(f"no {'event' if self._session else 'session.config'} came for {limit_s} s") from None
        return self._waiting.popleft()

    async def _say(self, text: str, index: int) -> AsyncIterator[Message]:
        options, coding = with_language(self._options, self._sessions, text), self._config.response_format
        session = self._speak_as(
            self._sessions, options if options.language else self._speaking_as, self._config.rate_hz
        )
        self._waiting_chars -= len(text)
        session.drop_events(lambda _: True)  # a cancel that came just as the last sentence ended
        self._speaking, utterance, size = True, Utterance(session), 0
        for item in (*session.intake.items(text), Flush()):
            session.send(item)
        place = {"sentence_index": index}
        yield {
            "type": "audio.start",
            **place,
            "sentence_text": text,
            "format": coding,
            "sample_rate": session.sample_rate,
        }
        if coding.startswith("pcm") or self._config.stream_audio or len(text) > _MAX_WHOLE_CHARS:
            async for data in utterance.streamed(coding):
                size += len(data)
                yield data
        elif (data := await utterance.whole(coding)) and utterance.ended:
            size = len(data)
            yield data
        self._speaking = False
        warning = {"warning": "; ".join(utterance.warnings)} if utterance.warnings else {}
        yield {"type": "audio.done", **place, "total_bytes": size, "error": False, **warning}


def format_error(error: AntiphonError, _: str | None) -> Json:
    described = describe(error)
    return {"type": "error", "message": described["message"], "code": described["code"]}


async def start(caller: Caller) -> SpeechStreamHandler:
    return SpeechStreamHandler(caller)
