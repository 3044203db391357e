"""What has been said in a conversation."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from antiphon.agent.timeline import Timeline
from antiphon.core.events import Internal, ToolCall
from antiphon.core.inputs import Message

_MAX_CHARS = 65_536  # of the turns in one request, and again of its system messages
MAX_ENTRIES = 1024
_NO_RESULT = "The function has not returned yet."  # endpoints refuse a call that no result follows


@dataclass(eq=False)
class Entry:
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    call: ToolCall | None = None  # that the assistant makes, or that the tool answers
    timeline: Timeline | None = None  # of a spoken reply
    audio_s: float = 0.0  # how much of that has been handed out

    def keep_words_until(self, played_s: float) -> None:
        """A later call may know better, and keep more."""
        if self.timeline:
            self.text = self.timeline.words_until(min(played_s, self.audio_s))

    def truncate(self, played_s: float) -> None:
        self.audio_s = min(self.audio_s, played_s)
        self.keep_words_until(played_s)


@dataclass(frozen=True)
class EntryAdded(Internal):
    """Comes before each `TurnEnded`, for a protocol that lets its client edit the history."""

    entry: Entry


class History:
    """Any thread may read it or edit it."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.max_entries = MAX_ENTRIES
        self._entries, self._lock = list(entries), threading.Lock()

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.copy())

    def __getitem__(self, index: int) -> Entry:
        return self._entries[index]

    def last(self, role: str) -> Entry | None:
        return next((entry for entry in self._entries[::-1] if entry.role == role), None)

    def add(self, entry: Entry, after: Entry | Literal["root"] | None = None) -> Entry:
        """By default at the end. It goes first if `after` is "root", or has been forgotten."""
        with self._lock:
            entries = self._entries
            index = len(entries) if after is None else entries.index(after) + 1 if after in entries else 0
            entries.insert(index, entry)
            if len(entries) > self.max_entries:
                older = entries[: self.max_entries // 2]
                entries.remove(next((old for old in older if old.role != "system"), entries[0]))
        return entry

    def remove(self, entry: Entry) -> None:
        with self._lock:
            self._entries = [other for other in self._entries if other is not entry]

    def messages(self, instructions: str, unrecorded: str = "") -> tuple[Message, ...]:
        """The newest that fit. `unrecorded` is a turn that the person may not have finished."""
        newest_first: list[Message] = []
        chars = {True: 0, False: 0}  # by whether they are instructions, which turns must not push out
        for message in reversed([*self.paired(), Message("user", unrecorded.strip())]):
            is_system = message.role == "system"
            fits = not chars[is_system] or chars[is_system] + message.size <= _MAX_CHARS
            chars[is_system] += message.size
            owes_call = newest_first and newest_first[-1].role == "tool"
            if (fits or owes_call) and (message.content or message.call):
                newest_first.append(message)
        return (*([Message("system", instructions)] if instructions else []), *reversed(newest_first))

    def paired(self) -> Iterator[Message]:
        """Each call stands right before its result, wherever the client put that."""
        entries, last = list(self), Message("user", "")
        made = {entry.call for entry in entries if entry.role == "assistant"}
        answered = {entry.call for entry in entries if entry.role == "tool"}
        for entry in entries:
            if entry.call is None and entry.text.strip():
                yield last
                last = Message(entry.role, entry.text.strip())
            elif entry.call and entry.call in (made if entry.role == "tool" else made - answered):
                if last.role != "assistant":
                    yield last
                    last = Message("assistant", "")
                yield replace(last, call=entry.call)
                last = Message("tool", entry.text if entry.role == "tool" else _NO_RESULT, entry.call)
        yield last
