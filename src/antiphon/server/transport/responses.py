"""What the HTTP routes share: work that stops when its client leaves, and server-sent events."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from antiphon.core.errors import AntiphonError
from antiphon.server.errors import describe

T = TypeVar("T")


async def unless_disconnected(request: Request, work: Awaitable[T]) -> T:
    """Call it after the body has been read: the only message left to receive is then the disconnection."""
    task, left = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, left], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        left.cancel()


async def begun(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Waits for the first piece, so that an error before it can still have its status."""
    first = await anext(body, b"")

    async def whole() -> AsyncIterator[bytes]:
        if first:
            yield first
        async for data in body:
            yield data

    return whole()


def warn(response: Response, warnings: list[str]) -> Response:
    """The first few, since clients limit the size of headers."""
    if warnings:
        response.headers["Antiphon-Warning"] = re.sub("[^ -~]", "?", "; ".join(list(dict.fromkeys(warnings))[:4]))
    return response


class Streamed(StreamingResponse):
    """Runs `cleanup` however the response ends, even if its body never starts."""

    def __init__(self, body: AsyncIterator[bytes], media_type: str, cleanup: Callable[[], Awaitable[None]]) -> None:
        super().__init__(body, media_type=media_type, headers={"Cache-Control": "no-store"})
        self._cleanup = cleanup

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except (AntiphonError, TimeoutError):
            pass  # too late for a status; the body is left unfinished, so that no client takes it for whole
        finally:
            await self._cleanup()


async def server_sent(events: AsyncIterator[dict[str, Any]]) -> AsyncIterator[bytes]:
    try:
        async for event in events:
            yield f"data: {json.dumps(event)}\n\n".encode()
    except AntiphonError as error:
        yield f"data: {json.dumps({'type': 'error', 'error': describe(error)})}\n\n".encode()
