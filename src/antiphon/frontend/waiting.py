"""Lets threads and asyncio's tasks wait for the same state."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Condition(threading.Condition):
    """Tasks can wait for it too, on any event loop."""

    def __init__(self, lock: "threading.RLock | None" = None) -> None:
        super().__init__(lock)
        self._sleepers: set[asyncio.Future[None]] = set()

    async def until(self, predicate: Callable[[], T | None]) -> T:
        """Call it without the lock. It takes nothing, so cancelling it loses nothing."""
        while True:
            with self:
                if result := predicate():
                    return result
                sleeper = asyncio.get_running_loop().create_future()
                self._sleepers.add(sleeper)
            try:
                await sleeper
            except asyncio.CancelledError:
                with self:
                    self._sleepers.discard(sleeper)
                raise

    def notify_all(self) -> None:
        super().notify_all()
        while self._sleepers:
            sleeper = self._sleepers.pop()
            with contextlib.suppress(RuntimeError):  # its loop has closed
                sleeper.get_loop().call_soon_threadsafe(_wake, sleeper)


def _wake(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)
