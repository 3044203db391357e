"""Runs the server until it is told to stop."""

import logging
import signal
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from antiphon.core.errors import AudioWarning, InputError
from antiphon.server.app import create_app
from antiphon.server.service import Service

log = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 21 << 20  # OpenAI's 15 MiB of audio, in base64
_SHUTDOWN_S = 5


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}:{port}: {cause}; choose another --host or --port") from None
    # Accepted sockets inherit this. Without it, small events wait 40 ms for one another's acknowledgements.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(listener: socket.socket, service: Service, api_key: str | None) -> None:
    warnings.simplefilter("ignore", AudioWarning)  # the client is told, in a header
    config = uvicorn.Config(
        create_app(service, api_key),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws_max_size=_MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # audio hardly compresses, and the cores are the models'
        timeout_graceful_shutdown=_SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    host, port = listener.getsockname()[:2]
    log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    # uvicorn raises the signal again once it has stopped, and the worker has yet to be ended then.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    with ThreadPoolExecutor(1, "antiphon-supervisor") as pool:
        supervising = pool.submit(service.supervise)
        supervising.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            server.run([listener])
        finally:
            service.stop()
    supervising.result()
