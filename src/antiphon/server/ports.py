"""The protocols that have a port of their own."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import NamedTuple

from antiphon.core.errors import InputError
from antiphon.core.model import Role
from antiphon.server.lines import audiosocket
from antiphon.server.lines.sip import SipServer
from antiphon.server.network import Network
from antiphon.server.protocol import Caller
from antiphon.server.protocols import wyoming
from antiphon.server.service import Service
from antiphon.sessions import CASCADE

log = logging.getLogger(__name__)

_CLOSE_S = 1

Serve = Callable[[Caller, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Port(NamedTuple):
    title: str
    serve: Serve | None  # a TCP connection; None for SIP's datagrams
    needs: tuple[tuple[Role, ...], ...] = (CASCADE, ("duplex",))  # one of these sets of models


PORTS = {
    "sip": Port("SIP", None),
    "audiosocket": Port("AudioSocket", audiosocket.serve),
    "wyoming": Port("Wyoming", wyoming.serve, (("asr",), ("tts",))),
}


class Ports(contextlib.ExitStack):
    """They are bound at once, so that a mistake shows before any model loads."""

    def __init__(self, network: Network, numbers: Mapping[str, int | None], roles: set[Role]) -> None:
        super().__init__()
        self.network, self._listeners = network, dict[str, socket.socket]()
        self._servers: list[asyncio.Server | SipServer] = []
        for name, number in numbers.items():
            if number is not None:
                network.check_keyless(flag := f"--{name}-port")
                if not any(roles.issuperset(needed) for needed in PORTS[name].needs):
                    choices = (" and ".join(f"--{role}" for role in needed) for needed in PORTS[name].needs)
                    raise InputError(f"{flag} needs models for {', or for '.join(choices)}")
                self._listeners[name] = self.enter_context(self._bind(name, number))

    async def start(self, service: Service) -> None:
        for name, listener in self._listeners.items():
            address = listener.getsockname()[:2]
            if serve := PORTS[name].serve:
                accept = partial(self._accept, service, name, serve)
                self._servers.append(await asyncio.start_server(accept, sock=listener.dup()))
            else:
                self._servers.append(sip := SipServer(service, self.network, listener.dup()))
                await sip.start()
            log.info("listening for %s on %s port %d", PORTS[name].title, *address)

    def stop(self) -> None:
        for server in self._servers:
            server.close()

    def _bind(self, name: str, number: int) -> socket.socket:
        host, family = self.network.host, self.network.family
        try:
            if PORTS[name].serve:
                return socket.create_server((host, number), family=family)
            listener = socket.socket(family, socket.SOCK_DGRAM)
            listener.bind((host, number))
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise InputError(f"cannot listen on {host} port {number}: {cause}; choose another --{name}-port") from None
        return listener

    async def _accept(
        self, service: Service, name: str, serve: Serve, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            if (peer := writer.get_extra_info("peername")) and self.network.allows(peer[0]):
                with service.counted(name) as refusal:
                    await serve(Caller(service, refusal=refusal), reader, writer)
                await _drain(reader, writer)
        except asyncio.CancelledError:
            pass  # the server has stopped; asyncio would log this as an error
        finally:
            writer.transport.abort()


async def _drain(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Closing with input unread would reset the connection, and our last words could be lost."""
    with contextlib.suppress(OSError, RuntimeError):
        writer.write_eof()
        async with asyncio.timeout(_CLOSE_S):
            while await reader.read(1 << 16):
                await asyncio.sleep(0)
