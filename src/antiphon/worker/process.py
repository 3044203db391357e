"""A `Host` in a process of its own, so that neither the GIL nor a crash reaches the server's sockets."""

import contextlib
import gc
import itertools
import logging
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from antiphon.core.errors import AntiphonError, ModelError, as_antiphon_error
from antiphon.core.logs import set_up_log
from antiphon.core.model import Loaded
from antiphon.core.settings import ModelSettings
from antiphon.engine.messages import Command, Report
from antiphon.engine.scheduler import Step
from antiphon.registry import Located
from antiphon.text.language import identifier
from antiphon.worker.host import Deliver, Fail, Host, all_of

log = logging.getLogger(__name__)

_EXIT_WAIT_S = 5
_PULSE_S = 0.25
_GATHER_S = 0.003  # between writes, so that many callers share the waking of four threads; a lone one never waits
_BUSY_GATHER_S = 0.008  # for as long as each wait gathers something
_BUFFER_BYTES = 1 << 16


class _News(NamedTuple):
    reports: list[Report]
    steps: list[Step]  # since the last message; a step that reports nothing sends none of its own
    is_pulse: bool  # no lane is stuck


class _Link:
    """Pickles over a socket, a piece at a time, so that both processes work on a large one at once."""

    def __init__(self, end: socket.socket) -> None:
        with end:  # the files keep it open
            self._reader, self._writer = end.makefile("rb", _BUFFER_BYTES), end.makefile("wb", _BUFFER_BYTES)
        self._sending = threading.Lock()

    def send(self, message: Any) -> None:
        with self._sending:
            pickle.dump(message, self._writer, pickle.HIGHEST_PROTOCOL)
            self._writer.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError:  # the other side died in the middle of one
            raise EOFError from None

    def close(self) -> None:
        self._reader.close()
        with contextlib.suppress(OSError):
            self._writer.close()


class Worker:
    """The front end's side. Like a `Host`, it calls `deliver` and `fail` from a thread of its own."""

    def __init__(self, deliver: Deliver, fail: Fail, on_step: Callable[[Step], None]) -> None:
        self._deliver, self._fail, self._on_step = deliver, fail, on_step
        self.pulses = 0
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
        self.pid = self._process.pid
        self._connection, self._closing = _Link(ours), threading.Lock()
        # A thread does the writing, so that a stalled worker cannot stall the event loop.
        self._outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._loaded: queue.SimpleQueue[Loaded | AntiphonError] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in (self._write, self._read)]
        for thread in self._threads:
            thread.start()

    def load(self, located: Located, settings: ModelSettings, measure: bool) -> Loaded:
        self._outgoing.put((located, settings, measure))
        if isinstance(result := self._loaded.get(), AntiphonError):
            raise result
        return result

    def send(self, command: Command) -> None:
        self._outgoing.put(command)

    def kill(self, error: AntiphonError) -> None:
        """Callers are told first, since a process that is stuck in a driver may take long to die."""
        self._fail(error)
        self._process.kill()

    def close(self) -> None:
        """Any thread may call it, any number of times."""
        self._outgoing.put(None)
        self._process.kill()  # it holds nothing that has to be saved
        for thread in self._threads:
            thread.join(_EXIT_WAIT_S)
        with self._closing:
            self._connection.close()

    def _write(self) -> None:
        try:
            gather_s = _GATHER_S
            while None not in (messages := [self._outgoing.get(), *all_of(self._outgoing)]):
                self._connection.send(messages)
                time.sleep(gather_s)
                gather_s = _GATHER_S if self._outgoing.empty() else _BUSY_GATHER_S
        except OSError:
            self._process.kill()  # `_read` reports the death
        except Exception as error:  # half a message may have gone, so the link is of no more use
            log.exception("a message could not be sent to the engine's process")
            self.kill(ModelError(f"the link to the engine's process failed ({type(error).__name__})"))

    def _read(self) -> None:
        try:
            while True:
                message = self._connection.receive()
                self._take(message) if isinstance(message, _News) else self._loaded.put(message)
        except (EOFError, OSError):
            pass
        finally:
            self._process.kill()
            error = ModelError(f"the engine's process ended {_how(self._process.wait())}")
            self._loaded.put(error)
            self._fail(error)

    def _take(self, news: _News) -> None:
        self.pulses += news.is_pulse
        if news.reports:
            self._deliver(news.reports)
        for step in news.steps:
            self._on_step(step)


def _how(status: int) -> str:
    if status >= 0:
        return f"with status {status}"
    # That signal is how the system deals with a lack of memory. The others are crashes.
    hint = "; it may lack memory" if status == -signal.SIGKILL else ""
    return f"on signal {-status} ({signal.strsignal(-status)}){hint}"


def serve(descriptor: int) -> None:
    """The worker's side. It ends when the front end goes, however that happens."""
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group; the front end decides when to stop
        signal.signal(number, signal.SIG_IGN)
    set_up_log()
    connection, lock = _Link(socket.socket(fileno=descriptor)), threading.Lock()
    steps: queue.SimpleQueue[Step] = queue.SimpleQueue()

    def tell(reports: list[Report], is_pulse: bool = False) -> None:
        with lock:
            connection.send(_News(reports, all_of(steps), is_pulse))

    def beat() -> None:
        with contextlib.suppress(OSError):
            while True:
                tell([], host.has_moved())
                time.sleep(_PULSE_S)
        os._exit(0)  # the front end has gone, perhaps in the middle of a load

    host = Host(tell, lambda _: os._exit(1), steps.put)
    threading.Thread(target=beat, name="antiphon-pulse", daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        for message in itertools.chain.from_iterable(iter(connection.receive, None)):
            if not isinstance(message, tuple):
                host.send(message)
                continue
            try:
                loaded = host.load(*message)
                if loaded.info.role == "tts":
                    identifier()  # or the first reply would wait most of a second for it
                connection.send(loaded)
                gc.collect()
                gc.freeze()  # a full collection would walk all of torch in the middle of a call
            except Exception as error:
                connection.send(as_antiphon_error(error))
    os._exit(0)
