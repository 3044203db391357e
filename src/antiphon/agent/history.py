"""What has been said in a conversation."""

from collections.abc import Iterator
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


class History(list[Entry]):
    max_entries = MAX_ENTRIES

    def add(self, entry: Entry, index: int | None = None) -> Entry:
        self.insert(len(self) if index is None else index, entry)
        if len(self) > self.max_entries:
            self.remove(next((old for old in self[: self.max_entries // 2] if old.role != "system"), self[0]))
        return entry

    def messages(self, instructions: str, unrecorded: str = "") -> tuple[Message, ...]:
        """The newest that fit. `unrecorded` is a turn that the person may not have finished."""
        newest_first: list[Message] = []
        chars = {True: 0, False: 0}  # by whether they are instructions, which turns must not push out
        for message in reversed([*self._paired(), Message("user", unrecorded.strip())]):
            is_system = message.role == "system"
            fits = not chars[is_system] or chars[is_system] + message.size <= _MAX_CHARS
            chars[is_system] += message.size
            owes_call = newest_first and newest_first[-1].role == "tool"
            if (fits or owes_call) and (message.content or message.call):
                newest_first.append(message)
        return (*([Message("system", instructions)] if instructions else []), *reversed(newest_first))

    def _paired(self) -> Iterator[Message]:
        """Each call stands right before its result, wherever the client put that."""
        made = {entry.call for entry in self if entry.role == "assistant"}
        answered = {entry.call for entry in self if entry.role == "tool"}
        last = Message("user", "")
        for entry in self:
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
