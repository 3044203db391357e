"""Lends one of the kernels' threads to a job that runs beside the engine's steps.

A step that waits for memory or for Python gains little from its last core, and a job that multiplies can use all of it.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from antiphon.kernels import backend

T = TypeVar("T")


def is_possible() -> bool:
    return backend.is_native() and backend.threads > 1


class Background:
    """For one job at a time."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "antiphon-background", initializer=backend.adopt_thread)

    def start(self, job: Callable[[], T]) -> Future[T] | None:
        """None once the program's main thread has ended, after which executors take no work."""
        backend.native.set_threads(backend.threads - 1)
        try:
            return self._thread.submit(_then_give_back, job)
        except RuntimeError:
            backend.native.set_threads(backend.threads)
            return None

    def finish(self, future: Future[T]) -> None:
        """The job gets the core of the thread that waits for it."""
        if not future.done():
            backend.native.set_threads(backend.threads)
            wait([future])


def _then_give_back(job: Callable[[], T]) -> T:
    try:
        return job()
    finally:
        backend.native.set_threads(backend.threads)
