"""What every job has in common: input that waits for room, and a queue of events, for threads and for asyncio."""

import asyncio
import functools
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Concatenate, ParamSpec, TypeVar

from antiphon.audio.format import AudioFormat
from antiphon.core.errors import AntiphonError, BusyError, InputError
from antiphon.core.events import Closed, Event, Restarted
from antiphon.core.inputs import Clear, End, Flush, Item, Options
from antiphon.core.model import Role
from antiphon.engine.messages import OUTPUT_WINDOW_BYTES, size_bytes
from antiphon.frontend.client import Channel, EngineClient
from antiphon.frontend.media import NO_ITEMS, AudioInput, Data, Intake
from antiphon.frontend.playback import RawAudio

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound="Session")

TIME_SLICE_S = 0.002  # that one caller may hold an event loop for


class TimeSlice:
    """For a loop whose awaits may all be ready at once, so that it would never let other callers in."""

    def __init__(self) -> None:
        self._started, self._used_s = time.monotonic(), 0.0

    def resume(self) -> None:
        """The time since the last call went on waiting."""
        self._started = time.monotonic()

    async def share(self) -> None:
        self._used_s += time.monotonic() - self._started
        if self._used_s > TIME_SLICE_S:
            self._used_s = 0
            await asyncio.sleep(0)
        self.resume()


class Watcher:
    """Is told what happens to one session. It must be quick, since all events wait meanwhile."""

    def on_refused(self, error: AntiphonError) -> None: ...
    def on_open(self, channels: Sequence[Channel], live: bool) -> None: ...
    def on_input(self, item: Item) -> None: ...
    def on_output(self, event: Event) -> None: ...
    def on_end(self, error: AntiphonError | None) -> None: ...


new_watcher: ContextVar[Callable[[], Watcher]] = ContextVar("new_watcher", default=Watcher)
on_new_session: ContextVar[Callable[["Session"], object]] = ContextVar("on_new_session", default=lambda session: None)


