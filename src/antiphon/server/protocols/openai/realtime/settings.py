"""A session's settings on the wire, and what they mean to the engine.

A setting that is not supported is refused if it would change the result, and ignored otherwise.
"""

import json
import re
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from antiphon.agent.cascade import CascadeOptions
from antiphon.agent.history import MAX_ENTRIES
from antiphon.agent.responder import DEFAULT_INSTRUCTIONS, ReplyOptions
from antiphon.audio import g711
from antiphon.audio.format import AudioFormat
from antiphon.core.inputs import ChatOptions, SpeakOptions, Tools, TranscribeOptions, check_prompt
from antiphon.server.errors import RequestError
from antiphon.server.limits import SessionSettings
from antiphon.server.names import check_model, with_voice
from antiphon.server.protocols.openai.realtime import beta
from antiphon.server.protocols.openai.realtime.items import Name, NewItem, NewMessage, Reference
from antiphon.sessions import CASCADE, Sessions

SAMPLE_RATE = 24_000
LAWS = {"audio/pcmu": g711.MU_LAW, "audio/pcma": g711.A_LAW}
_PCM_RATES = SAMPLE_RATE, 16_000, 8000
_MAX_TOOLS, _MAX_TOOLS_CHARS = 2048, 131_072
_READ_ALOUD = re.compile(r"\s*read\b[^.]{0,80}\bverbatim\b", re.IGNORECASE)  # how openai-agents asks for speech
_DELAY_MS = {"minimal": 400, "low": 600, "medium": 800, "high": 1500, "xhigh": 3000}


def _refuse(value: Any) -> Any:
    if value:
        raise ValueError("this server does not support it")
    return value


Unsupported = Annotated[Any, AfterValidator(_refuse)]
Modalities = Annotated[list[Literal["audio", "text"]], Field(min_length=1, max_length=2)]
MaxTokens = Annotated[int, Field(ge=1, le=4096)] | Literal["inf"]
Voice = str | dict[str, str]


class Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        rates = (g711.SAMPLE_RATE,) if self.type in LAWS else _PCM_RATES
        if self.rate not in (None, *rates):
            raise ValueError(f"the rate of {self.type} is {' or '.join(map(str, rates))}")
        self.rate = self.rate or rates[0]
        return self

    @property
    def audio(self) -> AudioFormat:
        assert self.rate is not None
        return AudioFormat(self.rate, LAWS.get(self.type))


class Label(NamedTuple):
    """What a reply carries through the engine, for its response."""

    format: AudioFormat
    metadata: dict[str, str] | None = None


class Tool(BaseModel):
    type: Literal["function"] = "function"
    name: Name
    description: str | None = None
    parameters: dict[str, Any] | None = None

    def function(self) -> dict[str, Any]:
        parameters = self.parameters or {"type": "object", "properties": {}}
        return {"name": self.name, "description": self.description or "", "parameters": parameters}


class NamedChoice(BaseModel):
    type: Literal["function"]
    name: str


