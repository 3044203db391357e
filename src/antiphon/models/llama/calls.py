"""Function calls as chat models write them: a JSON object with a name, bare or after a tag."""

import json
import re
import secrets
from collections.abc import Sequence
from typing import Any

from antiphon.core.chat import short_id
from antiphon.core.errors import ModelError
from antiphon.core.events import ToolCall
from antiphon.core.inputs import Message, Tools

_TAG = "<tool_call>"  # Mistral's and Llama's marks are special tokens, which decoding leaves out
_START = re.compile(r"<tool_call>|\[?\s*\{|\[\s*$")
_CALL_START = re.compile(r'\s*(<tool_call>|(\[TOOL_CALLS\])?\s*\[?\s*\{\s*"name")')

# Shown to a template, to see whether and how it writes calls.
_CALL = ToolCall("0", "sample_called", "{}")
SAMPLE = Message("user", "Hi"), Message("assistant", "", _CALL), Message("tool", "done", _CALL)
SAMPLE_TOOLS = Tools(
    ({"name": "sample_offered", "description": "", "parameters": {"type": "object", "properties": {}}},)
)


def opening_in(sample: str) -> str:
    """What the template wrote up to the function's name. Empty if it shows no tools, or no calls that can be read."""
    found = re.search(r'(<tool_call>\s*|\[TOOL_CALLS\]\s*\[)?\{\s*"name":\s*"(?=sample_called)', sample)
    return found[0] if found and "sample_offered" in sample else ""


def fields(role: str, call: ToolCall) -> dict[str, Any]:
    """What a template expects of a message beside its role and content."""
    if role == "tool":
        return {"tool_call_id": short_id(call), "name": call.name}
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        arguments = call.arguments
    function = {"name": call.name, "arguments": arguments}
    return {"tool_calls": [{"id": short_id(call), "type": "function", "function": function}]}


def in_words(messages: Sequence[Message]) -> list[Message]:
    """For a template without calls."""
    return [
        Message("user", f"{m.call.name}({m.call.arguments}) returned: {m.content}")
        if m.call and m.role == "tool"
        else Message(m.role, m.content)
        for m in messages
        if m.content or m.role != "assistant"
    ]


def spoken_length(text: str) -> int:
    """How much of a growing reply cannot be part of a call."""
    if text.startswith("[TOOL_CALLS]"):
        return 0
    if start := _START.search(text):
        return start.start()
    return len(text) - next((length for length in range(len(_TAG), 0, -1) if text.endswith(_TAG[:length])), 0)


def read_calls(text: str, tools: Tools) -> list[ToolCall]:
    """From the rest of a whole reply. There are none if it only looked like a call at first."""
    names, decoder, calls, at = [function["name"] for function in tools.functions], json.JSONDecoder(), [], 0
    while (at := text.find("{", at)) >= 0:
        try:
            written, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            break
        arguments = written.get("arguments", written.get("parameters", {}))
        if written.get("name") not in names or not isinstance(arguments, dict):
            break
        calls.append(ToolCall(f"call_{secrets.token_hex(10)}", written["name"], json.dumps(arguments)))
    if (calls or _CALL_START.match(text)) and (at >= 0 or not calls):
        raise ModelError("the chat model wrote a function call that is malformed, or names no tool of this session")
    return calls
