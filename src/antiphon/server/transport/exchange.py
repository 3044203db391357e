"""Runs a protocol's handler over any transport: a reader, a writer, and errors that leave the call going."""

import asyncio
import contextlib
import time
from typing import Protocol

from pydantic import ValidationError

from antiphon.core.errors import AntiphonError, BusyError, InputError
from antiphon.frontend.session import TimeSlice
from antiphon.server.errors import RequestError, describe, from_validation
from antiphon.server.limits import Limits
from antiphon.server.metrics import log_event
from antiphon.server.protocol import Frame, Handler, Json, Route, as_frame
from antiphon.server.tasks import first_of

_CLOSE_DONE, _CLOSE_REFUSED, _CLOSE_FAILED, _CLOSE_BUSY = 1000, 1008, 1011, 1013  # as WebSockets number them


class DisconnectedError(Exception):
    def __init__(self, code: int = _CLOSE_DONE) -> None:
        self.code = code


class Transport(Protocol):
    """Carries one call's frames. Both directions raise `DisconnectedError` once the client is gone."""

    async def receive(self) -> Frame: ...
    async def send(self, frame: Frame) -> None: ...
    async def close(self, code: int, last: Frame | None = None) -> None: ...


class Exchange:
    """A handler and its client, until either is done."""

    def __init__(self, transport: Transport, handler: Handler, route: Route, limits: Limits) -> None:
        self._transport, self._handler, self._route, self._limits = transport, handler, route, limits
        self._opening: Json | None = None
        self._active = time.monotonic()

    async def run(self) -> None:
        try:
            with contextlib.closing(self._handler):
                await first_of(self._write(), self._read(), self._until_idle())
        except DisconnectedError:
            return
        except AntiphonError as error:
            return await close_with(error, self._transport, self._route, self._opening)
        await self._transport.close(_CLOSE_DONE)

    async def _read(self) -> None:
        time_slice = TimeSlice()
        while True:
            await time_slice.share()
            frame = await self._transport.receive()
            time_slice.resume()
            self._active, event_id = time.monotonic(), None
            try:
                event = frame if self._route.is_binary else await self._limits.aparse(frame)
                if isinstance(event, dict):
                    self._opening = event if self._opening is None else self._opening
                    event_id = event["event_id"] if isinstance(event.get("event_id"), str) else None
                answers = [as_frame(answer) for answer in await self._handler.handle(event)]
            except (InputError, ValidationError) as error:
                answers = [self._route.error_frame(_ours(error), self._opening, event_id)]
            for answer in answers:
                await self._transport.send(answer)

    async def _write(self) -> None:
        time_slice = TimeSlice()
        async for message in self._handler.output():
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


async def close_with(
    error: AntiphonError | ValidationError, transport: Transport, route: Route, opening: Json | None = None
) -> None:
    log_event("socket_failed", route=route.path, cause=describe(error := _ours(error))["code"])
    await transport.close(close_code(error), route.error_frame(error, opening))


def _ours(error: AntiphonError | ValidationError) -> AntiphonError:
    return from_validation(error) if isinstance(error, ValidationError) else error


def close_code(error: AntiphonError) -> int:
    if isinstance(error, BusyError):
        return _CLOSE_BUSY
    return _CLOSE_REFUSED if isinstance(error, InputError) else _CLOSE_FAILED
