"""The limits that `--limit NAME=VALUE` sets."""

import asyncio
import math
from collections.abc import Iterable
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator
from pydantic_core import from_json

from antiphon.agent.history import MAX_ENTRIES
from antiphon.audio.resample import MAX_RATE_HZ
from antiphon.core.errors import InputError
from antiphon.server.errors import RequestError, from_validation

_MAX_SETTINGS_CHARS = 1 << 18  # room for the longest instructions, prompt and tools together
_QUICK_JSON_CHARS = 1 << 15  # a longer text may hold too many values to check on the event loop
_PLAIN = frozenset({str, int, bool, type(None)})


class SessionSettings(BaseModel):
    """What a call keeps, and sends back with each update."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (chars := len(self.model_dump_json())) > _MAX_SETTINGS_CHARS:
            raise ValueError(f"the settings take {chars} characters of JSON, and the limit is {_MAX_SETTINGS_CHARS}")
        return self


class Limits(BaseModel, frozen=True, allow_inf_nan=False):
    upload_bytes: int = Field(default=1 << 30, gt=0)  # uploads are spooled to disk
    audio_s: float = Field(default=86_400, gt=0)
    channels: int = Field(default=64, gt=0)
    rate_hz: int = Field(default=MAX_RATE_HZ, gt=0, le=MAX_RATE_HZ)
    text_chars: int = Field(default=4096, gt=0, le=1 << 17)  # the whole text has to fit a stream's input window
    json_bytes: int = Field(default=1 << 20, gt=0)
    message_bytes: int = Field(default=21 << 20, gt=0)  # OpenAI's 15 MiB of audio, in base64
    backlog_bytes: int = Field(default=64 << 20, gt=0)  # of a socket behind Ray, which cannot hold its client back
    json_values: int = Field(default=100_000, gt=0)
    nesting: int = Field(default=64, gt=0, le=200)  # the parser's own bound
    history_items: int = Field(default=MAX_ENTRIES, ge=2)
    connections: int = Field(default=512, gt=0)
    queued_files: int = Field(default=128, gt=0)
    queue_s: float = Field(default=600, gt=0)
    idle_s: float = Field(default=300, gt=0)
    no_media_s: float = Field(default=30, gt=0)
    ping_s: float = Field(default=20, gt=0)
    resume_s: float = Field(default=30, gt=0)
    resume_bytes: int = Field(default=2 << 20, ge=1 << 16)
    hang_s: float = Field(default=60, ge=1)
    drain_s: float = Field(default=25, ge=0)  # Kubernetes kills after 30 s

    @classmethod
    def from_flags(cls, settings: Iterable[str]) -> Self:
        given = {name: value for name, _, value in (setting.partition("=") for setting in settings)}
        if unknown := given.keys() - cls.model_fields.keys():
            raise InputError(f"there is no limit {min(unknown)!r}; --limit takes {', '.join(cls.model_fields)}")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(f"--limit {from_validation(error)}") from None

    async def aparse(self, data: str | bytes) -> dict[str, Any]:
        return self.parse(data) if len(data) <= _QUICK_JSON_CHARS else await asyncio.to_thread(self.parse, data)

    def parse(self, data: str | bytes) -> dict[str, Any]:
        """A JSON object. Its values are counted first, since each takes far more memory than its text."""
        if len(data) > self.json_values:
            marks: Any = ",[{" if isinstance(data, str) else b",[{"
            # In pieces, between which other threads can run.
            pieces = (data[at : at + _QUICK_JSON_CHARS] for at in range(0, len(data), _QUICK_JSON_CHARS))
            if sum(piece.count(mark) for piece in pieces for mark in marks if mark in piece) > self.json_values:
                raise RequestError(f"the JSON has more than the limit of {self.json_values} values", "too_large")
        try:
            parsed = from_json(data, allow_inf_nan=False, cache_strings=False)  # unlike `json`, it bounds the nesting
        except ValueError as error:
            raise RequestError(f"the message is not valid JSON: {error}", "invalid_json") from None
        if not isinstance(parsed, dict):
            raise RequestError("the message must be a JSON object", "invalid_json")
        if _PLAIN.issuperset(map(type, parsed.values())):  # as a packet of audio is
            return parsed
        level: list[Any] = [parsed]
        for _ in range(self.nesting):
            inner = [value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer)]
            if math.inf in inner or -math.inf in inner:  # 1e999, which could not be written back
                raise RequestError("the message is not valid JSON: a number is too large", "invalid_json")
            if not (level := [value for value in inner if isinstance(value, dict | list)]):
                return parsed
        raise RequestError(f"the JSON is nested deeper than the limit of {self.nesting}", "invalid_json")
