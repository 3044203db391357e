"""Carries a socket's frames straight between a proxy and a replica, since Ray takes an actor call for each.

The request still goes through Ray, which routes it, opens and closes it, waits for it in a drain, and notices if either
end dies. It names the proxy's port and a ticket, with which the replica calls back. So nothing that only reaches the
port can start a call, or join one.
"""

import asyncio
import contextlib
import logging
import secrets
import struct
from collections.abc import AsyncIterator

from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = logging.getLogger(__name__)

CORES = 0.02  # that relaying one call takes at both ends, rounded up; `make load-ray-delay` measures it
KEY = "antiphon.relay"  # of the offer in a scope, and of the replica's yes in its accept

Offer = tuple[str, int, bytes]  # a host, a port and a ticket

_HEADER = struct.Struct("!?I")  # whether the frame is text, and its size
_TICKET_BYTES = 32
_CONNECT_S = 2  # well within the time that a proxy gives the handshake


class Relay:
    """One end of it. Both directions raise `OSError` if the connection breaks."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._has_ended = reader, writer, False

    async def send(self, message: Message) -> None:
        if self._has_ended or self._writer.is_closing():
            raise OSError("the socket is closed")  # as uvicorn does
        text = message.get("text")
        body = message["bytes"] if text is None else text.encode()
        self._writer.write(_HEADER.pack(text is not None, len(body)) + body)
        await self._writer.drain()

    async def receive(self, kind: str) -> Message | None:
        """None after the last."""
        try:
            is_text, size = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
            body = await self._reader.readexactly(size)
        except EOFError:
            return None
        return {"type": kind, "text": body.decode()} if is_text else {"type": kind, "bytes": body}

    def end(self) -> None:
        """No more frames go this way."""
        self._has_ended = True
        with contextlib.suppress(OSError, RuntimeError):
            self._writer.write_eof()

    def abort(self) -> None:
        self._writer.transport.abort()


class Listener:
    """A proxy's port."""

    def __init__(self, host: str) -> None:
        self._host, self._waiting = host, dict[bytes, asyncio.Future[Relay]]()
        self._server = asyncio.ensure_future(asyncio.start_server(self._accept, host, 0, backlog=1024))

    @contextlib.asynccontextmanager
    async def offer(self, scope: Scope) -> AsyncIterator[asyncio.Future[Relay]]:
        """Gives the relay once the replica has called. The ticket works once, and only until this is left."""
        server, ticket = await asyncio.shield(self._server), secrets.token_bytes(_TICKET_BYTES)
        scope[KEY] = self._host, server.sockets[0].getsockname()[1], ticket
        self._waiting[ticket] = relay = asyncio.get_running_loop().create_future()
        try:
            yield relay
        finally:
            self._waiting.pop(ticket, None)
            if relay.done():
                relay.result().abort()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, KeyError):
            async with asyncio.timeout(_CONNECT_S):
                ticket = await reader.readexactly(_TICKET_BYTES)
            self._waiting.pop(ticket).set_result(Relay(reader, writer))
            return writer.write(b"\1")
        writer.transport.abort()


async def run_relayed(app: ASGIApp, scope: Scope, receive: Receive, send: Send, linger_s: float) -> None:
    """In a replica. Ray carries the frames too if the proxy offers no relay, or cannot be reached."""
    if KEY not in scope or not (relay := await _call_back(*scope.pop(KEY))):
        return await app(scope, receive, send)
    try:
        await _ReplicaEnd(relay, send).run(app, scope, receive, linger_s)
    finally:
        relay.abort()


async def _call_back(host: str, port: int, ticket: bytes) -> Relay | None:
    with contextlib.ExitStack() as unless_taken, contextlib.suppress(OSError):
        async with asyncio.timeout(_CONNECT_S):
            reader, writer = await asyncio.open_connection(host, port)
            unless_taken.callback(writer.transport.abort)
            writer.write(ticket)
            if await reader.read(1):
                unless_taken.pop_all()
                return Relay(reader, writer)
    log.warning("the proxy at %s port %d did not answer, so Ray carries this call, at a far higher cost", host, port)
    return None


class _ReplicaEnd:
    def __init__(self, relay: Relay, send: Send) -> None:
        self._relay, self._send, self._is_accepted = relay, send, False

    async def run(self, app: ASGIApp, scope: Scope, receive: Receive, linger_s: float) -> None:
        self._unread = [await receive()]  # that it has connected
        self._disconnect = asyncio.ensure_future(receive())
        self._disconnect.add_done_callback(self._on_disconnect)
        try:
            await app(scope, self._take, self._pass_on)
            self._relay.end()
            with contextlib.suppress(OSError):
                async with asyncio.timeout(linger_s):  # the proxy hangs up once its client has been sent everything
                    while self._is_accepted and await self._relay.receive(""):
                        pass
        finally:
            self._disconnect.cancel()

    def _on_disconnect(self, disconnect: asyncio.Future[Message]) -> None:
        if not disconnect.cancelled() and disconnect.exception():  # a node that has vanished closes no connection
            self._relay.abort()

    async def _take(self) -> Message:
        if self._unread:
            return self._unread.pop()
        try:
            return await self._relay.receive("websocket.receive") or await self._disconnect
        except OSError:
            return {"type": "websocket.disconnect", "code": 1006}

    async def _pass_on(self, message: Message) -> None:
        if message["type"] == "websocket.send":
            return await self._relay.send(message)
        if message["type"] == "websocket.accept":
            self._is_accepted, message = True, {**message, KEY: True}
        else:
            self._relay.end()
        await self._send(message)
