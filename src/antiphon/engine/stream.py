"""The scheduler's record of one stream: its slot, its fence, its two bounded queues and its deadline."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from antiphon.audio.playout import Playout
from antiphon.core.errors import InputError
from antiphon.core.events import Event, Refused
from antiphon.core.inputs import End, Item, Options
from antiphon.core.model import Model, ModelStream, Work
from antiphon.engine.messages import INPUT_WINDOW_BYTES, Acknowledge, Fence, Output, Push, Report, size_bytes

_MAX_QUEUED_BYTES = 4 * INPUT_WINDOW_BYTES  # only a front end that ignores its window gets here
_BURST_S = 1.0  # of audio that may come early, and still count from when it came
_OWN_WORK_S = 1.0  # that one deadline may claim; after that, the stream queues anew for each step
_FAR_S = 3.0  # work that is due later than this takes turns with files


@dataclass(eq=False, slots=True)
class ScheduledStream:
    model: Model
    slot: int
    stream: ModelStream
    fence: Fence  # of the next output
    reports: list[Report]  # the scheduler's
    queue: deque[tuple[Item, float]] = field(default_factory=deque)  # with the time of arrival
    queued_bytes: int = 0
    taken_bytes: int = 0  # not acknowledged yet
    unread_bytes: int = 0  # of output
    last_sequence: int = -1
    ended: bool = False  # the model has been given the End
    last_step: int = 0
    timings_s: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    _input: Playout = field(default_factory=Playout)  # the audio so far, had it come in real time
    _asked: float | None = None  # the deadline that the stream named last
    _served_s: float = 0.0  # towards that one
    _served_at: float = 0.0
    _excused_s: float = 0.0  # of a backlog that is not the machine's doing

    def accept(self, push: Push, now: float) -> None:
        if push.fence.sequence <= self.last_sequence:
            return  # a repeat
        self.last_sequence = push.fence.sequence
        self.queued_bytes += size_bytes(push.item)
        if self.queued_bytes > _MAX_QUEUED_BYTES:
            raise InputError("input came faster than the stream had room for")
        if push.fence.epoch != self.fence.epoch:
            self._refuse(push.item, f"input of epoch {push.fence.epoch} is stale: the stream is in {self.fence.epoch}")
        elif self.ended or (self.queue and isinstance(self.queue[-1][0], End)):
            self._refuse(push.item, "input came after the end of the stream")
        else:
            self.queue.append((push.item, self._arrival(push.item, now)))

    def feed(self) -> None:
        while self.queue and self.stream.wants_input():
            item, arrived = self.queue.popleft()
            self._acknowledge(item)
            self.stream.push(item, arrived)
            self.ended = isinstance(item, End)

    def due(self, work: Work | None, now: float) -> float:
        """The stream's own deadline, moved so that it cannot claim the time of others. Infinite if there is none.

        A stream that has waited for its prompt, its reader or its text is late already, and one that needs far more
        work than usual becomes so. Neither is overload.
        """
        asked = work.due if work else None
        if asked is None:
            if work is None and not self.queue:
                self._input.stop(now)
            self._asked = None
            return math.inf
        if not asked:
            return 0.0
        behind_s = now - asked if now > asked else 0.0
        if self._asked is None or behind_s < self._excused_s:
            self._excused_s = behind_s
        if asked != self._asked:
            self._asked, self._served_s = asked, 0.0
        due = asked + self._excused_s
        if self._served_s > _OWN_WORK_S:
            due = max(due, self._served_at)
        return due if due < now + _FAR_S else math.inf

    def charge(self, timing: str, seconds: float, now: float) -> None:
        self.timings_s[timing] += seconds
        self._served_s, self._served_at = self._served_s + seconds, now

    def interrupt(self, epoch: int) -> None:
        if epoch <= self.fence.epoch:
            return
        self._input = Playout()
        self.fence = self.fence._replace(epoch=epoch)
        queue, self.queue = self.queue, deque()
        for item, arrived in queue:
            if isinstance(item, Options | End):  # settings and the end outlive a cancelled turn
                self.queue.append((item, arrived))
            else:
                self._acknowledge(item)
        self.stream.interrupt()

    def emit(self, event: Event) -> None:
        self.reports.append(Output(self.fence, event))
        self.unread_bytes += size_bytes(event)
        self.fence = self.fence.next()

    def _arrival(self, item: Item, now: float) -> float:
        """Audio that comes faster than it is spoken counts as coming at that pace."""
        arrived = max(now, self._input.runs_dry - _BURST_S)
        if isinstance(item, np.ndarray) and self.model.info.sample_rate:
            self._input.add(item.size / self.model.info.sample_rate, now)
        return arrived

    def _refuse(self, item: Item, reason: str) -> None:
        self._acknowledge(item)
        self.emit(Refused(InputError(reason)))

    def _acknowledge(self, item: Item) -> None:
        self.queued_bytes -= (size := size_bytes(item))
        self.taken_bytes += size
        if self.taken_bytes >= INPUT_WINDOW_BYTES // 4:
            self.reports.append(Acknowledge(self.fence, self.taken_bytes))
            self.taken_bytes = 0
