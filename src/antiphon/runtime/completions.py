"""Asks an OpenAI-compatible endpoint for one chat reply after another."""

import asyncio
import json
import re
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, ValidationError

from antiphon.core.errors import InputError, ModelError
from antiphon.core.events import Event, OutputEnded, TextDelta, ToolCall
from antiphon.core.inputs import Chat, ChatOptions, Message, check_range, without_oldest

_MAX_BODY_BYTES = 8 << 20  # several times what the longest reply takes, a token to an event
_MAX_REPLY_CHARS = 65_536
_MAX_QUOTED_CHARS = 300
_CHARS_PER_TOKEN = 3  # the endpoint's tokenizer is not known; English has about four
_TOO_LONG = re.compile(r"context.(length|size|window)|max.model.len|too long|too many tokens", re.IGNORECASE)
_DISPENSABLE = ("stream_options", "temperature", "seed")  # some servers and models refuse these by name
_THOUGHTS = re.compile(r"\s*<think>.*?(</think>|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)  # of the API's root
    model: str | None = None
    api_key: str | None = field(default=None, repr=False)
    timeout_s: float = 20.0  # for the first piece of a reply, and for each next one

    def __post_init__(self) -> None:
        check_range("the chat endpoint's timeout in seconds", self.timeout_s, 0.1, 3600)
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and parts.port != 0 and httpx.URL(self.url).host
        except (ValueError, httpx.InvalidURL):
            is_valid = False
        if not is_valid:
            raise InputError("the chat endpoint's URL is not valid; write it like http://127.0.0.1:8080/v1")
        if self.api_key and not re.fullmatch(r"[!-~]+", self.api_key):
            raise InputError("the chat endpoint's key holds spaces or characters outside ASCII; copy it again")

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def chat_url(self) -> str:
        parts = urlsplit(self.url)
        root = parts.path.rstrip("/").removesuffix("/chat/completions") if parts.path.strip("/") else "/v1"
        return parts._replace(path=f"{root}/chat/completions").geturl()


def endpoint_at(llm: str, model: str | None, api_key: str | None, timeout_s: float) -> Endpoint | None:
    """None if `llm` names a local model."""
    if "://" in llm:
        return Endpoint(llm, model, api_key, timeout_s)
    if model:
        raise InputError(f"the model name {model!r} is for a chat endpoint: give that endpoint's URL as --llm")
    return None


class _Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Call(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function = _Function()


class _Delta(BaseModel):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(BaseModel):
    delta: _Delta | None = None
    message: _Delta | None = None  # from a server that does not stream
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class _Answer:
    """A reply, put together from its chunks."""

    def __init__(self) -> None:
        self.size = 0
        self.finish_reason: str | None = None
        self._text, self._sent_chars = "", 0
        self._calls: list[tuple[_Call, list[str]]] = []  # the first piece of each, and all of its arguments
        self._usage = _Usage()

    def add(self, chunk: _Chunk) -> None:
        self._usage = chunk.usage or self._usage
        for choice in (chunk.choices or [])[:1]:
            delta = choice.delta or choice.message or _Delta()
            self.finish_reason = choice.finish_reason or self.finish_reason
            self._text += (text := delta.content or delta.refusal or "")
            self.size += len(text) + sum(map(self._add_call, delta.tool_calls or ()))

    def _add_call(self, piece: _Call) -> int:
        arguments = piece.function.arguments or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        # Some servers number no call, or all alike; a new id tells those apart.
        same = [
            parts for first, parts in self._calls if first.index == piece.index and piece.id in (None, "", first.id)
        ]
        if same:
            same[-1].append(arguments)
        else:
            self._calls.append((piece, [arguments]))
        return len(arguments) + (not same)

    def new_text(self) -> str:
        """Without the thoughts that a reasoning model writes first."""
        thoughts = _THOUGHTS.match(self._text)
        text = self._text[thoughts.end() if thoughts else 0 :].lstrip()
        if "<think>".startswith(text) and not self.finish_reason:
            return ""
        new, self._sent_chars = text[self._sent_chars :], len(text)
        return new

    def ending(self) -> list[Event]:
        counts = self._usage.prompt_tokens or 0, 0, self._usage.completion_tokens or 0
        if self.finish_reason == "length":  # a call may be cut short
            return [OutputEnded("length", *counts)]
        if not all(first.function.name for first, _ in self._calls):
            raise ModelError("the chat endpoint sent a function call without a name")
        # Its own ids are not used, since some servers repeat them from reply to reply.
        calls = [
            ToolCall(f"call_{secrets.token_hex(10)}", first.function.name or "", "".join(parts) or "{}")
            for first, parts in self._calls
        ]
        return [*calls, OutputEnded("stop", *counts)]


class Completions:
    """For one event loop. What a refusal teaches about the endpoint holds for later requests."""

    def __init__(self, endpoint: Endpoint, context_tokens: int | None) -> None:
        self._endpoint, self._context_tokens = endpoint, context_tokens
        self._refused: set[str] = set()
        headers = {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}
        self._http = httpx.AsyncClient(headers=headers, timeout=None, limits=httpx.Limits(max_connections=None))

    async def close(self) -> None:
        await self._http.aclose()

    async def reply(self, chat: Chat, options: ChatOptions, emit: Callable[[Event], None]) -> None:
        """Cancelling it closes the connection, which tells the endpoint to stop."""
        try:
            async with asyncio.timeout(self._endpoint.timeout_s) as deadline:
                messages = self._fitted(chat)
                while True:
                    body = self._body(chat, messages, options)
                    async with self._http.stream("POST", self._endpoint.chat_url, json=body) as response:
                        if response.is_success:
                            return await self._read(response, deadline, emit)
                        complaint = b"".join([line async for line in _lines(response)]).decode(errors="replace")
                    messages = self._next_try(response.status_code, complaint, body, messages)
        except TimeoutError:
            raise ModelError(
                f"the chat endpoint sent no text for {self._endpoint.timeout_s:g} s; check it, or raise --llm-timeout-s"
            ) from None
        except httpx.HTTPError as error:
            cause = self._quoted(str(error) or type(error).__name__)
            raise ModelError(f"the connection to the chat endpoint failed ({cause}); check it and --llm") from None

    def _fitted(self, chat: Chat) -> Sequence[Message]:
        messages: Sequence[Message] = chat.messages
        if self._context_tokens:
            room = (self._context_tokens - self._max_tokens(chat)) * _CHARS_PER_TOKEN
            room -= len(json.dumps(chat.tools.functions))
            while sum(message.size for message in messages) > room and (fewer := without_oldest(messages, 1)):
                messages = fewer
        return messages

    def _max_tokens(self, chat: Chat) -> int:
        return min(chat.max_tokens, self._context_tokens // 4) if self._context_tokens else chat.max_tokens

    def _body(self, chat: Chat, messages: Sequence[Message], options: ChatOptions) -> dict[str, Any]:
        body = {
            "model": self._endpoint.model,
            "messages": [_on_the_wire(message) for message in messages],
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens": self._max_tokens(chat),
            "temperature": options.temperature,
            "seed": options.seed if options.temperature else None,
            "tools": chat.tools.describe() or None,
            "tool_choice": chat.tools.choice if chat.tools.functions and chat.tools.choice != "auto" else None,
        }
        return {key: value for key, value in body.items() if value is not None and key not in self._refused}

    def _next_try(
        self, status: int, complaint: str, body: dict[str, Any], messages: Sequence[Message]
    ) -> Sequence[Message]:
        if status in (401, 403):  # its own words may quote the key
            raise ModelError(f"the chat endpoint refused the key with status {status}; check --llm-api-key")
        if status in (400, 413, 422):
            if status == 413 or _TOO_LONG.search(complaint):
                if fewer := without_oldest(messages, len(messages) // 2):
                    return fewer
                raise InputError(
                    "the instructions, the last message and the reply do not fit the chat endpoint's context; "
                    f"shorten them, or give its size as --context. It said: {self._quoted(complaint)}"
                )
            # A complaint about a tool may name a parameter of that tool.
            named = {key for key in _DISPENSABLE if key in complaint and "tools" not in complaint}
            named |= {"max_tokens"} if "max_completion_tokens" in complaint else set()
            if named & body.keys():
                self._refused |= named
                return messages
        raise ModelError(f"the chat endpoint answered with status {status}: {self._quoted(complaint)}")

    async def _read(self, response: httpx.Response, deadline: asyncio.Timeout, emit: Callable[[Event], None]) -> None:
        answer = _Answer()
        async for data in _payloads(response):
            size = answer.size
            if data == b"[DONE]":
                answer.finish_reason = answer.finish_reason or "stop"
            else:
                answer.add(self._parsed(data))
            if answer.size > _MAX_REPLY_CHARS:
                raise ModelError(f"the chat endpoint's reply ran past {_MAX_REPLY_CHARS} characters")
            if answer.size > size:  # a server that only keeps the line alive has not answered
                deadline.reschedule(asyncio.get_running_loop().time() + self._endpoint.timeout_s)
            if text := answer.new_text():
                emit(TextDelta(text))
            if data == b"[DONE]":
                break
        if not answer.finish_reason:
            raise ModelError("the chat endpoint's reply broke off")
        for event in answer.ending():
            emit(event)

    def _parsed(self, data: bytes) -> _Chunk:
        try:
            chunk = _Chunk.model_validate_json(data)
        except ValidationError:
            sample = self._quoted(data.decode(errors="replace"))
            raise ModelError(f"the chat endpoint sent something other than a chat completion: {sample}") from None
        if chunk.error:
            raise ModelError(f"the chat endpoint failed: {self._quoted(json.dumps(chunk.error))}")
        return chunk

    def _quoted(self, text: str) -> str:
        """Callers see these errors, and the key is not theirs."""
        text = text.replace(self._endpoint.api_key, "…") if self._endpoint.api_key else text
        return " ".join(text.split())[:_MAX_QUOTED_CHARS]


def _on_the_wire(message: Message) -> dict[str, Any]:
    plain: dict[str, Any] = {"role": message.role, "content": message.content}
    if (call := message.call) is None:
        return plain
    if message.role == "tool":
        return plain | {"tool_call_id": call.id}
    function = {"name": call.name, "arguments": call.arguments}
    return plain | {"tool_calls": [{"id": call.id, "type": "function", "function": function}]}


async def _payloads(response: httpx.Response) -> AsyncIterator[bytes]:
    if "text/event-stream" not in response.headers.get("content-type", ""):
        yield b"".join([line async for line in _lines(response)])
        return
    async for line in _lines(response):
        if line.startswith(b"data:") and (data := line.removeprefix(b"data:").strip()):
            yield data


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """httpx's own lines have no bound, and break at U+2028 inside a JSON string."""
    rest, size = b"", 0
    async for data in response.aiter_bytes():
        if (size := size + len(data)) > _MAX_BODY_BYTES:
            raise ModelError(f"the chat endpoint sent more than {_MAX_BODY_BYTES} bytes for one reply")
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            yield line
    yield rest
