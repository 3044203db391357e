"""Decides which audio Whisper reads, when, and which of its words are committed.

Speech is cut at pauses into chunks that fit the window, and silence between them is never read. A live chunk is
read again as it grows: words on which two decodings in a row agree are committed, and forced in every later decoding.
No stretch of audio is in two chunks, so none is transcribed twice.
"""

import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from antiphon.core.events import Event, TurnEnded
from antiphon.core.inputs import TranscribeOptions
from antiphon.models.whisper.language import Language
from antiphon.models.whisper.words import Heard
from antiphon.streaming.asr.dictation import Dictation
from antiphon.streaming.asr.endpointer import ONSET, PAUSE, Endpointer
from antiphon.streaming.asr.transcript import TurnText
from antiphon.streaming.asr.vad import FRAME_S
from antiphon.streaming.asr.vad_buffer import VadBuffer, frames_in

_LEAD_IN = frames_in(0.5)  # the detector is late on soft beginnings
_FILE_MARGIN = frames_in(1.9)  # it misses whole phrases on a bad line, so a file's chunks take in what is beside them
_FILE_GAP, _LIVE_GAP = frames_in(2.0), frames_in(0.8)  # the silence that ends a chunk
_LONG_LIVE = frames_in(10)  # reading costs more as a chunk grows, so from here any pause ends it
_LONGEST = frames_in(29.98)  # so that a 30 s recording is read whole
_SHORTEST_CUT, _LONGEST_CUT = frames_in(12), frames_in(28)  # Whisper skips more in a window that is full
_SHORTEST_REST = frames_in(5)  # of a chunk that was read only in part; less than this is read with what follows
_UNREAD_SPEECH = frames_in(2.0)  # this much after the last word means that the decoder stopped early
_WORDLESS = frames_in(0.5)  # of speech: room for a word or two
_PROGRESS = frames_in(1.0)  # the rest is read again only after this much, which bounds the decodings
_WORD_MARGIN = frames_in(0.3)  # by which a word may outlast its time
_LOST_WORDS = 5  # more than a change of mind about the last ones
_DELAY_MS = 800  # how much new speech is gathered before the text is brought up to date
_MAX_FORCED_TOKENS = 160  # leaves the decoder room, whatever the prompt
_CONTEXT_WORDS = 32
_SURE_PROBABILITY, _DOUBT = 0.4, frames_in(2.5)  # a less likely word waits for so much more audio, which often mends it


class Purpose(Enum):
    UPDATE = auto()  # the person is still talking
    PAUSE = auto()  # they may have finished
    FINAL = auto()


class Request(NamedTuple):
    start: int  # frames of the buffer
    end: int
    purpose: Purpose


@dataclass
class SpeechChunk:
    start: int
    read_to: int
    committed_to: int
    committed: list[Heard] = field(default_factory=list)
    guess: list[Heard] = field(default_factory=list)  # the last decoding's words after the committed ones
    settled: bool = False  # the guess comes from a pause that is still going on
    # In a file. If only a part is read, the rest keeps it, so that the later chunks stay as foreseen.
    planned_end: int = 0

    @property
    def forced(self) -> list[int]:
        return [token for heard in self.committed for token in heard.tokens]


