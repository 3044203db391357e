"""Rewrites a turn's dictated numbers and spellings. Text is never retracted, so each is held until it is whole."""

from collections.abc import Sequence
from dataclasses import replace

from antiphon.core.events import Draft, Event, TextDelta, Transcript, Word
from antiphon.streaming.asr.transcript import TurnText
from antiphon.text import dictation


class Dictation:
    """For one turn after another. Plain data, so a copy of it is a snapshot."""

    def __init__(self) -> None:
        self._begin_turn()

    def rewrite(self, events: list[Event], is_on: bool) -> list[Event]:
        """Once it has held a word it stays on for that turn."""
        return [told for event in events for told in (self._tell(event) if is_on or self._held else self._pass(event))]

    def _begin_turn(self) -> None:
        self._text, self._sent = "", 0  # as the model wrote it, and how many of its characters have gone out
        self._held: list[Word] = []
        self._edits: list[dictation.Edit] = []

    def _pass(self, event: Event) -> list[Event]:
        if isinstance(event, TextDelta):
            self._text += event.text
            self._sent = len(self._text)
            return [event]
        return self._tell(event) if isinstance(event, Transcript) else [event]

    def _tell(self, event: Event) -> list[Event]:
        match event:
            case TextDelta(text):
                self._text, self._held = self._text + text, [*self._held, *event._words]
                run = dictation.open_run(self._text, self._sent)
                return self._send(run.start() if run else len(self._text))
            case Draft(text):
                edits = [*self._edits, *dictation.edits(text, self._sent)]
                return [replace(event, text=_edited([Word(text, 0, 0, 1)], edits)[0].text)]
            case Transcript():
                last, edits = self._send(len(self._text)), self._edits
                self._begin_turn()
                if edits:
                    (turn := TurnText()).commit(_edited(event.words, edits), "")
                    event = replace(turn.transcript(event.duration_s), language=event.language)
                return [*last, event]
        return [event]

    def _send(self, before: int) -> list[Event]:
        """The held words that end before this character."""
        start, words = self._sent, []
        while self._held and self._sent + len(self._held[0].text) <= before:
            words.append(self._held.pop(0))
            self._sent += len(words[-1].text)
        edits = [edit for edit in dictation.edits(self._text, start) if edit.end <= self._sent]
        self._edits = [*self._edits, *edits]
        words = _edited(words, edits, start)
        return [TextDelta("".join(word.text for word in words), tuple(words))] if words else []


def _edited(words: Sequence[Word], edits: Sequence[dictation.Edit], start: int = 0) -> list[Word]:
    """The words that an edit spans become one. `start` is the place of the first in the turn's text."""
    joined: list[tuple[int, Word]] = []
    for word in words:
        if joined and any(edit.start < start < edit.end for edit in edits):
            at, last = joined.pop()
            trace = last._trace._replace(tokens=last._trace.tokens + word._trace.tokens)
            least = min(last.probability, word.probability)
            joined.append((at, Word(last.text + word.text, last.start_s, word.end_s, least, trace)))
        else:
            joined.append((start, word))
        start += len(word.text)
    for number, (at, word) in enumerate(joined):
        text = word.text
        for edit in (edit for edit in reversed(edits) if at <= edit.start < at + len(word.text)):
            text = text[: edit.start - at] + edit.text + text[edit.end - at :]
        joined[number] = at, replace(word, text=text)
    return [word for _, word in joined]
