"""A session's settings on the wire, and what they mean to the engine.

A setting that is not supported is refused if it would change the result, and ignored otherwise.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field

from antiphon.agent.cascade import DEFAULT_INSTRUCTIONS, CascadeOptions, ReplyOptions
from antiphon.core.inputs import SpeakOptions, TranscribeOptions
from antiphon.runtime.client import Client
from antiphon.server.service import with_wire_voice

SAMPLE_RATE = 24_000
_EAGERNESS_MS = {"high": 300, "medium": 500, "auto": 500, "low": 1000}
_DELAY_MS = {"minimal": 400, "low": 600, "medium": 800, "high": 1500, "xhigh": 3000}


def _refuse(value: Any) -> Any:
    if value:
        raise ValueError("this server does not support it yet")
    return value


Unsupported = Annotated[Any, AfterValidator(_refuse)]
Modalities = Annotated[list[Literal["audio", "text"]], Field(min_length=1, max_length=2)]
MaxTokens = Annotated[int, Field(ge=1, le=4096)] | Literal["inf"]
Voice = str | dict[str, str]


class Format(BaseModel):
    type: Literal["audio/pcm"] = "audio/pcm"
    rate: Literal[24_000] = 24_000


class Transcription(BaseModel):
    model: str | None = None
    language: str | None = None
    prompt: str | None = None
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None


class _Vad(BaseModel):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_Vad):
    type: Literal["server_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    prefix_padding_ms: int = Field(default=300, ge=0, le=10_000)
    silence_duration_ms: int = Field(default=500, ge=0, le=10_000)
    idle_timeout_ms: Unsupported = None

    @property
    def silence_ms(self) -> int:
        return self.silence_duration_ms


class SemanticVad(_Vad):
    type: Literal["semantic_vad"]
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"

    @property
    def silence_ms(self) -> int:
        return _EAGERNESS_MS[self.eagerness]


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


class ResponseParams(BaseModel):
    """What one response.create may override."""

    instructions: str | None = None
    output_modalities: Modalities | None = None
    max_output_tokens: MaxTokens | None = None
    audio: dict[str, Any] | None = None
    metadata: dict[str, str] | None = None
    conversation: Literal["auto"] | None = None
    input: None = None
    tools: Unsupported = None
    prompt: Unsupported = None


class Settings(BaseModel):
    type: Literal["realtime", "transcription"]
    model: str | None = None
    instructions: str = DEFAULT_INSTRUCTIONS
    output_modalities: Modalities = ["audio"]
    max_output_tokens: MaxTokens = "inf"
    audio: Audio = Audio()
    tools: Unsupported = []
    prompt: Unsupported = None

    def updated(self, update: dict[str, Any]) -> Self:
        return self.model_validate(_merged(self.model_dump(), update))

    def describe(self) -> dict[str, Any]:
        if self.type == "transcription":
            return {
                "object": "realtime.transcription_session",
                **self.model_dump(include={"type": True, "audio": {"input"}}),
            }
        return {"object": "realtime.session", **self.model_dump()}

    def ears(self) -> TranscribeOptions:
        heard, vad = self.audio.input.transcription or Transcription(), self.audio.input.turn_detection
        return TranscribeOptions(
            language=heard.language,
            prompt=heard.prompt or "",
            delay_ms=_DELAY_MS[heard.delay] if heard.delay else None,
            turn_silence_ms=vad.silence_ms if vad else None,
            vad_threshold=vad.threshold if isinstance(vad, ServerVad) else TranscribeOptions.vad_threshold,
        )

    def reply(self, client: Client) -> ReplyOptions:
        voice = with_wire_voice(SpeakOptions(speed=self.audio.output.speed), client, self.audio.output.voice)
        return ReplyOptions(
            self.instructions,
            voice=voice if "audio" in self.output_modalities else None,
            max_tokens=1024 if self.max_output_tokens == "inf" else self.max_output_tokens,
        )

    def cascade(self, client: Client) -> CascadeOptions:
        vad = self.audio.input.turn_detection
        return CascadeOptions(
            self.ears(),
            self.reply(client),
            answers=("silence",) if vad and vad.create_response else (),
            interruptible=bool(vad and vad.interrupt_response),
        )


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
