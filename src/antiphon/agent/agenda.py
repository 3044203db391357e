"""What the agent is to do once nobody has the floor: say a text, answer a message, or tell of its tools' results."""

from collections import deque
from dataclasses import dataclass, field

from antiphon.agent.history import MAX_ENTRIES, Entry
from antiphon.core.errors import BusyError
from antiphon.core.events import ToolCall


@dataclass(eq=False)
class Cue:
    """Without a script or a message, it asks for a reply to what the history holds."""

    script: str | None = None
    message: Entry | None = None  # joins the history when its turn comes
    label: object = None
    awaited: set[ToolCall] = field(default_factory=set)
    results: list[Entry] = field(default_factory=list)  # of the calls that it has waited for

    @property
    def is_follow_up(self) -> bool:
        return self.script is None and self.message is None


class Agenda:
    def __init__(self) -> None:
        self._cues: deque[Cue] = deque()

    def __bool__(self) -> bool:
        return bool(self._cues)

    def add(self, cue: Cue) -> None:
        """A script goes ahead of tools that are still running, since it is there to fill their time."""
        if len(self._cues) >= MAX_ENTRIES:
            raise BusyError(f"{MAX_ENTRIES} texts are waiting for their turn, which is the limit; read the events")
        waiting = self._waiting() if cue.script is not None else None
        self._cues.insert(self._cues.index(waiting) if waiting else len(self._cues), cue)

    def expect(self, call: ToolCall) -> None:
        """One reply follows all the calls that run at once, and comes before whatever else is waiting."""
        if not (waiting := self._waiting()):
            self._cues.appendleft(waiting := Cue())
        waiting.awaited.add(call)

    def answer(self, result: Entry) -> None:
        for cue in self._cues:
            if result.call in cue.awaited:
                cue.awaited -= {result.call}
                cue.results.append(result)

    def drop_follow_ups(self) -> None:
        """A reply has begun that knows all that they were to tell of."""
        self._cues = deque(cue for cue in self._cues if cue.awaited or not cue.is_follow_up)

    def take(self) -> Cue | None:
        return self._cues.popleft() if self._cues and not self._cues[0].awaited else None

    def _waiting(self) -> Cue | None:
        return next((cue for cue in self._cues if cue.awaited), None)
