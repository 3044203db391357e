"""Turns a turn's tokens into text and timed words, and notices when there are none while someone speaks."""

import codecs
from dataclasses import replace

from antiphon.core.events import Event, TextDelta, Transcript, Word, WordTrace
from antiphon.models.voxtral.config import WORD
from antiphon.streaming.asr.transcript import TurnText
from antiphon.streaming.asr.vad import FRAME_SAMPLES
from antiphon.streaming.asr.vad_buffer import VadBuffer, frames_in

_LONGEST_WORD, _SHORT_WORD = frames_in(1.2), frames_in(0.25)
STALL_S = 8  # of speech without a word
_STALL, _LONGEST_RETRY = frames_in(STALL_S), frames_in(30)


class Writer:
    def __init__(self, start: int) -> None:
        self.written_to = start  # the buffer's frame before which nothing is needed any more
        self.words: list[Word] = []
        self._bytes = b""  # of a character that is not complete
        self._tokens: tuple[int, ...] = ()  # those that they came in
        self._word_end: int | None = None  # from a word marker, for the token after it
        self._counted_to = self._retried_to = start
        self._unwritten_speech = 0

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)

    def write(self, token: int, spelling: bytes, probability: float, buffer: VadBuffer, end_sample: int) -> list[Event]:
        """The model writes a word once it has ended, so `end_sample` is its end and the detector finds its start."""
        frame = -(-end_sample // FRAME_SAMPLES)
        if frame > self._counted_to:
            self._unwritten_speech += sum(buffer.speech(self._counted_to, frame))
            self._counted_to = frame
        self.written_to = max(self.written_to, frame - _LONGEST_RETRY)
        if not spelling:
            self._word_end = end_sample if token == WORD else None
            return []
        text, used = codecs.utf_8_decode(self._bytes + spelling, "ignore", False)
        self._bytes, self._tokens = (self._bytes + spelling)[used:], (*self._tokens, token)
        text = text.replace("\ufffd", "")
        text = text if self.words else text.lstrip()
        if not text:
            return []
        if not self.words or self._word_end is not None or text[0].isspace():
            self._begin_word(buffer, end_sample if self._word_end is None else self._word_end)
        last = self.words[-1]
        trace = WordTrace((*last._trace.tokens, *self._tokens))
        self.words[-1] = Word(last.text + text, last.start_s, last.end_s, min(last.probability, probability), trace)
        self._tokens, self._word_end, self._unwritten_speech = (), None, 0
        return [TextDelta(text, (Word(text, last.start_s, last.end_s, probability, last._trace),))]

    def skip_to(self, frame: int) -> None:
        """The model is not given the silence before it."""
        self.written_to, self._counted_to = max(self.written_to, frame), max(self._counted_to, frame)

    def retry_from(self) -> int | None:
        """The frame from which to listen again, if the model has stalled. No audio is tried more than twice."""
        if self._unwritten_speech < _STALL:
            return None
        start, self._retried_to = max(self.written_to, self._retried_to), self._counted_to
        self._unwritten_speech, self._bytes = 0, b""
        return start

    def transcript(self, language: str | None, duration_s: float) -> Transcript:
        turn = TurnText()
        turn.commit(self.words, "")
        return replace(turn.transcript(duration_s), language=language if self.words else None)

    def _begin_word(self, buffer: VadBuffer, end_sample: int) -> None:
        end = max(self.written_to, end_sample // FRAME_SAMPLES)
        first = max(self.written_to, end - _LONGEST_WORD)
        speech = buffer.speech(first, end)
        while speech and not speech[-1]:
            speech.pop()
        start = first + len(speech) if speech else max(first, end - _SHORT_WORD)
        while speech and speech.pop():
            start -= 1
        self.words.append(Word("", buffer.seconds(start), buffer.seconds(end), 1.0))
        self.written_to = end