def atomic(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """No event arrives, and no other thread is in any session, while the method runs. So it must be quick."""

    @functools.wraps(method)
    def locked(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._changed:
            return method(self, *args, **kwargs)

    return locked


class Session:
    """Input goes to the first channel, and by default every channel's events are passed on to the one reader."""

    def __init__(
        self, client: EngineClient, wanted: Sequence[tuple[Role, Options]], intake: Intake | None = None
    ) -> None:
        """Subclasses call this last, because events may arrive as soon as it returns."""
        self._client, self.intake = client, intake or Intake()
        self.timings_s: Counter[str] = Counter()
        self.closed: Closed | None = None
        self._finished = False
        self._outbox: deque[Event] = deque()
        self._outbox_bytes = 0
        self._changed = client.new_condition()
        self._watcher = new_watcher.get()()
        with self._changed:
            try:
                self.channels = client.open(self, wanted, self.intake.transport_cores)
            except BusyError as error:
                self._watcher.on_refused(error)
                raise
            self._watcher.on_open(self.channels, getattr(wanted[0][1], "live", True))
        on_new_session.get()(self)

    # Input

    def push(self, data: Data) -> None:
        self.check_open()
        self.push_items(self.intake.items(data))

    async def apush(self, data: Data) -> None:
        self.check_open()
        if (items := self.intake.items(data)) is not NO_ITEMS:
            await self.apush_items(items)

    def push_items(self, items: Iterable[Item]) -> None:
        for item in items:
            with self._changed:
                self._changed.wait_for(self._has_room)
                self.send(item)

    async def apush_items(self, items: Iterable[Item]) -> None:
        time_slice = None  # most packets make one item or none
        for item in items:  # making them is work too
            if time_slice:
                await time_slice.share()
            if not self._has_room():
                await self.until(self._has_room)
            self.send(item)
            time_slice = time_slice or TimeSlice()

    async def aflush(self, mark: Flush | Clear | None = None) -> None:
        """Ends the turn, once there is room."""
        await self.apush_items([*self.intake.rest(), mark or Flush()])

    @atomic
    def send(self, item: Item) -> None:
        """Does not wait for room, so it is for the few small items that close a turn."""
        self.check_open()
        self.channels[0].push(item)
        self._watcher.on_input(item)

    def raise_error(self) -> None:
        if self.closed and self.closed.error:
            raise self.closed.error

    def check_open(self) -> None:
        self.raise_error()
        if self._finished or self.closed:
            raise InputError("the stream has been finished or cancelled, and takes no more input")

    def finish(self, last_items: Iterable[Item] = ()) -> None:
        items = [*last_items, *self.intake.rest(), End()]
        with self._changed:
            if not self._finished and not self.closed:
                for item in items:
                    self.send(item)
            self._finished = True

    @atomic
    def restart(self) -> None:
        """Drops all that is under way in both directions, and keeps the slot."""
        self.intake.rest()
        self.channels[0].interrupt()
        self.drop_events(lambda event: not isinstance(event, Restarted))
        self.emit(Restarted())

    @atomic
    def cancel(self) -> None:
        self.drop_events(lambda _: True)
        self.end()

    @atomic
    def replace_with(self, start: Callable[[], T]) -> T:
        """The session that `start` opens gets this one's share of the time. If that fails, this one goes on."""
        ticket = self.channels[0].ticket
        was_live, ticket.live = ticket.live, False
        try:
            successor = start()
        finally:
            ticket.live = was_live
        self.cancel()
        return successor

    @atomic
    def abandon(self) -> None:
        """Nobody holds the stream any more, so its slot would stay taken for good."""
        if not self.closed and not self._client.has_leaked:
            self._client.has_leaked = True
            log.warning("a stream was dropped while open, and has been cancelled; finish or cancel each stream")
        self.cancel()

    # Output

    def events(self) -> Iterator[Event]:
        """Raises the stream's error, if it has one, after the events that came before it."""
        yield from iter(self.receive, None)

    def receive(self, timeout_s: float | None = None) -> Event | None:
        """None at the end."""
        while queued := self.wait_for_event(timeout_s):
            if queued is self.closed:
                self.raise_error()
                return None
            if event := self._take(queued):
                return event
        raise TimeoutError("no event came in time")

    async def next_event(self) -> Event | None:
        """None at the end."""
        while (queued := await self._changed.until(self._peek)) is not self.closed:
            if event := self._take(queued):
                return event
        self.raise_error()
        return None

    @atomic
    def peek(self) -> Event | None:
        """The next in the queue, or else the end, or else None."""
        return self._peek()

    @atomic
    def wait_for_event(self, timeout_s: float | None = None) -> Event | None:
        return self._changed.wait_for(self.peek, timeout_s)

    async def until(self, condition: Callable[[], T | None]) -> T:
        return await self._changed.until(condition)

    @atomic
    def drop_events(self, unwanted: Callable[[Event], bool]) -> None:
        self._outbox = deque(event for event in self._outbox if not unwanted(event))
        self._outbox_bytes = sum(map(size_bytes, self._outbox))
        self.on_room()

    # For channels, and for subclasses' atomic methods

    def on_event(self, channel: Channel, event: Event) -> None:
        if not isinstance(event, Closed):
            self.handle(channel, event)
            self.on_room()
            return
        self.timings_s.update(event.timings_s)
        if event.error or not any(channel.is_open for channel in self.channels):
            self.end(event.error)
        else:
            self.handle(channel, event)

    def on_room(self) -> None:
        if self._outbox_bytes < OUTPUT_WINDOW_BYTES // 4:
            for channel in self.channels:
                channel.acknowledge()
        self._changed.notify_all()

    def handle(self, channel: Channel, event: Event) -> None:
        self.emit(event)

    def on_taken(self, queued: Event, event: Event | None) -> None:
        """The reader is being handed `event`, which is what became of `queued`."""

    def emit(self, event: Event) -> None:
        if self.closed is None:
            self._watcher.on_output(event)
            self._outbox.append(event)
            self._outbox_bytes += size_bytes(event)
            self.on_room()

    def end(self, error: AntiphonError | None = None) -> None:
        for channel in self.channels:
            channel.close()
        if self.closed is None:
            self.closed = Closed(error)
            self._watcher.on_end(error)
        self.on_room()

    def _peek(self) -> Event | None:
        return self._outbox[0] if self._outbox else self.closed

    def _has_room(self) -> bool:
        return self.closed is not None or self._finished or self.channels[0].has_room

    def _take(self, queued: Event) -> Event | None:
        event = queued.output.convert(queued) if isinstance(queued, RawAudio) else queued
        with self._changed:
            if not self._outbox or self._outbox[0] is not queued:  # it was dropped meanwhile
                return None
            self._outbox_bytes -= size_bytes(self._outbox.popleft())
            self.on_taken(queued, event)
            self.on_room()
        return event


class AudioSession(Session):
    """One that listens."""

    intake: AudioInput

    def switch_to(self, audio: AudioFormat) -> None:
        """The audio that follows comes in this format."""
        if audio != self.intake.format:
            for rest in self.intake.rest():
                self.send(rest)
            self.intake = type(self.intake)(audio, self.channels[0].model, self.intake.heard_s, self.intake.echo)
