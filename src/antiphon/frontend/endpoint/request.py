"""The body of a request for a reply, and what to change in it when the endpoint refuses it."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from antiphon.core.chat import alternating, short_id
from antiphon.core.errors import InputError
from antiphon.core.events import CallOrigin, ToolCall
from antiphon.core.inputs import Chat, ChatOptions, Message, without_oldest
from antiphon.frontend.endpoint.settings import ChatEndpoint

_CHARS_PER_TOKEN = 3  # the endpoint's tokenizer is not known; English has about four
_TOO_LONG = re.compile(r"context.(length|size|window)|max.model.len|too long|too many tokens", re.IGNORECASE)
_NO_SYSTEM_ROLE = re.compile(r"system role not supported|developer instruction is not enabled", re.IGNORECASE)
# Some servers and models refuse these fields. Each has the word that a complaint about it holds.
_DISPENSABLE = {name: name for name in ("stream_options", "temperature", "seed")}
_DISPENSABLE |= {"max_tokens": "max_completion_tokens"}


@dataclass(frozen=True)
class Request:
    endpoint: ChatEndpoint
    chat: Chat
    options: ChatOptions
    refused: frozenset[str] = frozenset()  # fields
    has_system_role: bool = True

    def fitted(self, context_tokens: int) -> Self:
        """Without the oldest turns that do not fit."""
        chat = replace(self.chat, max_tokens=min(self.chat.max_tokens, context_tokens // 4))
        room = (context_tokens - chat.max_tokens) * _CHARS_PER_TOKEN - len(json.dumps(chat.tools.functions))

        def without(count: int) -> Sequence[Message]:
            return (count and without_oldest(chat.messages, count)) or chat.messages

        count = bisect_left(range(len(chat.messages)), True, key=lambda n: sum(m.size for m in without(n)) <= room)
        return replace(self, chat=replace(chat, messages=tuple(without(count))))

    def body(self) -> dict[str, Any]:
        chat, options = self.chat, self.options
        body = {
            "model": self.endpoint.model,
            "messages": list(_on_the_wire(alternating(chat.messages, self.has_system_role))),
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens": chat.max_tokens,
            "temperature": options.temperature,
            "seed": options.seed if options.temperature else None,
            "tools": chat.tools.describe() or None,
            "tool_choice": chat.tools.choice if chat.tools.functions and chat.tools.choice != "auto" else None,
        }
        body = {key: value for key, value in body.items() if key not in self.refused} | dict(self.endpoint.extra_body)
        return {key: value for key, value in body.items() if value is not None}

    def amended(self, status: int, complaint: str) -> Self | None:
        """A request that may pass where this one did not, if the complaint points to one."""
        if self.has_system_role and _NO_SYSTEM_ROLE.search(complaint):  # some servers call this an error of their own
            return replace(self, has_system_role=False)
        if status not in (400, 413, 422):
            return None
        body = self.body()
        sent = json.dumps([body["messages"], body.get("tools")])  # a complaint may only be quoting this
        named = {key for key, word in _DISPENSABLE.items() if word in complaint and word not in sent}
        if refused := ((named | blamed_fields(complaint)) & body.keys()) - self.refused:
            return replace(self, refused=self.refused | refused)
        if status == 413 or _TOO_LONG.search(complaint):
            if fewer := without_oldest(self.chat.messages, len(self.chat.messages) // 2):
                return replace(self, chat=replace(self.chat, messages=tuple(fewer)))
            raise InputError(
                "the instructions, the last message and the reply do not fit the chat endpoint's context; "
                f"shorten them, or give its size as --context. It said: {self.endpoint.quoted(complaint)}"
            )
        return None


class _Error(BaseModel):
    param: str | None = None
    code: str | int | None = None


class _Complaint(_Error):
    error: _Error | str | None = None  # where OpenAI puts it; other servers have its fields at the top


def blamed_fields(complaint: str) -> set[str]:
    """By the error's own `param` and code. Unlike its message, those hold nothing that a caller wrote."""
    try:
        whole = _Complaint.model_validate_json(complaint)
    except ValidationError:
        return set()
    error = whole.error if isinstance(whole.error, _Error) else whole
    field = (error.param or "").partition(".")[0]
    if field == "max_tokens" and error.code != "unsupported_parameter":  # only its value is wrong
        return set()
    return {field} & _DISPENSABLE.keys()


def _on_the_wire(messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
    ids: set[str] = set()
    for first, results in _with_results(messages):
        calls = {}
        for result in sorted(results, key=lambda call: _origin(call).place):
            own = _origin(result).id
            ids.add(sent_as := own if own and own not in ids else short_id(result, len(ids)))
            calls[sent_as] = result
        described = [_call(sent_as, call) for sent_as, call in calls.items()]
        yield {"role": first.role, "content": first.content} | ({"tool_calls": described} if calls else {})
        yield from ({"role": "tool", "content": results[call], "tool_call_id": key} for key, call in calls.items())


def _with_results(messages: Sequence[Message]) -> list[tuple[Message, dict[ToolCall, str]]]:
    """Calls that one reply made go back in one message, since Gemini signs only the first of them."""
    grouped: list[tuple[Message, dict[ToolCall, str]]] = []
    for message in messages:
        if message.role == "tool" and message.call:
            grouped[-1][1][message.call] = message.content
        elif not (grouped and _follows_in_one_reply(message, grouped[-1][0])):
            grouped.append((message, {}))
    return grouped


def _follows_in_one_reply(message: Message, first: Message) -> bool:
    if message.content or not (message.call and message.call.origin and first.call):
        return False
    return message.call.origin.reply == _origin(first.call).reply


def _origin(call: ToolCall) -> CallOrigin:
    return call.origin or CallOrigin()


def _call(sent_as: str, call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return json.loads(_origin(call).fields) | {"id": sent_as, "type": "function", "function": function}
