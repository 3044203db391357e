"""One caller's speech, a clause at a time."""

from collections import deque
from typing import Any, NoReturn

from antiphon.audio.pcm import EMPTY
from antiphon.core.errors import InputError, ModelError
from antiphon.core.events import Audio, Event, OutputEnded
from antiphon.core.inputs import End, Flush, Item, SpeakOptions
from antiphon.core.model import Work
from antiphon.models.clauses import MAX_CHARS, clause_length, speakable
from antiphon.models.piper.voice import Voice

_FIRST_AUDIO_S = 0.2


class PiperStream:
    def __init__(self, voice: Voice, options: SpeakOptions) -> None:
        self._voice, self._options = voice, options
        self._runs: deque[list[str]] = deque()  # the phonemes still to say of the clause before `_text`
        self._text = ""
        self._marks: deque[Flush | SpeakOptions] = deque()  # they follow all of `_text`
        self._first = True
        self._runs_dry: float | None = None  # when the listener will have played all that was sent; None between turns

    def wants_input(self) -> bool:
        return not self._marks and len(self._text) < 2 * MAX_CHARS

    def push(self, item: Item, now: float) -> None:
        if isinstance(item, str):
            self._text += item
            if self._first or self._runs_dry is None:
                self._runs_dry = now + _FIRST_AUDIO_S
        elif isinstance(item, Flush | SpeakOptions):
            self._marks.append(item)
        elif not isinstance(item, End):
            raise InputError(f"a voice takes text, not {type(item).__name__}")
        elif self._runs_dry is not None:
            self._marks.append(Flush())

    def next(self, now: float) -> Work | None:
        length = len(self._runs[0]) if self._runs else self._clause_length()
        if not length and not self._marks:
            return None
        # A mark alone costs nothing, so it need not wait for anyone.
        return Work("clause", max(1, length), 0.0 if not length else self._runs_dry if self._options.live else None)

    def interrupt(self) -> None:
        self._marks = deque(mark for mark in self._marks if isinstance(mark, SpeakOptions))
        self._runs.clear()
        self._text, self._first, self._runs_dry = "", True, None

    def snapshot(self) -> NoReturn:
        raise ModelError("Piper draws its own noise inside its graph, so it has no snapshots")

    def restore(self, snapshot: Any) -> None:
        self.snapshot()

    def speak(self) -> list[Event]:
        clause, options = "", self._options
        if not self._runs and (length := self._clause_length()):
            clause, self._text = self._text[:length], self._text[length:]
            self._runs.extend(self._voice.plan(speakable(clause), options.speed))
        if clause or self._runs:
            samples = self._voice.say(self._runs.popleft(), options.voice, options.speed) if self._runs else EMPTY
            self._first = self._first and not samples.size
            self._runs_dry = (self._runs_dry or 0) + samples.size / self._voice.sample_rate
            return [Audio(samples, self._voice.sample_rate, clause)]
        mark = self._marks.popleft()
        if isinstance(mark, SpeakOptions):
            self._options = mark
            return []
        self._first, self._runs_dry = True, None
        return [OutputEnded()]

    def _clause_length(self) -> int:
        return clause_length(self._text, self._first) or (len(self._text) if self._marks else 0)
