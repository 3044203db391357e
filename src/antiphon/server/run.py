"""Runs the server until it is told to stop."""

import asyncio
import logging
import signal
import socket
import ssl
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import uvicorn

from antiphon.core.errors import AudioWarning, InputError
from antiphon.server.app import create_app
from antiphon.server.auth.access import Access
from antiphon.server.ports import Ports
from antiphon.server.service import Service
from antiphon.server.transport.socket_protocol import SocketProtocol

log = logging.getLogger(__name__)

_GOODBYE_S = 1  # for calls to be told that the server is stopping
_SHUTDOWN_S = 3


class Tls(NamedTuple):
    certificate: Path | None = None
    key: Path | None = None  # unless the certificate's file holds it

    def check(self) -> None:
        if self.key and not self.certificate:
            raise InputError("--tls-key needs --tls-cert")
        if self.certificate:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, password="")
            except OSError as error:
                cause = "they must be PEM files that match, with no password" if isinstance(error, ssl.SSLError) else ""
                raise InputError(f"cannot use --tls-cert and --tls-key: {cause or error.strerror}") from None


def listen(host: str, port: int, access: Access) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        access.check_address(str(address[0]))
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}:{port}: {cause}; choose another --host or --port") from None
    # Accepted sockets inherit this. Without it, small events wait 40 ms for one another's acknowledgements.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(host: str, port: int, tls: Tls) -> str:
    return f"{'https' if tls.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


class _Server(uvicorn.Server):
    """On SIGTERM it keeps listening while its calls finish, to refuse new ones clearly and to let old ones resume."""

    def __init__(self, config: uvicorn.Config, service: Service, ports: Ports) -> None:
        super().__init__(config)
        self._service, self._app, self._ports = service, config.app, ports
        self._deadline = 0.0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._ports.start(self._service)
        await super().startup(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig != signal.SIGTERM:
            return super().handle_exit(sig, frame)
        self._deadline = time.monotonic() + (0 if self._service.is_draining else self._service.limits.drain_s)
        self._service.is_draining = True

    async def on_tick(self, counter: int) -> bool:
        is_drained = not self._service.connections or time.monotonic() >= self._deadline
        return await super().on_tick(counter) or (self._service.is_draining and is_drained)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.to_thread(self._service.stop)
        deadline = time.monotonic() + _GOODBYE_S
        while self._service.connections and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        self._ports.stop()
        self._app.state.held.end_all()  # type: ignore[union-attr]
        for connection in list(self.server_state.connections):
            is_stuck = not isinstance(connection, SocketProtocol) or not connection.writable.is_set()
            if is_stuck and not connection.transport.is_closing():
                connection.transport.abort()  # an upload under way, or a client that does not read
        await super().shutdown(sockets)


def serve(listener: socket.socket, service: Service, access: Access, tls: Tls, ports: Ports) -> None:
    warnings.simplefilter("ignore", AudioWarning)  # the client is told, in a header
    config = uvicorn.Config(
        create_app(service, access, network=ports.network),
        log_config=None,
        access_log=False,
        lifespan="off",
        http="h11",  # whatever else is installed; it bounds the headers
        ws=SocketProtocol,
        ws_max_size=service.limits.message_bytes,
        ws_ping_interval=service.limits.ping_s,
        ws_ping_timeout=service.limits.ping_s,
        ws_per_message_deflate=False,  # audio hardly compresses, and the cores are the models'
        timeout_graceful_shutdown=_SHUTDOWN_S,
        ssl_certfile=tls.certificate,
        ssl_keyfile=tls.key,
    )
    config.load()
    if config.ssl:
        config.ssl.num_tickets = 0  # one that arrives during a write breaks Python's threaded socket clients
    server = _Server(config, service, ports)
    signal.signal(signal.SIGTERM, server.handle_exit)  # also before uvicorn listens for it, and after
    host, port = listener.getsockname()[:2]
    log.info("listening on %s", address_of(host, port, tls))
    with ThreadPoolExecutor(1, "antiphon-supervisor") as pool:
        supervising = pool.submit(service.supervise)
        supervising.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            server.run([listener])
        finally:
            service.stop()
    supervising.result()
