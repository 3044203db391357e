"""Puts a conversation in the order that the strictest chat templates demand."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from antiphon.core.events import ToolCall
from antiphon.core.inputs import Message

# What stands in for a turn that a template insists on and nobody took.
_OPENING = Message("user", "(The conversation begins.)")
_GO_ON = Message("user", "(Go on.)")
_NO_WORDS = Message("assistant", "...")  # a voice says nothing for it, should the model copy it


def alternating(messages: Sequence[Message], has_system_role: bool = True) -> list[Message]:
    """At most one system message, and then turns that alternate, from the user's to the user's or a function's."""
    instructions = "\n\n".join(message.content for message in messages if message.role == "system")
    turns: list[Message] = []
    for message in (message for message in messages if message.role != "system"):
        if not turns and message.role != "user":
            turns.append(_OPENING)
        if turns and turns[-1].role == message.role and turns[-1].call is None:
            message = _after(turns.pop().content, message)
        elif turns and turns[-1].role == "tool" and message.role == "user":
            turns.append(_NO_WORDS)
        turns.append(message)
    if not turns or turns[-1].role == "assistant":
        turns.append(_GO_ON if turns else _OPENING)
    if instructions and has_system_role:
        return [Message("system", instructions), *turns]
    return [_after(instructions, turns[0]), *turns[1:]]


def short_id(call: ToolCall, place: int = 0) -> str:
    """Nine letters or digits, which is all that Mistral's models accept. `place` tells repeats apart."""
    return hashlib.sha256(f"{place} {call.id}".encode()).hexdigest()[:9]


def _after(text: str, message: Message) -> Message:
    return replace(message, content="\n\n".join(filter(None, [text, message.content])))
