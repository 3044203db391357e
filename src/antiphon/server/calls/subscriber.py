"""A client of a call's events: the caller's own data channel, or a sideband socket."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from antiphon.core.errors import AntiphonError
from antiphon.server.errors import RequestError
from antiphon.server.protocol import Json

_MAX_UNREAD = 4096  # events


class Subscriber:
    """A protocol's `Handler`. The call never waits for it."""

    def __init__(self, handle: Callable[[Json], Awaitable[list[Json]]], is_caller: bool) -> None:
        self._handle, self.is_caller, self.is_open = handle, is_caller, True
        self._unread: asyncio.Queue[Json | AntiphonError | None] = asyncio.Queue()

    def tell(self, event: Json) -> None:
        if self._unread.qsize() >= _MAX_UNREAD:
            self.end(RequestError(f"more than {_MAX_UNREAD} events were left unread", "too_large"))
        if self.is_open:
            self._unread.put_nowait(event)

    def end(self, error: AntiphonError | None) -> None:
        if self.is_open:
            self._unread.put_nowait(error)
        self.close()

    async def handle(self, event: Json) -> list[Json]:
        return await self._handle(event)

    async def output(self) -> AsyncIterator[Json]:
        while isinstance(event := await self._unread.get(), dict):
            yield event
        if event:
            raise event

    def close(self) -> None:
        self.is_open = False
