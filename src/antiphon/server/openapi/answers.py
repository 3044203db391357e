"""The shapes of the JSON that the HTTP routes answer with. Tests hold the real answers to them."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from antiphon.core.model import Role
from antiphon.core.settings import Precision
from antiphon.frontend.voices import SavedVoice


class Cause(TypedDict):
    message: str
    type: Literal["invalid_request_error", "server_error"]
    param: str | None
    code: str


class Error(TypedDict):
    error: Cause


class Usage(TypedDict):
    type: Literal["duration"]
    seconds: float


class Logprob(TypedDict):
    token: str
    bytes: list[int]
    logprob: float


class Transcription(TypedDict):
    text: str
    usage: Usage
    logprobs: NotRequired[list[Logprob]]


class TimedWord(TypedDict):
    word: str
    start: float
    end: float


class TimedSegment(TypedDict):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    speaker: NotRequired[str]


class VerboseTranscription(TypedDict):
    task: Literal["transcribe", "translate"]
    language: str
    duration: float
    text: str
    usage: Usage
    segments: list[TimedSegment]
    words: NotRequired[list[TimedWord]]


class SpeakerSegment(TypedDict):
    type: Literal["transcript.text.segment"]
    id: str
    start: float
    end: float
    text: str
    speaker: str


class DiarizedTranscription(TypedDict):
    task: Literal["transcribe", "translate"]
    duration: float
    text: str
    usage: Usage
    segments: list[SpeakerSegment]


class Voices(TypedDict):
    voices: list[str]
    uploaded_voices: list[SavedVoice]
    can_clone: bool


class Success(TypedDict):
    success: Literal[True]


class NewVoice(Success):
    voice: SavedVoice
    id: str
    object: Literal["audio.voice"]
    name: str
    type: Literal["audio_sample"]
    created_at: int


class ClientSecret(TypedDict):
    value: str
    expires_at: int
    session: dict[str, Any]


Call = TypedDict(
    "Call",
    {
        "id": str,
        "object": Literal["realtime.call"],
        "way_in": str,
        "from": str | None,
        "to": str | None,
        "created_at": int,
    },
)


class Calls(TypedDict):
    object: Literal["list"]
    data: list[Call]


class Model(TypedDict):
    """One of OpenAI's names, which stands for a default, has only the required fields."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    role: NotRequired[Role]
    device: NotRequired[str]
    precision: NotRequired[Precision | None]
    languages: NotRequired[list[str]]
    translates: NotRequired[bool]
    voices: NotRequired[list[str]]
    can_clone: NotRequired[bool]


class Models(TypedDict):
    object: Literal["list"]
    data: list[Model]


class Health(TypedDict):
    status: Literal["ok", "loading", "stalled", "draining"]
    version: str
    streams: NotRequired[dict[str, int]]
    llm_endpoint: NotRequired[str]
