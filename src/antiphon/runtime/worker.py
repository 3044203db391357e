"""A `Host` in a process of its own, so that neither the GIL nor a crash reaches the server's sockets."""

import contextlib
import logging
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

from antiphon.core.errors import AntiphonError, ModelError, as_antiphon_error
from antiphon.core.model import LoadOptions, ModelInfo
from antiphon.engine.messages import Command
from antiphon.runtime.host import Deliver, Fail, Host
from antiphon.runtime.registry import Located

_EXIT_WAIT_S = 5


class Worker:
    """The front end's side. Like a `Host`, it calls `deliver` and `fail` from a thread of its own."""

    def __init__(self, deliver: Deliver, fail: Fail) -> None:
        self._deliver, self._fail = deliver, fail
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
        self._connection, self._closing = Connection(ours.detach()), threading.Lock()
        # A thread does the writing, so that a stalled worker cannot stall the event loop.
        self._outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._loaded: queue.SimpleQueue[ModelInfo | AntiphonError] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in (self._write, self._read)]
        for thread in self._threads:
            thread.start()

    def load(self, located: Located, options: LoadOptions) -> ModelInfo:
        self._outgoing.put((located, options))
        if isinstance(result := self._loaded.get(), AntiphonError):
            raise result
        return result

    def send(self, command: Command) -> None:
        self._outgoing.put(command)

    def close(self) -> None:
        """Any thread may call it, any number of times."""
        self._outgoing.put(None)
        self._process.kill()  # it holds nothing that has to be saved
        for thread in self._threads:
            thread.join(_EXIT_WAIT_S)
        with self._closing:
            self._connection.close()

    def _write(self) -> None:
        with contextlib.suppress(OSError):  # `_read` reports the death
            while (message := self._outgoing.get()) is not None:
                self._connection.send(message)

    def _read(self) -> None:
        try:
            while True:
                message = self._connection.recv()
                self._deliver(message) if isinstance(message, list) else self._loaded.put(message)
        except (EOFError, OSError):
            pass
        finally:
            self._process.kill()
            error = ModelError(f"the engine's process ended with status {self._process.wait()}; it may lack memory")
            self._loaded.put(error)
            self._fail(error)


def serve(descriptor: int) -> None:
    """The worker's side. It ends when the front end goes, however that happens."""
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group; the front end decides when to stop
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="%(levelname)s: %(message)s")
    connection, lock = Connection(descriptor), threading.Lock()

    def send(message: Any) -> None:
        with lock:
            connection.send(message)

    host = Host(send, lambda _: os._exit(1))
    with contextlib.suppress(EOFError, OSError):
        while True:
            message = connection.recv()
            if not isinstance(message, tuple):
                host.send(message)
                continue
            try:
                send(host.load(*message))
            except Exception as error:
                send(as_antiphon_error(error))
    os._exit(0)
