"""The scheduler's record of one stream: its slot, its fence and its two bounded queues."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from antiphon.core.errors import InputError
from antiphon.core.events import Event, OutputEnded, Refused, Transcript
from antiphon.core.inputs import End, Item, Options
from antiphon.core.model import Model, ModelStream
from antiphon.engine.messages import INPUT_WINDOW_BYTES, Acknowledge, Fence, Output, Push, Report, size_bytes

_MAX_QUEUED_BYTES = 4 * INPUT_WINDOW_BYTES  # only a front end that ignores its window gets here


@dataclass(eq=False)
class Seat:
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
            self.queue.append((push.item, now))

    def feed(self) -> None:
        while self.queue and self.stream.wants_input():
            item, arrived = self.queue.popleft()
            self._acknowledge(item)
            self.stream.push(item, arrived)
            self.ended = isinstance(item, End)

    def interrupt(self, epoch: int) -> None:
        if epoch <= self.fence.epoch:
            return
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
        turn = self.fence.turn + isinstance(event, Transcript | OutputEnded)
        self.fence = self.fence._replace(turn=turn, sequence=self.fence.sequence + 1)

    def _refuse(self, item: Item, reason: str) -> None:
        self._acknowledge(item)
        self.emit(Refused(InputError(reason)))

    def _acknowledge(self, item: Item) -> None:
        self.queued_bytes -= size_bytes(item)
        self.taken_bytes += size_bytes(item)
        if self.taken_bytes >= INPUT_WINDOW_BYTES // 4:
            self.reports.append(Acknowledge(self.fence, self.taken_bytes))
            self.taken_bytes = 0
