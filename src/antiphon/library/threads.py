"""Runs what blocks on a thread of its own, so that asyncio can wait for it."""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

from antiphon.frontend.session import Session, on_new_session
from antiphon.sessions.files import Progress

P = ParamSpec("P")
T = TypeVar("T")

_cancelled: contextvars.ContextVar[Future[None] | None] = contextvars.ContextVar("cancelled", default=None)


def in_thread(function: Callable[[], T], name: str) -> Future[T]:
    """Not in a pool: these wait for long, and a few would fill it. Nor does one keep Python from exiting."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function())
        except StopIteration as error:  # asyncio cannot pass it on
            outcome.set_exception(RuntimeError(f"the function raised {error!r}"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], name=name, daemon=True).start()
    return outcome


def awaitable(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Cancelling it cancels the sessions that the method has opened, and any that it goes on to open."""

    @functools.wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        cancelled: Future[None] = Future()

        def follow(session: Session) -> None:
            cancelled.add_done_callback(lambda _: session.cancel())

        def call() -> T:
            on_new_session.set(follow)
            _cancelled.set(cancelled)
            return method(*args, **kwargs)

        try:
            return await asyncio.wrap_future(in_thread(call, f"antiphon-{method.__name__}"))
        except asyncio.CancelledError:
            cancelled.set_result(None)
            raise

    return run


def until_cancelled(progress: Progress | None) -> Progress:
    """Stops an awaited job that works for long before it opens a session, as the search for speakers does."""
    cancelled = _cancelled.get()

    def tell(done_s: float, total_s: float | None) -> None:
        if cancelled and cancelled.done():
            raise asyncio.CancelledError
        if progress:
            progress(done_s, total_s)

    return tell
