"""Choose, run, record: the earliest deadline picks the kind of step, and every stream that needs that kind joins."""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from antiphon.core.errors import AntiphonError, BusyError, as_antiphon_error
from antiphon.core.events import Closed
from antiphon.core.model import Model, Outcome, Pending, Work, finished
from antiphon.engine.busy import Busy
from antiphon.engine.costs import StepCosts
from antiphon.engine.lateness import Lateness
from antiphon.engine.messages import (
    OUTPUT_WINDOW_BYTES,
    Acknowledge,
    Close,
    Command,
    Interrupt,
    Open,
    Output,
    Push,
    Report,
)
from antiphon.engine.stream import ScheduledStream

log = logging.getLogger(__name__)

_MAX_STEP_S = 0.04  # even with nothing due: live input may arrive at any moment
_LOW_S = 0.8  # of audio in a listener's hand: some of a voice's steps
_NEARLY_FREE = 1.5  # a batch may always cost this many times its first stream


class Step(NamedTuple):
    model: str
    kind: str
    streams: int
    seconds: float
    missed: int = 0  # how many of its streams were due before it ended


class Ready(NamedTuple):
    scheduled: ScheduledStream
    work: Work
    due: float


class Flight(NamedTuple):
    batch: list[Ready]
    pending: Pending
    started: float


