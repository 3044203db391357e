"""A conversation's history as the messages of OpenAI's chat API, which programs already store and edit."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from antiphon.agent.history import Entry
from antiphon.core.errors import InputError
from antiphon.core.events import ToolCall
from antiphon.core.inputs import Message, check_prompt


class _Text(BaseModel):
    text: str


class _Function(BaseModel):
    name: str
    arguments: str


class _Call(BaseModel):
    id: str
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Text] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


def entries_of(messages: Iterable[Mapping[str, Any]]) -> Iterator[Entry]:
    try:
        parsed = TypeAdapter(list[_Message]).validate_python(messages)
    except ValidationError as error:
        fault = error.errors()[0]
        where = "".join(f"[{key!r}]" for key in fault["loc"][:2])
        raise InputError(f"history must be a list of chat messages; at history{where}: {fault['msg']}") from None
    calls: dict[str | None, ToolCall] = {}
    for place, message in enumerate(parsed):
        check_prompt(f"history[{place}]", message.text)
        if message.role != "tool":
            yield Entry("system" if message.role == "developer" else message.role, message.text)
        elif message.tool_call_id in calls:
            yield Entry("tool", message.text, calls[message.tool_call_id])
        else:
            raise InputError(f"history[{place}] is a tool's result, but no call before it has its tool_call_id")
        for call in message.tool_calls or ():
            check_prompt(f"a call in history[{place}]", call.id + call.function.name + call.function.arguments)
            calls[call.id] = ToolCall(call.id, call.function.name, call.function.arguments)
            yield Entry("assistant", call=calls[call.id])


def described(message: Message) -> dict[str, Any]:
    plain: dict[str, Any] = {"role": message.role, "content": message.content}
    if not (call := message.call):
        return plain
    if message.role == "tool":
        return plain | {"tool_call_id": call.id}
    function = {"name": call.name, "arguments": call.arguments}
    return plain | {"tool_calls": [{"id": call.id, "type": "function", "function": function}]}
