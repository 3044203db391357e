"""Keeps a reasoning model's thoughts out of what is said."""

import re
from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


class ThoughtFilter:
    """Takes a reply's text piece by piece, in linear time. A tag may be cut anywhere."""

    def __init__(self, may_be_open: bool) -> None:
        """may_be_open: the chat template may have written the opening tag itself, so text waits for the closing one"""
        self._state: Literal["speaking", "thinking", "in doubt"] = "in doubt" if may_be_open else "speaking"
        self._tail = ""  # may be the start of a tag
        self._held: list[str] = []  # while in doubt
        self.has_thought = self.has_spoken = False
        self.was_open = False  # a closing tag came with no opening one

    def add(self, text: str) -> str:
        """What can be said now."""
        text, said, at = self._tail + text, list[str](), 0
        for tag in re.finditer(f"{_OPEN}|{_CLOSE}", text):
            self._take(text[at : tag.start()], said)
            if tag[0] == _CLOSE and not self.has_thought:
                self.was_open, said = True, []
            self._state, self.has_thought, at = "thinking" if tag[0] == _OPEN else "speaking", True, tag.end()
        tail_at = text.rfind("<", max(at, len(text) - len(_CLOSE)))
        is_tag_start = tail_at >= 0 and any(tag.startswith(text[tail_at:]) for tag in (_OPEN, _CLOSE))
        self._tail = text[tail_at:] if is_tag_start else ""
        self._take(text[at : len(text) - len(self._tail)], said)
        return self._spoken("".join(said))

    def rest(self, is_thought: bool) -> str:
        """At the reply's end. `is_thought` settles the text that is still in doubt."""
        if self._state == "in doubt" and not is_thought:
            return self._spoken("".join(self._held) + self._tail)
        self.has_thought |= self._state == "in doubt" and bool(self._held)
        return self._spoken(self._tail) if self._state == "speaking" else ""

    def _take(self, text: str, said: list[str]) -> None:
        if text and self._state != "thinking":
            (said if self._state == "speaking" else self._held).append(text)

    def _spoken(self, text: str) -> str:
        text = text if self.has_spoken else text.lstrip()
        self.has_spoken |= bool(text)
        return text
