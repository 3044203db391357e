"""Turns messages into tokens with the model's own chat template."""

import json
import logging
import re
from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from antiphon.core.chat import alternating
from antiphon.core.errors import InputError, ModelError
from antiphon.core.inputs import Message, Tools, without_oldest
from antiphon.loading.checkpoint import read_json, read_tokenizer
from antiphon.models.llama import calls

log = logging.getLogger(__name__)

_NO_TOOLS = Tools()
_DROP_TOGETHER = 8  # messages; dropping one a turn would void the cache on every turn


class ChatTemplate:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = read_tokenizer(folder)
        config = read_json(folder / "tokenizer_config.json", optional=True)
        self._names = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in config.items()
            if key.endswith("_token") and value
        }
        self._template = _compile(folder, config.get("chat_template"))
        added = self._tokenizer.get_added_tokens_decoder().values()
        controls = [re.escape(token.content) for token in added if len(token.content.strip()) > 2]
        self._control_start = re.compile(f"(?={'|'.join(controls) or '(?!)'})(.)", re.DOTALL)
        stops = [
            read_json(folder / name, optional=True).get("eos_token_id")
            for name in ("config.json", "generation_config.json")
        ]
        stops.append(self._tokenizer.token_to_id(self._names.get("eos_token", "")))
        self.stop_tokens = {token for stop in stops for token in (stop if isinstance(stop, list) else [stop])} - {None}
        self._call_opening, self._has_warned = self._find_call_opening(), False

    def usable(self, tools: Tools) -> Tools:
        """A model whose template has no function calls answers without them, unless one is required."""
        if not tools.functions or tools.choice == "none":
            return Tools()
        if self._call_opening:
            return tools
        remedy = "give --llm a model that can, such as Qwen3, or an endpoint"
        if tools.choice == "required":
            raise InputError(f"a function call is required, but the chat model cannot make one; {remedy}")
        if not self._has_warned:
            self._has_warned = True
            log.warning("a session has tools, but the chat model cannot call them and answers in words; %s", remedy)
        return Tools()

    def opening(self, tools: Tools) -> str:
        """What a reply is made to start with."""
        if tools.choice != "required":
            return ""
        return self._call_opening + (self._inert(tools.functions[0]["name"]) + '",') * (len(tools.functions) == 1)

    def encode(self, messages: Sequence[Message], max_tokens: int, tools: Tools = _NO_TOOLS) -> list[int]:
        """The prompt for a reply, without the oldest turns if they do not fit. Instructions always stay."""
        choices = [sorted(messages, key=lambda message: message.role != "system")]  # ever shorter
        if len(tokens := self._encode(choices[0], tools)) <= max_tokens:
            return tokens
        instructions = sum(message.role == "system" for message in messages)
        while fewer := without_oldest(
            choices[-1], _DROP_TOGETHER if len(choices[-1]) - instructions > _DROP_TOGETHER else 1
        ):
            choices.append(fewer)
        # A search, since other streams wait while this runs.
        first = bisect_left(choices, True, key=lambda choice: len(self._encode(choice, tools)) <= max_tokens)
        if len(tokens := self._encode(choices[min(first, len(choices) - 1)], tools)) > max_tokens:
            raise InputError(
                f"the instructions{', the tools' * bool(tools.functions)} and the last message take "
                f"{len(tokens)} tokens, but the chat model has room for {max_tokens}; shorten them"
            )
        return tokens

    def preamble_length(self, messages: Sequence[Message], tokens: Sequence[int], tools: Tools) -> int:
        """How many of `tokens` every conversation with these instructions starts with."""
        instructions = [message for message in messages if message.role == "system"]
        return shared_length(tokens, self._encode([*instructions, Message("user", "\u2205")], tools))

    def decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True)

    def _encode(self, messages: Sequence[Message], tools: Tools) -> list[int]:
        messages = messages if self._call_opening else calls.in_words(messages)
        # Some templates insist on an order of turns, and some have no system role.
        for ordered in (messages, alternating(messages), alternating(messages, has_system_role=False)):
            try:
                text = self._render(ordered, tools)
            except jinja2.TemplateError as error:
                refusal = error
            else:
                return self._tokenizer.encode(text + self.opening(tools), add_special_tokens=False).ids
        raise InputError(f"the chat model's template refused the conversation: {refusal}")

    def _render(self, messages: Sequence[Message], tools: Tools) -> str:
        merged: list[dict[str, Any]] = []
        for (role, call), same in groupby(messages, key=lambda m: (m.role, m.call)):
            text = "\n\n".join(message.content for message in same)
            merged.append({"role": role, "content": text, **(calls.fields(role, call) if call else {})})
        offered = {"tools": self._inert(tools.describe())} if tools.functions else {}
        return self._template.render(
            messages=self._inert(merged), add_generation_prompt=True, enable_thinking=False, **offered, **self._names
        )

    def _inert(self, value: Any) -> Any:
        """A zero-width space inside a control token's spelling keeps it text."""
        if isinstance(value, dict):
            return {self._inert(key): self._inert(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._inert(inner) for inner in value]
        return self._control_start.sub("\\1\u200b", value) if isinstance(value, str) else value

    def _find_call_opening(self) -> str:
        try:
            return calls.opening_in(self._render(calls.SAMPLE, calls.SAMPLE_TOOLS))
        except (jinja2.TemplateError, TypeError):
            return ""


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _compile(folder: Path, source: str | list[dict[str, str]] | None) -> jinja2.Template:
    if (folder / "chat_template.jinja").exists():
        source = (folder / "chat_template.jinja").read_text("utf-8-sig")
    if isinstance(source, list):
        source = next((entry["template"] for entry in source if entry["name"] == "default"), None)
    if not source:
        raise ModelError(f"{folder} has no chat template; use the model's Instruct or Chat release")
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": lambda pattern: datetime.now().strftime(pattern)}
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    try:
        return sandbox.from_string(source)
    except jinja2.TemplateError as error:
        raise ModelError(f"the chat template in {folder} does not compile: {error}") from None


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
