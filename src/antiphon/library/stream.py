"""The one shape of all three jobs: push input, iterate events, finish or cancel."""

import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from typing import Self

from numpy.typing import ArrayLike

from antiphon.core.events import Event, Internal
from antiphon.core.inputs import Flush
from antiphon.frontend.duplex import DuplexSession
from antiphon.frontend.session import Session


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
        """`push` for asyncio. No other method waits, so the rest serve both."""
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

    def __iter__(self) -> Iterator[Event]:
        yield from (event for event in self._session.events() if not isinstance(event, Internal))

    async def __aiter__(self) -> AsyncIterator[Event]:
        while (event := await self._session.next_event()) is not None:
            if not isinstance(event, Internal):
                yield event

    def on_event(self, callback: Callable[[Event], object]) -> Future[None]:
        """Calls `callback` with each event on a thread of its own. The future tells of the end, or of the error."""
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()

        def deliver() -> None:
            try:
                for event in self:
                    callback(event)
            except BaseException as error:
                self.cancel()
                ended.set_exception(error)
            else:
                ended.set_result(None)

        threading.Thread(target=deliver, name="antiphon-events", daemon=True).start()
        return ended

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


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
