"""Turns messages into tokens with the model's own chat template."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from antiphon.core.errors import InputError, ModelError
from antiphon.core.inputs import Message
from antiphon.models.checkpoint import read_json, read_tokenizer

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

    def encode(self, messages: Sequence[Message], max_tokens: int) -> list[int]:
        """The prompt for a reply, without the oldest turns if they do not fit. Instructions always stay."""
        instructions = [message for message in messages if message.role == "system"]
        turns = [message for message in messages if message.role != "system"]
        while len(tokens := self._encode([*instructions, *turns])) > max_tokens:
            if len(turns) <= 1:
                raise InputError(
                    f"the instructions and the last message take {len(tokens)} tokens, "
                    f"but the chat model has room for {max_tokens}; shorten them"
                )
            turns = turns[_DROP_TOGETHER if len(turns) > _DROP_TOGETHER else 1 :]
            while len(turns) > 1 and turns[0].role == "assistant":
                turns = turns[1:]
        return tokens

    def preamble_length(self, messages: Sequence[Message], tokens: Sequence[int]) -> int:
        """How many of `tokens` every conversation with these instructions starts with."""
        other = self._encode(
            [*(message for message in messages if message.role == "system"), Message("user", "\u2205")]
        )
        return shared_length(tokens, other)

    def decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True)

    def _encode(self, messages: Sequence[Message]) -> list[int]:
        try:
            text = self._render(messages)
        except jinja2.TemplateError:
            # Some templates have no system role, or want the user to speak first.
            plain = [Message("user", m.content) if m.role == "system" else m for m in messages]
            try:
                text = self._render(plain if plain and plain[0].role == "user" else [Message("user", ""), *plain])
            except jinja2.TemplateError as error:
                raise InputError(f"the chat model's template refused the conversation: {error}") from None
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _render(self, messages: Sequence[Message]) -> str:
        # A zero-width space inside a control token's spelling keeps it text. Many templates need roles to alternate.
        merged = [
            {"role": role, "content": self._control_start.sub("\\1\u200b", "\n\n".join(m.content for m in same))}
            for role, same in groupby(messages, key=lambda message: message.role)
        ]
        return self._template.render(messages=merged, add_generation_prompt=True, enable_thinking=False, **self._names)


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
