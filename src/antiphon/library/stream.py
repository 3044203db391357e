"""The one shape of all three jobs: push input, iterate events, finish or cancel."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Self

from numpy.typing import ArrayLike

from antiphon.core.events import Event, Internal
from antiphon.core.inputs import Flush
from antiphon.frontend.duplex import DuplexSession
from antiphon.frontend.session import Session
from antiphon.library.threads import in_thread


class Stream:
    """Made by an `Engine`. One thread or task may push while another reads."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # The collector may run anywhere, even inside the session's own code, so a thread does the work.
        weakref.finalize(self, _abandon_soon, session).atexit = False

    @property
    def chunk_s(self) -> float:
        """The length of audio chunk that the model prefers, or 0 if it has none. Any length works."""
        return self._session.channels[0].model.chunk_s

    @property
    def timings_s(self) -> dict[str, float]:
        """The engine's time for this stream by stage, such as "asr.encode". Complete once the events have ended."""
        return dict(self._session.timings_s)

    def push(self, data: ArrayLike | bytes | str) -> None:
        """Mono samples (floats, int16 or PCM16 bytes), text or codes. Waits while the stream is far behind."""
        self._session.push(data)

    async def apush(self, data: ArrayLike | bytes | str) -> None:
        """`push` for asyncio."""
        await self._session.apush(data)

    def flush(self) -> None:
        """Ends the turn here and keeps the stream open."""
        for item in (*self._session.intake.rest(), Flush()):
            self._session.send(item)

    def finish(self) -> None:
        """Says that no more input comes. The events end once all of it has been dealt with."""
        self._session.finish()

    def cancel(self) -> None:
        """Ends the stream at once and frees its slot. No further event is delivered."""
        self._session.cancel()

    def receive(self, timeout_s: float | None = None) -> Event | None:
        """The next event, or None once they have ended. After a `TimeoutError` the stream goes on."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        while isinstance(event := self._session.receive(deadline and deadline - time.monotonic()), Internal):
            self._note(event, None)
        return event

    async def areceive(self, timeout_s: float | None = None) -> Event | None:
        """`receive` for asyncio. Cancelling it loses no event."""
        async with asyncio.timeout(timeout_s):
            while isinstance(event := await self._session.next_event(), Internal):
                self._note(event, asyncio.get_running_loop())
        return event

    def __iter__(self) -> Iterator[Event]:
        return iter(self.receive, None)

    def __aiter__(self) -> Self:
        return self  # a generator would end when a wait for it timed out

    async def __anext__(self) -> Event:
        if (event := await self.areceive()) is None:
            raise StopAsyncIteration
        return event

    def on_event(self, callback: Callable[[Event], object]) -> Future[None]:
        """Calls `callback` with each event on a thread of its own. The future tells of the end, or of the error."""

        def deliver() -> None:
            try:
                for event in self:
                    callback(event)
            except BaseException:
                self.cancel()
                raise

        return in_thread(deliver, "antiphon-events")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()

    def _note(self, event: Internal, loop: asyncio.AbstractEventLoop | None) -> None:
        """The reader has passed an event that it is not shown. `loop` is its own, if it has one."""


def _abandon_soon(session: Session) -> None:
    if session.closed is None:
        threading.Thread(target=session.abandon, daemon=True).start()


class DuplexStream(Stream):
    def __init__(self, session: DuplexSession) -> None:
        super().__init__(session)
        self._text_tokens = session.text_tokens

    @property
    def text_tokens(self) -> list[int]:
        """The text token of every step so far, padding included."""
        return self._text_tokens.tolist()