class Scheduler:
    """Synchronous, and for one thread. Commands apply between steps, so a slot is never freed while in use."""

    def __init__(
        self,
        clock: Callable[[], float],
        on_step: Callable[[Step], None] | None = None,
        check_device: Callable[[str], None] = lambda device: None,
    ) -> None:
        """`check_device` is called after an unforeseen error. What it raises stops the scheduler."""
        self._clock, self._on_step, self._check_device = clock, on_step, check_device
        self._models: dict[str, Model] = {}
        self._streams: dict[int, ScheduledStream] = {}
        self._reports: list[Report] = []
        self._costs, self._lateness, self._busy = StepCosts(), Lateness(), Busy()
        self._steps = 0
        self._flight: Flight | None = None  # while a GPU works on one step, the next is prepared

    def add_model(self, model: Model) -> None:
        self._models[model.info.key] = model

    def free_slots(self, model: str) -> list[int]:
        used = {scheduled.slot for scheduled in self._streams.values() if scheduled.model is self._models[model]}
        return [slot for slot in range(self._models[model].info.slots) if slot not in used]

    def take_reports(self) -> list[Report]:
        reports = self._reports.copy()
        self._reports.clear()
        return reports

    def submit(self, command: Command) -> None:
        if not isinstance(command, (Push, Acknowledge)) and self._is_flying(command.fence.stream):
            self._land()
        if isinstance(command, Open):
            return self._open(command)
        scheduled = self._streams.get(command.fence.stream)
        if scheduled is None or scheduled.fence.incarnation != command.fence.incarnation:
            return  # its stream is gone, and has been told so
        try:
            if isinstance(command, Push):
                scheduled.accept(command, self._clock())
            elif isinstance(command, Interrupt):
                scheduled.interrupt(command.fence.epoch)
            elif isinstance(command, Close):
                self._close(scheduled)
            else:
                scheduled.unread_bytes -= command.size_bytes
        except Exception as error:
            self._land()
            if scheduled.fence.stream in self._streams:
                self._close(scheduled, error)

    def tick(self, now: float) -> bool:
        """Runs a step, or starts or finishes one on a GPU. False: there is nothing to do before the next command."""
        if self._flight and self._flight.pending.is_done():
            self._land()
            return True
        flying = {entry.scheduled for entry in self._flight.batch} if self._flight else set()
        members = [scheduled for scheduled in self._streams.values() if scheduled not in flying]
        ready = [entry for scheduled in members if (entry := self._ready(scheduled, now))]
        waiting = ready + (self._flight.batch if self._flight else [])
        if late := self._lateness.note(now, now - min([entry.due for entry in waiting if entry.due], default=now)):
            self._reports.append(replace(late, models=tuple(self._models)))
        batch = self._choose(ready, now) if ready else []
        if self._flight and not (batch and self._may_overlap(self._flight, batch, now)):
            self._land()
        elif batch:
            self._run(batch)
        return bool(batch or flying)

    def _ready(self, scheduled: ScheduledStream, now: float) -> Ready | None:
        try:
            if scheduled.queue:
                scheduled.feed()
            work = scheduled.stream.next(now)
        except Exception as error:
            self._close(scheduled, error)
            return None
        if work is None and scheduled.ended:
            self._close(scheduled)
        if scheduled.unread_bytes >= OUTPUT_WINDOW_BYTES or (
            work and work.is_optional and not self._busy.has_time(now)
        ):
            work = None
        due = scheduled.due(work, now)
        return Ready(scheduled, work, due) if work else None

    def _choose(self, ready: list[Ready], now: float) -> list[Ready]:
        # Among equals, which all files are, the one that has waited longest goes first.
        first, *rest = sorted(ready, key=attrgetter("due", "scheduled.last_step"))
        model, kind = first.scheduled.model, first.work.kind
        if model.info.own_lane:
            # A gap is worse than a late start, and these steps are long, so speech that runs low goes first.
            return [next((own for own in (first, *rest) if own.work.is_playing and own.due < now + _LOW_S), first)]
        alike = [entry for entry in rest if entry.scheduled.model is model and entry.work.kind == kind]
        others = (e.due for e in rest if e.scheduled.model is not model or e.work.kind != kind)
        others_due = next(others, math.inf) if len(alike) < len(rest) else math.inf
        key, size = model.info.key, first.work.size
        alone_s = self._costs.estimate_s(key, kind, size)
        limit_s = max(_NEARLY_FREE * alone_s, min(_MAX_STEP_S, others_due - now, first.due - now))
        # Once a deadline is lost, small batches only lose the next ones too. So all who would come next anyway join.
        is_late = 0 < first.due < now + alone_s
        batch, estimate_s = [first], functools.cache(lambda bits: self._costs.estimate_s(key, kind, 1 << bits - 1))
        for entry in alike:
            cost_s = estimate_s((size + entry.work.size).bit_length())
            if cost_s <= limit_s or (is_late and cost_s <= _MAX_STEP_S and entry.due <= others_due):
                batch.append(entry)
                size += entry.work.size
        return batch

    def _may_overlap(self, flight: Flight, batch: list[Ready], now: float) -> bool:
        """Streams that need the same kind would rather join the next batch, and no result may be kept waiting."""
        if (batch[0].scheduled.model, batch[0].work.kind) == (
            flight.batch[0].scheduled.model,
            flight.batch[0].work.kind,
        ):
            return False
        return self._estimate_s(batch) <= max(self._estimate_s(flight.batch), flight.batch[0].due - now)

    def _estimate_s(self, batch: list[Ready]) -> float:
        size = sum(entry.work.size for entry in batch)
        return self._costs.estimate_s(batch[0].scheduled.model.info.key, batch[0].work.kind, size)

    def _run(self, batch: list[Ready]) -> None:
        started = self._clock()
        result = self._step(batch[0].scheduled.model, batch[0].work.kind, [entry.scheduled for entry in batch])
        if not isinstance(result, Pending):
            return self._record(batch, result, started)
        if self._flight:
            self._land()
            started = self._clock()  # the device gets to it only now
        self._flight = Flight(batch, result, started)

    def _land(self) -> None:
        flight, self._flight = self._flight, None
        if flight is None:
            return
        outcomes: list[Outcome]
        try:
            outcomes = flight.pending.finish()
        except Exception as error:  # the device's, so there is no telling whose
            outcomes = [error] * len(flight.batch)
        self._record(flight.batch, outcomes, flight.started)

    def _is_flying(self, stream: int) -> bool:
        return self._flight is not None and any(entry.scheduled.fence.stream == stream for entry in self._flight.batch)

    def _record(self, batch: list[Ready], outcomes: list[Outcome], started: float) -> None:
        model, kind = batch[0].scheduled.model, batch[0].work.kind
        seconds, size = (ended := self._clock()) - started, sum([entry.work.size for entry in batch])
        self._costs.record(model.info.key, kind, size, seconds)
        self._busy.add(seconds if batch[0].due < math.inf else 0, ended)
        self._steps += 1
        timing = f"{model.info.role}.{kind}"
        for (scheduled, work, _), outcome in zip(batch, outcomes, strict=True):
            scheduled.last_step = self._steps
            scheduled.charge(timing, seconds * work.size / size, ended)
            if isinstance(outcome, Exception):
                self._close(scheduled, outcome)
            else:
                for event in outcome:
                    scheduled.emit(event)
        if self._on_step:
            missed = sum([0 < entry.due < ended for entry in batch])
            self._on_step(Step(model.info.name, kind, len(batch), seconds, missed))

    def _step(self, model: Model, kind: str, members: list[ScheduledStream]) -> list[Outcome] | Pending:
        try:
            return model.step(kind, [scheduled.stream for scheduled in members])
        except Exception as error:
            if len(members) == 1:
                return [error]
        return [finished(self._step(model, kind, [scheduled]))[0] for scheduled in members]

    def _open(self, command: Open) -> None:
        if (old := self._streams.get(command.fence.stream)) is not None:
            if old.fence.incarnation >= command.fence.incarnation:
                return
            self._close(old)
        try:
            model, free = self._models[command.model], self.free_slots(command.model)
            if not free:
                raise BusyError(f"all slots of {command.model} are in use; try again shortly")
            stream = model.open(free[0], command.options)  # the lowest, so that high slots stay untouched memory
            if command.snapshot is not None:
                stream.restore(command.snapshot)
        except Exception as error:
            self._reports.append(Output(command.fence, Closed(self._reported(error, self._models.get(command.model)))))
        else:
            self._streams[command.fence.stream] = ScheduledStream(model, free[0], stream, command.fence, self._reports)

    def _close(self, scheduled: ScheduledStream, error: Exception | None = None) -> None:
        del self._streams[scheduled.fence.stream]
        scheduled.emit(Closed(self._reported(error, scheduled.model) if error else None, dict(scheduled.timings_s)))

    def _reported(self, error: Exception, model: Model | None) -> AntiphonError:
        if not isinstance(error, AntiphonError):
            log.error("a stream failed", exc_info=error)
            if model:
                self._check_device(model.info.device)
        return as_antiphon_error(error)
