"""Decides whether speech over a reply is meant to stop it.

Clients drop their playback when they are told that speech has started, so a turn's events are held until then.
"""

import re
from collections.abc import Sequence

from antiphon.agent.responder import Reply
from antiphon.audio.echo import EchoCanceller
from antiphon.core import events
from antiphon.core.events import Event, Word
from antiphon.text.nods import is_nod, objects, plain_words
from antiphon.text.unfinished import is_question

_ANSWER_S = 0.6  # people begin to answer so long before a question has ended
_ECHO_WORDS, _LEAST_ECHO_WORDS = 16, 3  # the last ones played; on a line with no known echo, fewer are a coincidence
_UNCLEAR = 0.4  # a transcriber makes a word or two of a hum, and is less sure of them than this
_LAST_CLAUSE = re.compile(r"[^.!?,;:。！？，]*$")


class BargeIn:
    def __init__(self, echo: EchoCanceller) -> None:
        self._echo, self._held, self._words = echo, list[Event](), list[Word]()
        self._over: Reply | None = None  # that the open turn began during

    def filter(self, event: Event, reply: Reply | None, is_being_made: bool) -> list[Event]:
        """The transcriber's events that can be told by now. `reply` is the latest one that has a voice."""
        if isinstance(event, events.SpeechStarted):
            self._over, self._words = reply if reply and self._is_during(reply, event.at_s, is_being_made) else None, []
        if not self._held and not (self._over and isinstance(event, events.SpeechStarted)):
            return [event]
        self._held.append(event)
        if isinstance(event, events.Transcript) and self._is_aside(event.words):
            self._held, self._over = [], None
        if self._held and self._takes_floor(event, is_being_made):
            held, self._held = self._held, []
            return held
        return []

    def release(self) -> list[Event]:
        held, self._held, self._over = self._held, [], None
        return held

    def stopped_for_nothing(self, transcript: events.Transcript) -> Reply | None:
        """Once a turn is transcribed: the reply that it stopped, if it turned out to say nothing."""
        reply, is_aside = self._over, self._is_aside(transcript.words)
        self._over = None
        return reply if is_aside else None

    def played_s(self, reply: Reply) -> float:
        played = self._echo.played
        return max(0, reply.entry.audio_s - max(0, played.left_s(played.heard_s)))

    def _is_during(self, reply: Reply, at_s: float, is_being_made: bool) -> bool:
        return is_being_made or self._echo.played.left_s(at_s) > (_ANSWER_S if is_question(reply.written) else 0)

    def _takes_floor(self, event: Event, is_being_made: bool) -> bool:
        match event:
            case events.SpeechStarted() | events.Notice():
                return False
            case events.TextDelta():
                self._words += event._words
                return not self._is_aside(self._words, may_go_on=True)
            case events.Draft():
                return not self._is_aside(event.words, may_go_on=True)
            case events.SpeechResumed():
                assert self._over is not None
                if not self._is_during(self._over, self._echo.played.heard_s, is_being_made):
                    self._over = None  # what follows the nod is an answer, even if it is another "yes"
                return self._over is None
            case events.TurnEnded(reason="silence"):
                return False
        return True

    def _is_aside(self, words: Sequence[Word], may_go_on: bool = False) -> bool:
        """No words, a nod, a hum, or the reply's own words."""
        text = "".join(word.text for word in words)
        is_hum = len(text.split()) <= 2 and any(word.probability < _UNCLEAR for word in words) and not objects(text)
        return (is_hum and len(text) < 12) or is_nod(text, may_go_on) or self._is_echo(text)

    def _is_echo(self, text: str) -> bool:
        words, timeline = plain_words(text), self._over and self._over.entry.timeline
        if not (self._over and timeline) or len(words) < (1 if self._echo.has_found_echo else _LEAST_ECHO_WORDS):
            return False
        played = plain_words(timeline.words_until(self.played_s(self._over) + 0.5))[-_ECHO_WORDS - len(words) :]
        return f" {' '.join(words)} " in f" {' '.join(played)} "


def rest_of(reply: Reply) -> str:
    """From the start of the clause that was cut. A script cut in its first goes on from the cut, lest it loop."""
    said = reply.entry.text
    start = len(_LAST_CLAUSE.sub("", said[-400:])) + max(0, len(said) - 400)
    return reply.written[start or len(said) * (reply.options.script is not None) :].strip()
