"""What a protocol is made of: a `Route`, and a `Handler` for each call. Neither knows what carries the messages."""

import json
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

import pybase64
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import HTTPConnection

from antiphon.core.errors import AntiphonError, BusyError
from antiphon.frontend.session import new_watcher
from antiphon.server.errors import RequestError, describe
from antiphon.server.limits import Limits
from antiphon.sessions import Sessions

if TYPE_CHECKING:
    from antiphon.server.service import Job, Service

Json = dict[str, Any]
Frame = str | bytes  # a message as it travels; an empty one is not sent
Message = Json | Frame
ErrorFormat = Callable[[AntiphonError, str | None], Message]  # with the id of the event at fault

_ids = random.Random()


@dataclass(frozen=True)
class Caller:
    """Someone who has been let in."""

    service: "Service"
    query: Mapping[str, str] = field(default_factory=dict)
    granted: Json = field(default_factory=dict)  # the settings in their client secret
    refusal: BusyError | None = None  # which they are to be told in their own protocol
    wants_stream: bool = True

    @property
    def limits(self) -> Limits:
        return self.service.limits

    def sessions(self) -> Sessions:
        """Raises `BusyError` unless the server is ready. After a wait, ask `service.running_sessions`."""
        try:
            if self.refusal:
                raise self.refusal
            return self.service.sessions()
        except BusyError as error:
            if self.wants_stream:
                new_watcher.get()().on_refused(error)
            raise


def caller_of(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.scope["caller"]
    return caller


class Handler(Protocol):
    """Translates between one caller's messages and their sessions."""

    async def handle(self, event: Any) -> Sequence[Message]:
        """The direct answers to a JSON object or a binary frame. An `InputError` leaves the call going."""

    def output(self) -> AsyncIterator[Message]:
        """Everything else. The call is over when this ends or raises."""

    def close(self) -> None: ...


def error_event(error: AntiphonError, event_id: str | None) -> Json:
    return {"type": "error", "error": {**describe(error), "event_id": event_id}}


@dataclass(frozen=True)
class Route:
    """A row of the table in `routes.py`."""

    method: Literal["GET", "POST", "DELETE", "WebSocket"]
    path: str
    serve: Callable[..., Awaitable[Any] | Any]  # a FastAPI endpoint, or what makes a `Handler` for a `Caller`
    purpose: str
    jobs: tuple["Job", ...] = ()  # it needs room for the first of these that the server does
    when: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # query values that choose it; none means any
    credentials: Literal["none", "key", "key or client secret", "key or signature"] = "key"
    key_in_query: str = ""  # a parameter that may hold the key, for clients that can send no header
    body_bytes: Callable[[Limits], int] = lambda limits: limits.json_bytes
    format_error: ErrorFormat = error_event
    dialects: Mapping[Callable[[Json], bool], ErrorFormat] = field(default_factory=dict)  # by the first event
    is_binary: bool = False
    can_resume: bool = True
    uses_voices: bool = False  # saved ones

    def error_frame(self, error: AntiphonError, opening: Json | None, event_id: str | None = None) -> Frame:
        """`opening` is the client's first event, if it has sent one."""
        formats = (own for opens, own in self.dialects.items() if opens(opening or {}))
        return as_frame(next(formats, self.format_error)(error, event_id))


def as_frame(message: Message) -> Frame:
    if not isinstance(message, dict):
        return message
    event = {"event_id": new_id("event"), **message}
    try:
        return to_json(event).decode()  # a third of `json`'s time for audio
    except ValueError:  # a lone surrogate, which only an escape can hold
        return json.dumps(event)


def new_id(prefix: str) -> str:
    """Unique, and no secret."""
    return f"{prefix}_{_ids.getrandbits(80):020x}"


def unknown_event(kind: object) -> RequestError:
    return RequestError(f"the event type {kind!r} is not supported", "unknown_event", "type")


def from_base64(audio: str) -> bytes:
    try:
        return pybase64.b64decode(audio, validate=True)
    except ValueError:
        raise RequestError("audio is not valid base64", "invalid_base64", "audio") from None


class _Append(BaseModel):
    audio: str


def appended_audio(event: Json) -> bytes:
    """The model is only there to word an error, since it would take as long as the decoding."""
    return from_base64(audio if isinstance(audio := event.get("audio"), str) else _Append.model_validate(event).audio)


def to_base64(data: bytes) -> str:
    return pybase64.b64encode_as_string(data)
