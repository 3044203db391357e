"""A reply, put together from the chunks of a chat completion."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from antiphon.core.events import CallOrigin, Event, OutputEnded, OutputReason, ToolCall
from antiphon.frontend.endpoint.errors import EndpointError
from antiphon.frontend.endpoint.thoughts import ThoughtFilter

_MAX_CHARS, _MAX_CALLS = 65_536, 128
# Finish reasons, by what they mean here. Any other that is not a failure is a server's word for "stop".
_CUT_SHORT: dict[str, OutputReason] = dict.fromkeys(("length", "model_length", "max_tokens"), "length")
_CUT_SHORT |= dict.fromkeys(("content_filter", "safety", "recitation"), "filtered")
_FAILURES = ("error", "abort", "insufficient_system_resource", "malformed_function_call")


class _Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(BaseModel, extra="allow"):
    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: _Function | None = None


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None


class _Delta(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: list[_CallPiece] | None = None


class _Choice(BaseModel):
    delta: _Delta | None = None
    message: _Delta | None = None  # from a server that does not stream
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


@dataclass
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)


class Answer:
    def __init__(self, may_start_in_thought: bool) -> None:
        self.size = 0  # characters of text and of calls
        self.finish_reason: str | None = None
        self.thoughts = ThoughtFilter(may_start_in_thought)
        self._has_reasoned = False  # in a field or a part of its own
        self._text: list[str] = []  # not taken yet
        self._calls: list[_Call] = []
        self._usage = _Usage()
        # Some servers number no call, or all alike; a new id tells those apart. Without an id it is the latest.
        self._known: dict[tuple[int | None, str], _Call] = {}

    @property
    def reason(self) -> OutputReason:
        return _CUT_SHORT.get((self.finish_reason or "").lower(), "stop")

    def add(self, chunk: Chunk) -> None:
        self._usage = chunk.usage or self._usage
        for choice in (chunk.choices or [])[:1]:
            delta = choice.delta or choice.message or _Delta()
            self.finish_reason = choice.finish_reason or self.finish_reason
            parts = delta.content if isinstance(delta.content, list) else [_Part(text=delta.content)]
            self._has_reasoned |= bool(delta.reasoning_content or delta.reasoning)
            self._has_reasoned |= any(part.type == "thinking" for part in parts)
            text = "".join(part.text or "" for part in parts if part.type == "text") or delta.refusal or ""
            self._text.append(text)
            self.size += len(text) + sum(map(self._add_call, delta.tool_calls or ()))
        if self.size > _MAX_CHARS:
            raise EndpointError(f"the chat endpoint's reply ran past {_MAX_CHARS} characters")

    def new_text(self) -> str:
        text, self._text = "".join(self._text), []
        return self.thoughts.add(text)

    def last_text(self, starts_in_thought: bool) -> str:
        if not self.finish_reason:
            raise EndpointError("the chat endpoint's reply broke off")
        if self.finish_reason.lower() in _FAILURES:
            raise EndpointError(f"the chat endpoint ended its reply with the reason {self.finish_reason!r}")
        return self.thoughts.rest(is_thought=starts_in_thought and self.reason != "stop")

    def ending(self) -> list[Event]:
        """After `last_text`."""
        is_empty = not (self.thoughts.has_spoken or self._calls)
        if is_empty and (self._has_reasoned or self.thoughts.has_thought) and self.reason != "filtered":
            raise EndpointError(
                "the chat model spent its whole reply on thinking; switch that off with --llm-extra-body, "
                "or raise the reply's token limit",
                "all_thought",
            )
        ended = OutputEnded(self.reason, self._usage.prompt_tokens or 0, 0, self._usage.completion_tokens or 0)
        if self.reason != "stop":  # a call may be cut short
            return [ended]
        if not all(call.name for call in self._calls):
            raise EndpointError("the chat endpoint sent a function call without a name")
        # Clients get ids of ours, since some servers repeat theirs from reply to reply.
        reply = secrets.token_hex(10)
        calls = [
            ToolCall(
                f"call_{secrets.token_hex(10)}",
                call.name,
                "".join(call.arguments) or "{}",
                CallOrigin(reply, place, call.id, json.dumps(call.fields)),
            )
            for place, call in enumerate(self._calls)
        ]
        return [*calls, ended]

    def _add_call(self, piece: _CallPiece) -> int:
        function, key = piece.function or _Function(), (piece.index, piece.id or "")
        arguments = function.arguments or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        if is_new := key not in self._known:
            if len(self._calls) == _MAX_CALLS:
                raise EndpointError(f"the chat endpoint's reply has more than {_MAX_CALLS} function calls")
            self._calls.append(_Call(piece.id or ""))
            self._known[key] = self._known[piece.index, ""] = self._calls[-1]
        call = self._known[key]
        call.name = call.name or function.name or ""
        call.arguments.append(arguments)
        call.fields |= {name: value for name, value in (piece.model_extra or {}).items() if value is not None}
        return len(arguments) + is_new
