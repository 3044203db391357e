"""The file of `--agent`: how calls are answered when there is no client to say so."""

import json
import os
import tomllib
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal, Self

import httpx
from pydantic import AfterValidator, BaseModel, Field, JsonValue, ValidationError, field_validator, model_validator

from antiphon.core.errors import InputError
from antiphon.core.inputs import MAX_PROMPT_CHARS
from antiphon.server.errors import from_validation
from antiphon.server.protocols.openai.realtime.settings import SemanticVad, ServerVad, Settings, Tool
from antiphon.text.files import decode_text

END_CALL = Tool(
    name="end_call",
    description="Hangs up. Use it once the caller has said goodbye or needs nothing more, and say goodbye first.",
)
_MAX_BYTES = 1 << 20

Spoken = Annotated[str, Field(max_length=MAX_PROMPT_CHARS)]


def _with_variables(value: str) -> str:
    """So that a key need not stand in the file."""
    try:
        return Template(value).substitute(os.environ)
    except KeyError as error:
        raise ValueError(f"the variable {error.args[0]} is not set; write $$ for a dollar sign") from None
    except ValueError:
        raise ValueError("write ${NAME} for a variable, and $$ for a dollar sign") from None


class HttpTool(BaseModel, extra="forbid"):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: dict[str, JsonValue] | None = None
    url: Annotated[str, AfterValidator(_with_variables)] = Field(repr=False)
    headers: dict[str, Annotated[str, AfterValidator(_with_variables)]] = Field(default={}, repr=False)
    timeout_s: float = Field(default=10, gt=0, le=300)

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65_535:
            raise ValueError("it must be an address that starts with http:// or https://")
        return url

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(text.isascii() and text.isprintable() for pair in headers.items() for text in pair):
            raise ValueError("a header may hold only printable ASCII")
        return headers

    @field_validator("parameters", mode="before")
    @classmethod
    def _read_json(cls, parameters: Any) -> Any:
        """A schema is usually at hand as JSON."""
        return json.loads(parameters) if isinstance(parameters, str) else parameters


class _BySilence(ServerVad, extra="forbid"): ...


class _ByMeaning(SemanticVad, extra="forbid"):
    type: Literal["semantic_vad"] = "semantic_vad"


class Agent(BaseModel, extra="forbid"):
    model: str | None = None
    instructions: Spoken | None = None
    greeting: Spoken = ""
    apology: Spoken = "Sorry, something went wrong on my side. Please try again."
    voice: str | None = None
    speed: float = Field(default=1, ge=0.25, le=4)
    transcription_model: str | None = None
    language: str | None = None
    keywords: list[str] = []
    turn_detection: _BySilence | _ByMeaning = Field(default=_ByMeaning(), discriminator="type")
    tools: list[HttpTool] = []
    end_call: bool = True

    @field_validator("turn_detection", mode="before")
    @classmethod
    def _by_meaning_unless_told(cls, table: Any) -> Any:
        return {"type": "semantic_vad"} | table if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [tool.name for tool in self.functions]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"there are two tools named {twice[0]}")
        return self

    @property
    def functions(self) -> list[Tool]:
        """What the chat model is offered."""
        own = [Tool(name=tool.name, description=tool.description, parameters=tool.parameters) for tool in self.tools]
        return own + [END_CALL] * self.end_call

    def applied_to(self, settings: Settings) -> Settings:
        heard = {"model": self.transcription_model, "language": self.language, "keywords": self.keywords or None}
        audio = {
            "input": {"transcription": heard, "turn_detection": self.turn_detection.model_dump()},
            "output": {"voice": self.voice, "speed": self.speed},
        }
        return settings.updated(
            {"model": self.model or settings.model, "instructions": self.instructions, "audio": audio}
        )


def read_agent(path: str | os.PathLike[str]) -> Agent:
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"it is larger than the limit of {_MAX_BYTES} bytes")
        agent = Agent.model_validate(tomllib.loads(decode_text(data, "it")))
        agent.applied_to(Settings(type="realtime", tools=agent.functions))
    except OSError as error:
        raise InputError(f"cannot read --agent {path}: {error.strerror}") from None
    except (InputError, tomllib.TOMLDecodeError, ValidationError) as error:
        cause = from_validation(error) if isinstance(error, ValidationError) else error
        known = str(cause).replace("Extra inputs are not permitted", "there is no such setting here")
        raise InputError(f"in --agent {path}, {known}") from None
    return agent
