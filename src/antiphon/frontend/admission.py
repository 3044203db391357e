"""Decides in the front end, and so at once, whether there is the time and the memory for a caller."""

import bisect
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from antiphon.core.cores import usable_cores
from antiphon.core.errors import BusyError, InputError
from antiphon.core.model import ModelInfo

FIRST_AUDIO_S = 1.0  # speech that could not start within this is refused
_QUEUE_BYTES = 16 << 20  # a stream's windows and buffers, in both processes
_FRONT_END = "front end"  # counted as a device, since its one thread carries the audio of all calls
_FRONT_END_CORES = 0.7
_WARY_S = 10  # for how long lateness overrules what was measured at start-up


@dataclass(eq=False)
class Ticket:
    """One caller's claim."""

    models: tuple[ModelInfo, ...]  # in which it still holds a slot
    live: bool
    admitted: float
    transport_cores: float = 0
    relay_cores: float = 0  # mostly in a proxy, so not on the front end's thread
    is_conversation: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_conversation = {"asr", "tts"} <= {model.role for model in self.models}


class Admission:
    """Only the client changes it. Any thread may read it, since a change replaces a tuple and never edits one."""

    def __init__(
        self,
        allow_slow: bool = False,
        max_streams: int | None = None,
        clock: Callable[[], float] = time.monotonic,
        expects_calls: bool = False,  # so slots are kept for them even where nothing was measured
        cores: int | None = None,  # for a replica, which has only a part of its machine
        relay_cores: float = 0,  # that each live call takes to get here, beside its own transport
    ) -> None:
        if max_streams is not None and max_streams < 1:
            raise InputError(f"max_streams must be at least 1, not {max_streams}")
        self.allow_slow, self._max_streams, self._clock = allow_slow, max_streams or math.inf, clock
        self._expects_calls, self._cores, self._relay_cores = expects_calls, cores or usable_cores(), relay_cores
        self.free_bytes: float = math.inf  # of the host, with no stream open
        self._tickets: tuple[Ticket, ...] = ()  # the oldest first
        self._touched: Counter[ModelInfo] = Counter()  # a slot that has been used stays resident
        self._ceilings: dict[tuple[str, ...], tuple[int, float]] = {}  # by a late lane's models: calls, and until when

    @property
    def taken(self) -> Counter[str]:
        """Slots, by the model's key."""
        return Counter(model.key for ticket in self._tickets for model in ticket.models)

    def loads(self) -> dict[str, float]:
        """The share of each device's time that the live callers have been promised."""
        return _loads(_calls(self._tickets), self._cores)

    def capacity(self, models: Sequence[ModelInfo]) -> int:
        """How many live callers of these models it would admit if there were no others."""
        return self._fitting(models, ())

    def room(self, models: Sequence[ModelInfo]) -> int:
        """How many more it would admit now."""
        must_wait = self._reason_to_wait(Ticket(tuple(models), True, self._clock()))
        return 0 if must_wait else self._fitting(models, self._tickets)

    def has_files(self, model: ModelInfo) -> bool:
        return any(not ticket.live and model in ticket.models for ticket in self._tickets)

    def has_room_for_file(self, model: ModelInfo) -> bool:
        ticket = Ticket((model,), False, self._clock())
        return not (self._shortage([*self._tickets, ticket]) or self._reason_to_wait(ticket))

    def reserve(self, models: Sequence[ModelInfo], live: bool = True, transport_cores: float = 0) -> Ticket:
        """A slot of each model, or none at all."""
        ticket = Ticket(tuple(models), live, self._clock(), transport_cores, self._relay_cores)
        if reason := self._shortage([*self._tickets, ticket]) or self._reason_to_wait(ticket):
            raise BusyError(reason)
        self._tickets += (ticket,)
        self._touched = self._touched | _slots(self._tickets)
        return ticket

    def release(self, ticket: Ticket, model: ModelInfo) -> None:
        ticket.models = tuple(held for held in ticket.models if held is not model)
        if not ticket.models:
            self._tickets = tuple(other for other in self._tickets if other is not ticket)

    def exchange(self, ticket: Ticket, held: ModelInfo, wanted: ModelInfo) -> None:
        """Without room for the wanted model, the caller keeps the one that it holds."""
        changed = replace(ticket, models=tuple(wanted if model is held else model for model in ticket.models))
        if reason := self._shortage([*(other for other in self._tickets if other is not ticket), changed]):
            raise BusyError(reason)
        ticket.models = changed.models
        self._touched = self._touched | _slots(self._tickets)

    def shed(self, excess: float, lane: tuple[str, ...]) -> list[Ticket]:
        """The lane with these models has this share of live work too much. Returns its newest callers, who go."""
        if self.allow_slow:
            return []
        calls = _on_lane(_calls(self._tickets), lane)
        ceiling = len(calls) - math.ceil(excess * len(calls))
        self._ceilings = self._ceilings | {lane: (ceiling, self._clock() + _WARY_S)}
        return calls[ceiling:]

    def _fitting(self, models: Sequence[ModelInfo], beside: Sequence[Ticket]) -> int:
        def is_too_many(count: int) -> bool:
            return bool(self._shortage([*beside, *[Ticket(tuple(models), True, 0, 0, self._relay_cores)] * count]))

        return bisect.bisect(range(1, min(model.slots for model in models) + 1), False, key=is_too_many)

    def _shortage(self, tickets: list[Ticket]) -> str | None:
        """Why these callers, of whom the last is new, cannot be served together."""
        new, calls, slots = tickets[-1], _calls(tickets), _slots(tickets)
        for model in new.models:
            if new.live and not model.keeps_up and not self.allow_slow:
                return (
                    f"{model.name} needs {model.costs.load(1):.1f} s here for each second of a live call; "
                    "files still work, and --allow-slow admits the call anyway"
                )
            if slots[model] > model.slots:
                return f"all {model.slots} slots of {model.name} are in use; try again shortly"
        # Each model's first slot was checked when it loaded.
        if len(tickets) > 1 and _resident_bytes(self._touched | slots) + len(tickets) * _QUEUE_BYTES > self.free_bytes:
            return "there is no memory for another stream; try again shortly"
        if new.live and len(calls) > self._max_streams:
            return f"the limit of {self._max_streams} live streams has been reached; try again shortly"
        # A sole caller may need more, since a conversation's stages mostly take turns.
        if new.live and len(calls) > 1 and not self.allow_slow:
            loads = _loads(calls, self._cores)
            devices = [*(model.device for model in new.models), *(("cpu", _FRONT_END) if new.transport_cores else ())]
            devices += ["cpu"] if new.relay_cores else []
            if any(loads[device] > 1 for device in devices):
                return f"another call would not stay in real time beside the {len(calls) - 1} open; try again shortly"
        return None

    def _reason_to_wait(self, new: Ticket) -> str | None:
        if not new.live:
            files = _slots(ticket for ticket in self._tickets if not ticket.live)
            full = [model.name for model in new.models if files[model] >= model.slots - self._kept_for_calls(model)]
            return f"the rest of {full[0]}'s slots are kept for live calls; try again shortly" if full else None
        if self.allow_slow:
            return None
        calls = _calls(self._tickets)
        for lane, (ceiling, until) in self._ceilings.items():
            if new.admitted < until and _on_lane([new], lane) and len(_on_lane(calls, lane)) >= ceiling:
                return "this machine has just been late with its calls; try again shortly"
        starting = [c for c in calls if c.models == new.models and new.admitted - c.admitted < FIRST_AUDIO_S]
        if starting and len(new.models) == 1 and (len(starting) + 1) * new.models[0].costs.start_s > FIRST_AUDIO_S:
            return f"so many have just asked for speech that it could not start in {FIRST_AUDIO_S:g} s; try again"
        return None

    def _kept_for_calls(self, model: ModelInfo) -> int:
        if self.allow_slow and self._expects_calls:
            return int(min(model.slots // 2, self._max_streams))
        fitting = int(1 / turn) if (turn := model.costs.turn_load) else sum(load <= 1 for load in model.costs.loads)
        return min(model.slots // 2, max(fitting, bool(model.costs.loads) and model.keeps_up))


def _calls(tickets: Iterable[Ticket]) -> list[Ticket]:
    return [ticket for ticket in tickets if ticket.live]


def _on_lane(tickets: Iterable[Ticket], keys: Sequence[str]) -> list[Ticket]:
    return [ticket for ticket in tickets if any(model.key in keys for model in ticket.models)]


def _slots(tickets: Iterable[Ticket]) -> Counter[ModelInfo]:
    return Counter(model for ticket in tickets for model in ticket.models)


def _loads(calls: Sequence[Ticket], cores: int) -> dict[str, float]:
    carrying = sum(ticket.transport_cores for ticket in calls)
    loads = {"cpu": carrying / cores, _FRONT_END: carrying / _FRONT_END_CORES} if carrying else {}
    if relaying := sum(ticket.relay_cores for ticket in calls):
        loads["cpu"] = (carrying + relaying) / cores
    conversations = _slots(ticket for ticket in calls if ticket.is_conversation)
    listening, speaking = defaultdict[str, float](float), defaultdict[str, float](float)
    for model, count in _slots(calls).items():
        costs, always = model.costs, model.costs.load(count)
        if costs.turn_load:
            always = costs.load(count - conversations[model])
            listening[model.device] += conversations[model] * costs.turn_load
        elif model.role == "tts":
            always = costs.load(count - conversations[model])
            speaking[model.device] += costs.load(count) - always
        loads[model.device] = loads.get(model.device, 0) + always
    # A conversation listens or speaks, so the worst is that all do the dearer of the two at once. A chat model counts
    # in both, since it starts a reply in each pause.
    return {device: load + max(listening[device], speaking[device]) for device, load in loads.items()}


def _resident_bytes(slots: Counter[ModelInfo]) -> int:
    """A GPU's slots were all allocated at start-up."""
    return sum(count * model.stream_bytes for model, count in slots.items() if model.device == "cpu")