class Chunker:
    """Plain data and no clock, so a copy of it is a snapshot."""

    def __init__(self, options: TranscribeOptions) -> None:
        self.endpointer = Endpointer(options)
        self.language = Language()  # of the finished chunks
        self.context: list[Heard] = []  # their last words
        self.heard_language = "en"  # of the last decoding
        self._events: list[Event] = []
        self.buffer = VadBuffer()
        self.drop_turn()

    @property
    def options(self) -> TranscribeOptions:
        return self.endpointer.options

    def drop_turn(self, skipped_samples: int = 0) -> None:
        self._dictation = Dictation()
        self._next_buffer(skipped_samples)

    def _next_buffer(self, skipped_samples: int = 0) -> None:
        self.buffer = self.buffer.successor(skipped_samples)
        self.endpointer.restart(self.buffer)
        self.request: Request | None = None
        self.chunk: SpeechChunk | None = None
        self._turn, self._read_end = TurnText(), 0
        self._turn_end: TurnEnded | None = None

    def flush(self) -> None:
        """Ends the turn at the end of the buffer, which `advance` must have reached."""
        self._events += self.endpointer.on_words()
        self._end_turn(self.endpointer.flush(self.buffer))

    @property
    def is_ending_turn(self) -> bool:
        """The buffer may be dropped after this, so no more audio must go into it."""
        return self._turn_end is not None

    @property
    def uneventful_frames(self) -> int:
        """How many more frames may wait to be heard together with the next, at no cost in time."""
        frames = self.endpointer.uneventful_frames
        if self.chunk and self.options.updates == "due":
            frames = min(frames, max(0, self._frames_to_update(self.chunk) - 1))
        return frames

    def advance(self, caught_up: bool) -> list[Event]:
        """Goes on until something has to be read or the buffer ends. A stream that is behind skips the live updates."""
        while self.request is None:
            if self.chunk and self.chunk.planned_end:
                self.request = Request(self.chunk.start, self.chunk.planned_end, Purpose.FINAL)
            elif self._turn_end and self.chunk:
                self._close(self.chunk)
            elif self._turn_end:
                self._finish_turn(self._turn_end)
            elif self.endpointer.wants_text:
                self._end_or_wait()
            elif self.endpointer.cursor < self.buffer.end:
                self._hear_frame()
            else:
                if self.chunk and self.options.live and caught_up:
                    self._keep_up(self.chunk)
                break
        self.buffer.forget_before(
            self.chunk.start if self.chunk else self.endpointer.cursor - self.endpointer.speech_run - self._lead_in
        )
        events, self._events = self._events, []
        return self._dictation.rewrite(events, is_on=self.options.eagerness is not None)

    def take(self, words: list[Heard], language: str) -> None:
        """The answer to `request`."""
        request, chunk, self.request = self.request, self.chunk, None
        assert request is not None and chunk is not None
        self.heard_language = language
        is_compared = self.options.live and (self.options.updates == "due" or request.purpose is Purpose.UPDATE)
        cut = self._cut_after_loss(request, chunk, words)
        if cut := cut or (None if is_compared else self._cut_after_skip(request, words)):
            self.request, chunk.guess = Request(request.start, cut, Purpose.FINAL), []
            return None
        if request.purpose is Purpose.FINAL:
            return self._finish_chunk(chunk, words, request.end)
        agreed = _agreed(words, chunk.guess, request.end)
        self._commit(chunk, words[:agreed])
        chunk.guess, chunk.read_to = words[agreed:], request.end
        chunk.settled = request.purpose is Purpose.PAUSE
        if chunk.settled:
            self._events += self.endpointer.on_pause([*self._turn.words, *(heard.word for heard in chunk.guess)])

    def leaves_speech_unread(self, words: list[Heard]) -> bool:
        """Whether the answer to `request` has too few words for a stretch of its speech."""
        assert self.request is not None and self.chunk is not None
        said_to = max(self.chunk.committed_to, words[-1].end_frame if words else 0)
        after = sum(self.buffer.speech(said_to, self.request.end))
        return max([after, *(heard.unexplained_frames for heard in words)]) >= _WORDLESS

    def foresee(self, buffer: VadBuffer, then_flush: bool) -> "Chunker | None":
        """A copy that has gone on to the next request in `buffer`, if there is one. The words may yet change that."""
        ghost = copy.copy(self)
        ghost.buffer, ghost._turn, ghost._events = buffer.view(), TurnText(), []
        ghost.chunk, ghost.endpointer, ghost._dictation = copy.copy(self.chunk), copy.copy(self.endpointer), Dictation()
        ghost.take([], self.heard_language)
        ghost.advance(caught_up=False)
        if ghost.request is None and ghost.chunk and then_flush:
            ghost.flush()
            ghost.advance(caught_up=False)
        ghost.buffer = buffer  # the view would keep the audio's memory after the buffer has moved to a larger one
        return ghost if ghost.request else None

    def _hear_frame(self) -> None:
        endpointer = self.endpointer
        self._events += endpointer.on_frame(self.buffer, is_mid_speech=self.chunk is not None)
        if not endpointer.silence:
            onset = endpointer.cursor - endpointer.speech_run
            start = max(onset - self._lead_in, self._read_end, self.buffer.first)
            self.chunk = self.chunk or SpeechChunk(start, read_to=onset, committed_to=start)
            self.chunk.settled = False
        if (chunk := self.chunk) is None or endpointer.wants_text:
            return
        if endpointer.silence >= self._closing_silence(chunk):
            self._close(chunk)
        elif endpointer.cursor - chunk.start >= _LONGEST or len(chunk.forced) > _MAX_FORCED_TOKENS:
            latest = min(max(chunk.start + _LONGEST_CUT, chunk.committed_to + 1), endpointer.cursor)
            earliest = min(max(chunk.start + _SHORTEST_CUT, chunk.committed_to), latest - 1)
            self.request = Request(chunk.start, self.buffer.best_cut(earliest, latest), Purpose.FINAL)
            chunk.planned_end = 0 if self.options.live else self.request.end

    def _end_or_wait(self) -> None:
        """The words decide, so a stream that is behind, and has not read them during the pause, reads them first."""
        chunk, endpointer = self.chunk, self.endpointer
        if chunk and (endpointer.is_doubtful or (endpointer.may_wait and not self.options.live)):
            self._close(chunk)
        elif chunk and endpointer.may_wait and not chunk.settled:
            self.request = Request(chunk.start, min(endpointer.cursor, endpointer.speech_end + PAUSE), Purpose.PAUSE)
        elif ending := endpointer.judge(self.buffer, self._text(chunk.guess if chunk else []), self._text_language):
            self._end_turn(ending)

    @property
    def _lead_in(self) -> int:
        return _LEAD_IN if self.options.live else _FILE_MARGIN

    @property
    def _text_language(self) -> str:
        return "en" if self.options.translate else self.heard_language

    def _text(self, rest: list[Heard]) -> str:
        return (self._turn.text + "".join(heard.word.text for heard in rest)).lstrip()

    def _closing_silence(self, chunk: SpeechChunk) -> int:
        if not self.options.live or self.endpointer.is_hesitating:  # both halves of a sentence are best read together
            return _FILE_GAP
        if self.endpointer.cursor - chunk.start > _LONG_LIVE:
            return PAUSE
        return _FILE_GAP if self.options.eagerness else _LIVE_GAP

    def _frames_to_update(self, chunk: SpeechChunk) -> int:
        return chunk.read_to + frames_in((self.options.delay_ms or _DELAY_MS) / 1000) - self.endpointer.cursor

    def _keep_up(self, chunk: SpeechChunk) -> None:
        silence = self.endpointer.silence
        is_stale = self._frames_to_update(chunk) <= 0
        if silence >= PAUSE and not chunk.settled:
            self.request = Request(chunk.start, self.endpointer.speech_end + PAUSE, Purpose.PAUSE)
        elif not silence and is_stale and self.options.updates != "none":
            self.request = Request(chunk.start, self.endpointer.cursor, Purpose.UPDATE)

    def _close(self, chunk: SpeechChunk) -> None:
        end = min(self.endpointer.cursor, self.endpointer.speech_end + (PAUSE if self.options.live else _FILE_MARGIN))
        if chunk.settled:
            self._finish_chunk(chunk, chunk.guess, end)
        else:
            self.request = Request(chunk.start, end, Purpose.FINAL)

    def _cut_after_skip(self, request: Request, words: list[Heard]) -> int | None:
        """Whisper may jump over a sentence, often at a change of speaker, and a word is then stretched across it.

        Reading only that far leaves it nothing to jump to.
        """
        for heard in words:
            is_long = frames_in(heard.word.end_s - heard.word.start_s) >= _UNREAD_SPEECH
            if is_long and heard.unexplained_frames >= _PROGRESS:
                latest = min(heard.end_frame, request.end - _PROGRESS)
                if latest - _PROGRESS >= request.start + _PROGRESS:
                    return self.buffer.best_cut(latest - _PROGRESS, latest)
        return None

    def _cut_after_loss(self, request: Request, chunk: SpeechChunk, words: list[Heard]) -> int | None:
        """A live chunk shows such a jump by losing words that its last decoding heard."""
        if not 0 < len(words) <= len(chunk.guess) - _LOST_WORDS:
            return None
        latest = min(chunk.guess[-1].end_frame + PAUSE, chunk.read_to, request.end)
        return self.buffer.best_cut(latest - _PROGRESS, latest) if latest - _PROGRESS > chunk.committed_to else None

    def _finish_chunk(self, chunk: SpeechChunk, words: list[Heard], end: int) -> None:
        said_to = max(chunk.committed_to, words[-1].end_frame if words else 0)
        if said_to - chunk.start >= _PROGRESS and sum(self.buffer.speech(said_to, end)) >= _UNREAD_SPEECH:
            # The decoder seems to have stopped early. But the words' times may be wrong, and these words cover more,
            # so only a decoding that ends where the next begins can be kept.
            cut = self.buffer.best_cut(said_to, said_to + _WORD_MARGIN)
            self.request, chunk.guess, chunk.settled = Request(chunk.start, cut, Purpose.FINAL), [], False
            return
        self._commit(chunk, words)
        if chunk.committed:
            before = self.context if self.heard_language == self.language.code else []
            self.context = [*before, *chunk.committed][-_CONTEXT_WORDS:]
            self.language = self.language.after(self.heard_language, (end - chunk.start) * FRAME_S)
        self._read_end = end
        unread = sum(self.buffer.speech(end, self.endpointer.cursor)) >= (1 if self.endpointer.speech_run else ONSET)
        self.chunk = SpeechChunk(end, read_to=end, committed_to=end) if unread else None
        if self.chunk and sum(self.buffer.speech(end, max(end, chunk.planned_end))) >= _SHORTEST_REST:
            self.chunk.planned_end = chunk.planned_end
        if self.chunk is None and self._turn_end is None:
            self._events += self.endpointer.on_pause(self._turn.words)

    def _commit(self, chunk: SpeechChunk, words: list[Heard]) -> None:
        if not words:
            return
        self._events += self.endpointer.on_words()
        self._events += self._turn.commit([heard.word for heard in words], self.heard_language)
        chunk.committed = chunk.committed + words
        chunk.committed_to = max(chunk.committed_to, words[-1].end_frame)

    def _end_turn(self, ending: TurnEnded) -> None:
        self._turn_end = ending
        self._events.append(ending)

    def _finish_turn(self, ending: TurnEnded) -> None:
        self._events.append(self._turn.transcript(self.endpointer.finish_turn(ending)))
        self._turn, self._turn_end = TurnText(), None
        if ending.reason == "flush":
            self._next_buffer()


def _agreed(words: list[Heard], before: list[Heard], end: int) -> int:
    """How many words can be committed. The last may be cut in half, however well it matches."""
    for count, (heard, earlier) in enumerate(zip(words[:-1], before, strict=False)):
        is_early = heard.word.probability < _SURE_PROBABILITY and end - heard.end_frame < _DOUBT
        if is_early or heard.letters != earlier.letters:
            return count
    return min(len(words[:-1]), len(before))
