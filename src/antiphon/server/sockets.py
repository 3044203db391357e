"""What the WebSocket routes share: a reader and a writer for each socket, and errors that leave the call going."""

import asyncio
import base64
import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Protocol

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from pydantic_core import from_json

from antiphon.core.errors import AntiphonError, BusyError, InputError
from antiphon.server.errors import RequestError, describe, from_validation

Json = dict[str, Any]
Message = Json | bytes

_CLOSE_REFUSED, _CLOSE_FAILED, _CLOSE_BUSY = 1008, 1011, 1013


class Call(Protocol):
    """One protocol's side of one socket."""

    async def handle(self, event: Any) -> Sequence[Message]:
        """The direct answers to a JSON object, or to a frame of a binary protocol."""

    def output(self) -> AsyncIterator[Message]:
        """Everything else. The socket closes when this ends or raises."""

    def close(self) -> None: ...


Complaint = Callable[[AntiphonError, str | None], Message]  # with the id of the event at fault


def error_event(error: AntiphonError, event_id: str | None) -> Json:
    return {"type": "error", "error": {**describe(error), "event_id": event_id}}


async def serve(
    socket: WebSocket, start: Callable[[], Call], complain: Complaint = error_event, binary: bool = False
) -> None:
    await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
    with contextlib.suppress(WebSocketDisconnect):
        try:
            try:
                call = start()
            except ValidationError as error:
                raise from_validation(error) from None
            with contextlib.closing(call):
                await _first_of(_write(socket, call), _read(socket, call, complain, binary))
        except AntiphonError as error:
            await _send(socket, complain(error, None))
            refused = _CLOSE_REFUSED if isinstance(error, InputError) else _CLOSE_FAILED
            await socket.close(_CLOSE_BUSY if isinstance(error, BusyError) else refused)


async def _first_of(*loops: Awaitable[None]) -> None:
    tasks = [asyncio.ensure_future(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _read(socket: WebSocket, call: Call, complain: Complaint, binary: bool) -> None:
    while (frame := await socket.receive())["type"] != "websocket.disconnect":
        data, event_id = frame.get("text") or frame.get("bytes") or b"", None
        try:
            if not binary:
                data = _parsed(data)
                event_id = data["event_id"] if isinstance(data.get("event_id"), str) else None
            answers = await call.handle(data)
        except ValidationError as error:
            answers = [complain(from_validation(error), event_id)]
        except InputError as error:
            answers = [complain(error, event_id)]
        for answer in answers:
            await _send(socket, answer)


async def _write(socket: WebSocket, call: Call) -> None:
    async for message in call.output():
        await _send(socket, message)
    with contextlib.suppress(RuntimeError):  # the client closed it first
        await socket.close()


async def _send(socket: WebSocket, message: Message) -> None:
    try:
        if isinstance(message, bytes):
            await socket.send_bytes(message)
        else:
            await socket.send_text(json.dumps({"event_id": new_id("event"), **message}))
    except RuntimeError:  # the other task found the socket closed first
        raise WebSocketDisconnect from None


def _parsed(frame: str | bytes) -> Json:
    try:
        event = from_json(frame, allow_inf_nan=False, cache_strings=False)  # unlike `json`, it bounds the nesting
    except ValueError as error:
        raise RequestError(f"the event is not valid JSON: {error}", "invalid_json") from None
    if not isinstance(event, dict):
        raise RequestError("an event must be a JSON object", "invalid_json")
    return event


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


def unknown_event(kind: object) -> RequestError:
    return RequestError(f"the event type {kind!r} is not supported", "unknown_event", "type")


def from_base64(audio: str) -> bytes:
    try:
        return base64.b64decode(audio, validate=True)
    except ValueError:
        raise RequestError("audio is not valid base64", "invalid_base64", "audio") from None


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
