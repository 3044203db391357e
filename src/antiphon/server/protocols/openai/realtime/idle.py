"""`idle_timeout_ms`: notices, in the input's own time, that nobody has spoken since a reply was played."""

from dataclasses import dataclass

from antiphon.agent.history import Entry
from antiphon.core import events

_SILENCE = "(The person has said nothing for a while.)"


@dataclass(frozen=True)
class TimedOut(events.Internal):
    entry: Entry  # what the chat model is told
    start_s: float
    end_s: float


class IdleWatch:
    def __init__(self) -> None:
        self._quiet_from_s = 0.0  # when the audio that was sent will have been played
        self._is_armed = self._is_in_turn = False

    def note(self, event: events.Event, heard_s: float) -> None:
        match event:
            case events.Audio(samples, sample_rate):
                self._quiet_from_s = max(self._quiet_from_s, heard_s) + samples.size / sample_rate
            case events.SpeechStarted():
                self._quiet_from_s, self._is_in_turn = heard_s, True
            case events.Transcript() | events.TurnDropped():
                self._quiet_from_s, self._is_in_turn = max(self._quiet_from_s, heard_s), False
            case events.ReplyEnded():
                self._quiet_from_s, self._is_armed = max(self._quiet_from_s, heard_s), True

    def check(self, heard_s: float, timeout_ms: int) -> TimedOut | None:
        if not self._is_armed or self._is_in_turn or heard_s - self._quiet_from_s < timeout_ms / 1000:
            return None
        self._is_armed = False
        return TimedOut(Entry("user", _SILENCE), self._quiet_from_s, heard_s)
