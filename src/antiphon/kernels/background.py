"""Lends one of the kernels' threads to a job that runs beside the engine's steps.

A step that waits for memory or for Python gains little from its last core, and a job that multiplies can use all of it.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from antiphon.kernels import backend

T = TypeVar("T")


class Background:
    """One model's, for one job at a time. A job only computes; its result is recorded on the engine's thread."""

    def __init__(self) -> None:
        self.is_possible = backend.is_native() and backend.threads > 1
        self._thread = ThreadPoolExecutor(1, "antiphon-background", initializer=backend.adopt_thread)
        self._running: tuple[Future[Any], Callable[[Any], object]] | None = None

    @property
    def is_busy(self) -> bool:
        """Until the job has been settled."""
        return self._running is not None

    @property
    def is_free(self) -> bool:
        return self.is_possible and not self.is_busy

    def start(self, job: Callable[[], T], record: Callable[[T], object]) -> None:
        """It may decline, and a job that fails is dropped. Either way the work is left for a step to do."""
        if not self.is_free:
            return
        backend.native.set_threads(backend.threads - 1)
        try:
            self._running = self._thread.submit(_then_give_back, job), record
        except RuntimeError:  # executors take no work once the program's main thread has ended
            backend.native.set_threads(backend.threads)

    def settle_if_done(self) -> None:
        if self._running and self._running[0].done():
            self.settle()

    def settle(self) -> None:
        """Waits for the job, which gets this thread's core meanwhile, and records its result."""
        if not self._running:
            return
        (future, record), self._running = self._running, None
        backend.native.set_threads(backend.threads)
        wait([future])
        if not future.exception():
            record(future.result())


def _then_give_back(job: Callable[[], T]) -> T:
    try:
        return job()
    finally:
        backend.native.set_threads(backend.threads)
