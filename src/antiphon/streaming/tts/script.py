"""The text that a voice has yet to say, the marks that follow it, and when its listener will run out of audio."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from antiphon.audio.playout import Playout
from antiphon.core.errors import InputError
from antiphon.core.events import Event, Notice
from antiphon.core.inputs import End, Flush, Item, SpeakOptions
from antiphon.text.clauses import MAX_SENTENCE_BYTES
from antiphon.text.pronunciations import pronunciations
from antiphon.text.spoken import NO_WORDS, spoken

_FIRST_AUDIO_S = 0.2


@dataclass
class Script:
    text: str = ""
    marks: deque[Flush | SpeakOptions] = field(default_factory=deque)  # they follow all of `text`
    playout: Playout | None = None  # None between turns
    has_spoken: bool = False  # in this turn
    has_text: bool = False
    warnings: set[str] = field(default_factory=set)  # each is given once in a turn

    @property
    def runs_dry(self) -> float | None:
        return self.playout.runs_dry if self.playout else None

    @property
    def has_room(self) -> bool:
        return not self.marks and len(self.text) < 2 * MAX_SENTENCE_BYTES

    def push(self, item: Item, now: float) -> None:
        if isinstance(item, str):
            self.text += item
            if not self.has_spoken or self.playout is None:
                self.playout = Playout(now + _FIRST_AUDIO_S)
        elif isinstance(item, Flush | SpeakOptions):
            self.marks.append(item)
        elif not isinstance(item, End):
            raise InputError(f"a voice takes text, not {type(item).__name__}")
        elif self.playout:
            self.marks.append(Flush())

    def cuttable(self, listed: str) -> str:
        """The text to find a cut in, so that none falls inside an entry of the pronunciation list."""
        return pronunciations(listed).uncuttable(self.text, is_whole=bool(self.marks))

    def ready_length(self, complete_length: int) -> int:
        """Before a mark, the rest of the text is said whether or not it is complete."""
        return complete_length or (len(self.text) if self.marks else 0)

    def take(self, length: int) -> str:
        taken, self.text = self.text[:length], self.text[length:]
        return taken

    def read(self, length: int, languages: Sequence[str], listed: str) -> tuple[str, str, list[Event]]:
        """Takes some text. Returns it as written and as the voice is to say it, and any warning."""
        written = self.take(length)
        self.has_text = self.has_text or bool(written.strip())
        text, warning = spoken(written, languages, listed)
        return written, text, self.warn(warning)

    def warn(self, warning: str | None) -> list[Event]:
        if not warning or warning in self.warnings:
            return []
        self.warnings.add(warning)
        return [Notice(warning)]

    def sent(self, seconds: float) -> None:
        self.has_spoken = self.has_spoken or seconds > 0
        self.playout = self.playout or Playout(0)
        self.playout.add(seconds)

    def end_turn(self) -> list[Event]:
        """Returns a warning if text has ended in silence, and nothing has said why."""
        notices = self.warn(NO_WORDS) if self.has_text and not (self.has_spoken or self.warnings) else []
        self.playout, self.has_spoken, self.has_text, self.warnings = None, False, False, set()
        return notices

    def interrupt(self) -> None:
        self.text, self.marks = "", deque(mark for mark in self.marks if isinstance(mark, SpeakOptions))
        self.end_turn()