class Transcription(BaseModel):
    model: str | None = None
    language: str | None = None
    languages: list[str] | None = None  # one is the language; among several it is detected
    prompt: str | None = None
    keywords: list[str] | None = None
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None

    @model_serializer(mode="wrap")
    def _without_nulls(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Pipecat hangs up on a key here that it does not know."""
        return {key: value for key, value in dump(self).items() if value is not None}


class _Vad(BaseModel):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_Vad):
    type: Literal["server_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    prefix_padding_ms: int = Field(default=300, ge=0, le=10_000)
    silence_duration_ms: int = Field(default=500, ge=0, le=10_000)
    idle_timeout_ms: int | None = Field(default=None, ge=1000, le=3_600_000)


class SemanticVad(_Vad):
    type: Literal["semantic_vad"]
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


class Input(BaseModel):
    format: Format = Format()
    transcription: Transcription | None = Transcription()
    turn_detection: Annotated[ServerVad | SemanticVad, Field(discriminator="type")] | None = ServerVad()


class Output(BaseModel):
    format: Format = Format()
    voice: Voice = "alloy"
    speed: float = Field(default=1, ge=0.25, le=4)


class Audio(BaseModel):
    input: Input = Input()
    output: Output = Output()


class ResponseParams(SessionSettings):
    """What one response.create may override."""

    instructions: str | None = None
    output_modalities: Modalities | None = None
    max_output_tokens: MaxTokens | None = None
    audio: dict[str, Any] | None = None
    metadata: dict[str, str] | None = None
    conversation: Literal["auto", "none"] | None = None
    input: list[Annotated[NewItem | Reference, Field(discriminator="type")]] | None = Field(
        default=None, max_length=MAX_ENTRIES, exclude=True
    )
    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    prompt: Unsupported = None
    say: str | None = Field(default=None, min_length=1)  # exact words, for which OpenAI's protocol has no field

    _rename = model_validator(mode="before")(beta.renamed)

    def overrides(self) -> dict[str, Any]:
        return self.model_dump(exclude={"metadata", "conversation", "say"}, exclude_none=True)

    def script(self) -> str | None:
        """The text that is to be read aloud, if `say` or the instructions ask for that. No chat model is that exact."""
        if self.say:
            return self.say
        texts = [item.text for item in self.input or () if isinstance(item, NewMessage) and item.role == "user"]
        return "\n".join(texts) if texts and _READ_ALOUD.match(self.instructions or "") else None


class Settings(SessionSettings):
    type: Literal["realtime", "transcription"]
    model: str | None = None
    instructions: str = DEFAULT_INSTRUCTIONS
    output_modalities: Modalities = Field(default=["audio"])
    max_output_tokens: MaxTokens = "inf"
    audio: Audio = Audio()
    tools: list[Tool] = Field(default=[], max_length=_MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | NamedChoice = "auto"
    parallel_tool_calls: bool = True
    truncation: Literal["auto"] | dict[str, Any] = "auto"  # the oldest turns always go, so it cannot be "disabled"
    include: list[str] | None = None
    prompt: Unsupported = None

    @property
    def wants_logprobs(self) -> bool:
        return "item.input_audio_transcription.logprobs" in (self.include or ())

    @classmethod
    def default(cls, sessions: Sessions, intent: str | None = None, model: str | None = None) -> Self:
        transcribes = intent == "transcription" or not sessions.client.has("llm", "tts")
        return cls(type="transcription" if transcribes else "realtime", model=model)

    async def checked(self, sessions: Sessions) -> CascadeOptions:
        """What they mean to the engine. A transcription session uses only `asr` of it."""
        check_model(self.model, sessions, *CASCADE)
        if self.audio.input.transcription:
            check_model(self.audio.input.transcription.model, sessions, "asr")
        sessions.client.model_for(self.asr())
        if self.type == "transcription":
            return CascadeOptions(self.asr())
        reply, vad = await self.reply(sessions), self.audio.input.turn_detection
        if reply.voice:
            sessions.client.model_for(reply.voice)
        answers = bool(vad and vad.create_response)
        return CascadeOptions(self.asr(), reply, ("silence",) if answers else (), bool(vad and vad.interrupt_response))

    def updated(self, update: dict[str, Any]) -> Self:
        return self.model_validate(_merged(self.model_dump(), beta.renamed(update)))

    def played_as(self, fixed: Format) -> Self:
        """For a call, whose line decides the format."""
        output = self.audio.output.model_copy(update={"format": fixed})
        return self.model_copy(update={"audio": self.audio.model_copy(update={"output": output})})

    def describe(self) -> dict[str, Any]:
        if self.type == "transcription":
            return {
                "object": "realtime.transcription_session",
                **self.model_dump(include={"type": True, "include": True, "audio": {"input"}}),
            }
        return {"object": "realtime.session", **self.model_dump()}

    def asr(self) -> TranscribeOptions:
        heard, vad = self.audio.input.transcription or Transcription(), self.audio.input.turn_detection
        options = TranscribeOptions(
            language=heard.language or (heard.languages[0] if heard.languages and len(heard.languages) == 1 else None),
            prompt=heard.prompt or "",
            keywords=tuple(heard.keywords or ()),
            model=heard.model or self.model,
            delay_ms=_DELAY_MS[heard.delay] if heard.delay else None,
            updates="due" if self.audio.input.transcription or self.type == "transcription" else "none",
        )
        if isinstance(vad, SemanticVad):
            return replace(options, eagerness="medium" if vad.eagerness == "auto" else vad.eagerness)
        return (
            replace(options, turn_silence_ms=vad.silence_duration_ms, vad_threshold=vad.threshold) if vad else options
        )

    async def reply(self, sessions: Sessions) -> ReplyOptions:
        output = self.audio.output
        voice = await with_voice(SpeakOptions(speed=output.speed, model=self.model), sessions, output.voice)
        return ReplyOptions(
            self.instructions,
            ChatOptions(model=self.model),
            voice=voice if "audio" in self.output_modalities else None,
            max_tokens=1024 if self.max_output_tokens == "inf" else self.max_output_tokens,
            tools=self._tools(),
            parallel_calls=self.parallel_tool_calls,
            sample_rate=self.audio.output.format.rate,
            label=Label(self.audio.output.format.audio),
        )

    def _tools(self) -> Tools:
        functions, choice = tuple(tool.function() for tool in self.tools), self.tool_choice
        check_prompt("tools", json.dumps(functions, ensure_ascii=False), _MAX_TOOLS_CHARS)
        if not functions:  # a client may send its choice first
            return Tools()
        if isinstance(choice, str):
            return Tools(functions, choice)
        if chosen := tuple(function for function in functions if function["name"] == choice.name):
            return Tools(chosen, "required")
        raise RequestError(f"tool_choice names {choice.name!r}, which is not among the tools", param="tool_choice")


def _merged(old: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """Null switches off the two settings that can be off, and puts any other back to its default."""
    merged = dict(old)
    for key, value in update.items():
        before = old.get(key)
        if isinstance(value, dict):
            same_kind = isinstance(before, dict) and value.get("type", before.get("type")) == before.get("type")
            merged[key] = (
                _merged(before, value) if same_kind and before else {k: v for k, v in value.items() if v is not None}
            )
        elif value is not None or key in ("transcription", "turn_detection"):
            merged[key] = value
        else:
            merged.pop(key, None)
    return merged
