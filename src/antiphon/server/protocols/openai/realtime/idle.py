"""`idle_timeout_ms`: notices, in the input's own time, that nobody has spoken since a reply was played."""

from dataclasses import dataclass

from antiphon.agent.history import Entry
from antiphon.audio.playout import Playout
from antiphon.core import events

_SILENCE = "(The person has said nothing for a while.)"


@dataclass(frozen=True)
class TimedOut(events.Internal):
    entry: Entry  # what the chat model is told
    start_s: float
    end_s: float


class IdleWatch:
    def __init__(self) -> None:
        self._playout = Playout(0)  # the quiet starts when it runs dry
        self._is_armed = self._is_in_turn = False

    def note(self, event: events.Event, heard_s: float) -> None:
        match event:
            case events.Audio(samples, sample_rate):
                self._playout.add(samples.size / sample_rate, heard_s)
            case events.SpeechStarted():
                self._playout, self._is_in_turn = Playout(heard_s), True
            case events.Transcript() | events.TurnDropped():
                self._playout.add(0, heard_s)
                self._is_in_turn = False
            case events.ReplyEnded():
                self._playout.add(0, heard_s)
                self._is_armed = True

    def check(self, heard_s: float, timeout_ms: int | None) -> TimedOut | None:
        quiet_ms = 1000 * (heard_s - self._playout.runs_dry)
        if not timeout_ms or not self._is_armed or self._is_in_turn or quiet_ms < timeout_ms:
            return None
        self._is_armed = False
        return TimedOut(Entry("user", _SILENCE), self._playout.runs_dry, heard_s)
