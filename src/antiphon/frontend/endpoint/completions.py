"""Asks an OpenAI-compatible endpoint for one chat reply after another."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable

import httpx
from pydantic import ValidationError

from antiphon.core.events import Event, TextDelta
from antiphon.core.inputs import Chat, ChatOptions, Message
from antiphon.core.request_id import HEADER, request_id
from antiphon.frontend.endpoint.answer import Answer, Chunk
from antiphon.frontend.endpoint.errors import EndpointError, Fault
from antiphon.frontend.endpoint.request import Request, blamed_fields
from antiphon.frontend.endpoint.settings import ChatEndpoint

_MAX_BODY_BYTES = 8 << 20  # several times what the longest reply takes, a token to an event
_RETRY_WAITS_S = (0.25, 0.5)
_MAX_RETRY_AFTER_S = 5  # somebody is waiting on the line
_KEEP_ALIVE_S = 120  # longer than a turn, so that the next one pays for no handshake
_DRAIN_S = 0.25  # for the end of a body after its last event; a connection that is left before it is closed
_WARM_UP_S = 600  # a server may have to load its model, and gives that up if its client leaves
_WARM_UP = Chat((Message("user", "Say OK."),), max_tokens=512)  # room for a thought to end

Emit = Callable[[Event], None]


class Completions:
    """For one event loop."""

    def __init__(self, endpoint: ChatEndpoint, context_tokens: int | None) -> None:
        self._endpoint, self._context_tokens = endpoint, context_tokens
        self._refused: frozenset[str] = frozenset()
        self._starts_in_thought = False  # its template opens <think> in the prompt
        self._warm_up: Answer | None = None  # while it comes
        headers = {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=_KEEP_ALIVE_S)
        self._http = httpx.AsyncClient(headers=headers, timeout=None, limits=limits)

    async def close(self) -> None:
        await self._http.aclose()

    async def warm_up(self) -> None:
        """Has the server load its model, and finds out what it refuses and how it thinks before a caller does."""
        self._warm_up = Answer(may_start_in_thought=False)
        try:
            await self._ask(_WARM_UP, ChatOptions(), self._warm_up, _WARM_UP_S, lambda _: None)
        finally:
            self._warm_up = None

    async def reply(self, chat: Chat, options: ChatOptions, emit: Emit) -> None:
        """Cancelling it closes the connection, which tells the endpoint to stop."""
        is_finding_out = self._warm_up is not None and self._warm_up.size > 0
        await self._ask(
            chat, options, Answer(self._starts_in_thought or is_finding_out), self._endpoint.timeout_s, emit
        )

    async def _ask(self, chat: Chat, options: ChatOptions, answer: Answer, timeout_s: float, emit: Emit) -> None:
        request = Request(self._endpoint, chat, options, self._refused)
        request = request.fitted(self._context_tokens) if self._context_tokens else request
        try:
            async with asyncio.timeout(timeout_s) as deadline:
                async with contextlib.aclosing(await self._accepted(request, deadline)) as response:
                    payloads = _payloads(response)
                    await self._read(payloads, answer, emit, lambda: deadline.reschedule(_now() + timeout_s))
                    deadline.reschedule(None)
                    await _drain(payloads)
        except TimeoutError:
            cause = f"the chat endpoint sent no text for {timeout_s:g} s; check it, or raise --llm-timeout-s"
            raise EndpointError(cause, "timeout") from None
        except httpx.HTTPError as error:
            cause = self._endpoint.quoted(str(error) or type(error).__name__)
            raise EndpointError(
                f"the connection to the chat endpoint failed ({cause}); check it and --llm", "unreachable"
            ) from None

    async def _accepted(self, request: Request, deadline: asyncio.Timeout) -> httpx.Response:
        """A successful response, whose body is still to be read."""
        waits_s, blamed = list(_RETRY_WAITS_S), set[str]()
        named = {HEADER: request_id.get()} if request_id.get() else {}
        while True:
            try:
                posting = self._http.build_request("POST", self._endpoint.chat_url, json=request.body(), headers=named)
                response = await self._http.send(posting, stream=True)
            except httpx.TransportError:  # also when the server has just closed an idle connection
                if not await _waited(waits_s, deadline):
                    raise
                continue
            if response.is_success:
                self._refused |= blamed  # leaving them out has helped, so later requests follow suit
                return response
            async with contextlib.aclosing(response):
                complaint = b"".join([data async for data in _bounded(response)]).decode(errors="replace")
            if amended := request.amended(response.status_code, complaint):
                request, blamed = amended, blamed | blamed_fields(complaint)
                continue
            error = self._refusal(response.status_code, complaint)
            if error.fault != "unavailable" or not await _waited(waits_s, deadline, _retry_after_s(response)):
                raise error

    def _refusal(self, status: int, complaint: str) -> EndpointError:
        if status in (401, 403):  # its own words may quote the key
            cause = f"the chat endpoint refused the key with status {status}; check --llm-api-key"
            return EndpointError(cause, "unauthorized")
        is_passing = status in (408, 429) or status >= 500
        fault: Fault = "unavailable" if is_passing else "rejected" if status in (400, 413, 422) else "bad_reply"
        return EndpointError(
            f"the chat endpoint answered with status {status}: {self._endpoint.quoted(complaint)}", fault
        )

    async def _read(
        self, payloads: AsyncIterator[list[bytes]], answer: Answer, emit: Emit, on_progress: Callable[[], None]
    ) -> None:
        async for arrived in payloads:
            size, is_done = answer.size, b"[DONE]" in arrived
            try:
                for data in arrived[: arrived.index(b"[DONE]")] if is_done else arrived:
                    answer.add(self._parsed(data))
            finally:  # what came before a failure is still said
                if text := answer.new_text():
                    emit(TextDelta(text))
                self._starts_in_thought |= answer.thoughts.was_open
            if answer.size > size:  # a server that only keeps the line alive has not answered
                on_progress()
            if is_done:
                answer.finish_reason = answer.finish_reason or "stop"
                break
        if text := answer.last_text(self._starts_in_thought):
            emit(TextDelta(text))
        if answer.reason == "stop" and answer.thoughts.has_spoken:
            self._starts_in_thought = answer.thoughts.was_open
        for event in answer.ending():
            emit(event)

    def _parsed(self, data: bytes) -> Chunk:
        try:
            chunk = Chunk.model_validate_json(data)
        except ValidationError:
            sample = self._endpoint.quoted(data.decode(errors="replace"))
            raise EndpointError(f"the chat endpoint sent something other than a chat completion: {sample}") from None
        if chunk.error:
            raise EndpointError(f"the chat endpoint failed: {self._endpoint.quoted(json.dumps(chunk.error))}")
        return chunk


def _now() -> float:
    return asyncio.get_running_loop().time()


async def _waited(waits_s: list[float], deadline: asyncio.Timeout, asked_s: float = 0) -> bool:
    """Uses up the next wait before another try. False if there is none, or no time for it."""
    if not waits_s or asked_s > _MAX_RETRY_AFTER_S:
        return False
    if _now() + (wait_s := max(waits_s.pop(0), asked_s)) >= (deadline.when() or 0):
        return False
    await asyncio.sleep(wait_s)
    return True


def _retry_after_s(response: httpx.Response) -> float:
    try:
        return float(response.headers.get("retry-after", 0))
    except ValueError:  # a date
        return 0


async def _drain(payloads: AsyncIterator[list[bytes]]) -> None:
    with contextlib.suppress(TimeoutError, httpx.HTTPError, EndpointError):
        async with asyncio.timeout(_DRAIN_S):
            async for _ in payloads:
                pass


async def _payloads(response: httpx.Response) -> AsyncIterator[list[bytes]]:
    """The data of the events that arrived together. httpx's own lines have no bound, and break at U+2028 in JSON."""
    is_stream, pending = "text/event-stream" in response.headers.get("content-type", ""), bytearray()
    async for data in _bounded(response):
        pending += data
        if is_stream and b"\n" in data:
            lines, _, pending = pending.rpartition(b"\n")
            yield _data_in(bytes(lines))
    yield _data_in(bytes(pending)) if is_stream else [bytes(pending)]


def _data_in(lines: bytes) -> list[bytes]:
    fields = (line.removeprefix(b"data:").strip() for line in lines.split(b"\n") if line.startswith(b"data:"))
    return list(filter(None, fields))


async def _bounded(response: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for data in response.aiter_bytes():
        if (size := size + len(data)) > _MAX_BODY_BYTES:
            raise EndpointError(f"the chat endpoint sent more than {_MAX_BODY_BYTES} bytes for one reply")
        yield data
