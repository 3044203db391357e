"""What has been said in a conversation."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from antiphon.core.events import Internal
from antiphon.core.inputs import Message

_MAX_CHARS = 65_536  # far more than a chat model's context holds
MAX_ENTRIES = 1024


@dataclass(eq=False)
class Entry:
    role: Literal["system", "user", "assistant"]
    text: str = ""
    audio_s: float = 0.0  # of a reply: how much has been handed out
    clause_starts: list[tuple[float, int]] = field(default_factory=list)  # (seconds of audio, characters of text)

    def truncate(self, played_s: float) -> None:
        """Keeps the words that were played. Within a clause they are taken to be evenly spaced."""
        marks = [*self.clause_starts, (self.audio_s, len(self.text))]
        for (start_s, start), (end_s, end) in pairwise(marks):
            if start_s <= played_s < end_s:
                cut = start + int((end - start) * (played_s - start_s) / (end_s - start_s))
                self.text = self.text[: max(start, self.text.rfind(" ", start, cut + 1))]
        self.clause_starts = [mark for mark in self.clause_starts if mark[0] < played_s]
        self.audio_s = min(self.audio_s, played_s)


@dataclass(frozen=True)
class EntryAdded(Internal):
    """Follows each `TurnEnded`, for a protocol that lets its client edit the history."""

    entry: Entry


class History(list[Entry]):
    def add(self, entry: Entry, index: int | None = None) -> Entry:
        self.insert(len(self) if index is None else index, entry)
        del self[:-MAX_ENTRIES]
        return entry

    def messages(self, instructions: str, unrecorded: str = "") -> tuple[Message, ...]:
        """The newest that fit. `unrecorded` is a turn that the person may not have finished."""
        newest_first: list[Message] = []
        chars = 0
        for entry in reversed([*self, Entry("user", unrecorded)]):
            chars += len(entry.text)
            if chars > _MAX_CHARS and newest_first:
                break
            if entry.text.strip():
                newest_first.append(Message(entry.role, entry.text.strip()))
        return (*([Message("system", instructions)] if instructions else []), *reversed(newest_first))
