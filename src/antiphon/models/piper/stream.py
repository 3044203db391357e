"""One caller's speech, a clause at a time."""

from collections import deque
from typing import Any, NoReturn

from antiphon.audio.pcm import silence
from antiphon.core.errors import InputError, ModelError
from antiphon.core.events import Audio, Event, Notice, OutputEnded
from antiphon.core.inputs import Item, SpeakOptions
from antiphon.core.model import Work
from antiphon.models.piper.voice import Voice
from antiphon.streaming.tts.script import Script
from antiphon.text.clauses import clause_length
from antiphon.text.scripts import readable
from antiphon.text.speakable import speakable
from antiphon.text.ssml import break_s


class PiperStream:
    def __init__(self, voice: Voice, options: SpeakOptions) -> None:
        self._voice, self._options = voice, options
        self._runs: deque[list[str]] = deque()  # the phonemes still to say of the clause before the script's text
        self._script = Script()

    def wants_input(self) -> bool:
        return self._script.has_room

    def push(self, item: Item, now: float) -> None:
        self._script.push(item, now)

    def next(self, now: float) -> Work | None:
        if length := len(self._runs[0]) if self._runs else self._clause_length():
            return Work("clause", length, self._script.runs_dry if self._options.live else None)
        # A mark alone costs nothing, so it need not wait for anyone.
        return Work("clause", 1, 0.0) if self._script.marks else None

    def interrupt(self) -> None:
        self._runs.clear()
        self._script.interrupt()

    def snapshot(self) -> NoReturn:
        raise ModelError("Piper draws its own noise inside its graph, so it has no snapshots")

    def restore(self, snapshot: Any) -> None:
        self.snapshot()

    def speak(self) -> list[Event]:
        clause, warning, options, rate = "", None, self._options, self._voice.sample_rate
        if not self._runs and (length := self._clause_length()):
            clause = self._script.take(length)
            warning = self._plan(clause)
        if clause or self._runs:
            if self._runs:
                samples = self._voice.say(self._runs.popleft(), options.voice, options.speed)
            else:
                samples = silence(break_s(clause), rate)
            self._script.sent(samples.size / rate)
            return [*([Notice(warning)] if warning else []), Audio(samples, rate, clause)]
        mark = self._script.marks.popleft()
        if isinstance(mark, SpeakOptions):
            self._options = mark
            return []
        self._script.end_turn()
        return [OutputEnded()]

    def _plan(self, clause: str) -> str | None:
        """Returns a warning if some of it cannot be said. That must not end a call."""
        text, warning = readable(speakable(clause), self._voice.language)
        try:
            self._runs.extend(self._voice.plan(text, self._options.speed) if text else ())
        except InputError as error:
            return str(error)
        return warning

    def _clause_length(self) -> int:
        return self._script.ready_length(clause_length(self._script.text, first=not self._script.has_spoken))
