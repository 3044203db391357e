"""What the WebSocket routes share: a reader and a writer for each socket, and errors that leave the call going."""

import asyncio
import contextlib
import json
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Protocol

import pybase64
from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from starlette.types import Scope

from antiphon.core.errors import AntiphonError, BusyError, InputError
from antiphon.frontend.session import TimeSlice
from antiphon.server.errors import RequestError, describe, from_validation
from antiphon.server.limits import Limits, limits_of
from antiphon.server.transport.resume import Frame, ResumableTransport, Transport, held_call

Json = dict[str, Any]
Message = Json | bytes

_CLOSE_DONE, _CLOSE_REFUSED, _CLOSE_FAILED, _CLOSE_BUSY = 1000, 1008, 1011, 1013
_ids = random.Random()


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
    await socket.accept(subprotocol(socket.scope))
    transport, limits, resume = (
        Transport(socket),
        limits_of(socket),
        None if binary else socket.query_params.get("resume"),
    )
    try:
        if resume not in (None, "new"):
            return await _resume(socket, transport)
        call = start()
    except (AntiphonError, ValidationError) as error:
        return await _close(
            transport, from_validation(error) if isinstance(error, ValidationError) else error, complain
        )
    if resume is None:
        return await _Exchange(transport, call, limits, complain, binary).run()
    resumable = ResumableTransport(socket)
    first_socket = asyncio.ensure_future(resumable.carry(transport, 0))
    try:
        await _Exchange(resumable, call, limits, complain, binary).run()
    finally:
        resumable.end()
        await first_socket


async def _resume(socket: WebSocket, transport: Transport) -> None:
    received = socket.query_params["resume"]
    if not (received.isdecimal() and len(received) < 19):
        raise RequestError('resume must be "new", or the number of messages received', param="resume")
    if (held := held_call(socket)) is None:
        raise RequestError("no call is waiting for this token; it has ended or expired", "resume_failed", "resume")
    await held.carry(transport, int(received))


class _Exchange:
    """A call and its client, until either is done."""

    def __init__(
        self, transport: Transport | ResumableTransport, call: Call, limits: Limits, complain: Complaint, binary: bool
    ) -> None:
        self._transport, self._call, self._limits, self._complain, self._binary = (
            transport,
            call,
            limits,
            complain,
            binary,
        )
        self._active = time.monotonic()

    async def run(self) -> None:
        try:
            with contextlib.closing(self._call):
                await _first_of(self._write(), self._read(), self._until_idle())
        except WebSocketDisconnect:
            return
        except AntiphonError as error:
            return await _close(self._transport, error, self._complain)
        await self._transport.close(_CLOSE_DONE)

    async def _read(self) -> None:
        time_slice = TimeSlice()
        while True:
            await time_slice.share()
            frame = await self._transport.receive()
            time_slice.resume()
            self._active, event_id = time.monotonic(), None
            try:
                event = frame if self._binary else await self._limits.aparse(frame)
                if isinstance(event, dict) and isinstance(event.get("event_id"), str):
                    event_id = event["event_id"]
                answers = await self._call.handle(event)
            except ValidationError as error:
                answers = [self._complain(from_validation(error), event_id)]
            except InputError as error:
                answers = [self._complain(error, event_id)]
            for answer in answers:
                await self._transport.send(as_frame(answer))

    async def _write(self) -> None:
        time_slice = TimeSlice()
        async for message in self._call.output():
            time_slice.resume()
            await self._transport.send(as_frame(message))
            self._active = time.monotonic()
            await time_slice.share()

    async def _until_idle(self) -> None:
        """A client that has stopped reading ends up here too, once its input is held back."""
        idle_s = self._limits.idle_s
        while (left_s := self._active + idle_s - time.monotonic()) > 0:
            await asyncio.sleep(left_s)
        raise RequestError(f"nothing was sent or read for {idle_s:g} s, which is the limit", "idle_timeout")


async def _first_of(*loops: Awaitable[None]) -> None:
    tasks = [asyncio.ensure_future(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in filter(done.__contains__, tasks):
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _close(transport: Transport | ResumableTransport, error: AntiphonError, complain: Complaint) -> None:
    await transport.close(close_code(error), as_frame(complain(error, None)))


def close_code(error: AntiphonError) -> int:
    if isinstance(error, BusyError):
        return _CLOSE_BUSY
    return _CLOSE_REFUSED if isinstance(error, InputError) else _CLOSE_FAILED


def subprotocol(scope: Scope) -> str | None:
    return "realtime" if "realtime" in scope["subprotocols"] else None


def as_frame(message: Message) -> Frame:
    return message if isinstance(message, bytes) else json.dumps({"event_id": new_id("event"), **message})


def new_id(prefix: str) -> str:
    """Unique, and no secret."""
    return f"{prefix}_{_ids.getrandbits(80):020x}"


def unknown_event(kind: object) -> RequestError:
    return RequestError(f"the event type {kind!r} is not supported", "unknown_event", "type")


def from_base64(audio: str) -> bytes:
    try:
        return pybase64.b64decode(audio, validate=True)
    except ValueError:
        raise RequestError("audio is not valid base64", "invalid_base64", "audio") from None


def to_base64(data: bytes) -> str:
    return pybase64.b64encode_as_string(data)
