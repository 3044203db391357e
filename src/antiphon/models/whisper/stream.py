"""One caller's transcription: queues the input, and names the work that `passages` asks for."""

import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from antiphon.core.events import Event, TurnDropped
from antiphon.core.inputs import Clear, End, Flush, Item, TranscribeOptions
from antiphon.core.model import Work
from antiphon.models.whisper.ahead import MOST_AHEAD, Ahead, Guess, Spares
from antiphon.models.whisper.chunks import Passage, Passages, Purpose
from antiphon.models.whisper.decoding import Reading, window_positions
from antiphon.models.whisper.net import POSITION_SAMPLES, Caches, WhisperNet
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.models.whisper.words import Heard, timed_words
from antiphon.streaming.asr.inbox import Inbox
from antiphon.streaming.asr.vad import FRAME_S, Detector
from antiphon.streaming.asr.vad_buffer import frames_in

# From the audio's arrival. Someone is waiting for an answer after a pause, but not after an update.
_LISTEN_BUDGET_S, _PAUSE_BUDGET_S, _UPDATE_BUDGET_S = 0.05, 0.3, 1.0
_MISSED_LETTERS = 6  # more than two spellings of the same words differ by
_TAPE_AHEAD = frames_in(30 * (1 + MOST_AHEAD))


@dataclass
class _State:
    passages: Passages
    inbox: Inbox = field(default_factory=Inbox)
    reading: Reading | None = None  # of the request, once it has begun
    prompted_words: list[Heard] | None = None  # of that reading, while it is made again without its prompt
    wanted_since: float | None = None  # the arrival of the audio that called for a reading


class WhisperStream:
    def __init__(
        self,
        net: WhisperNet,
        vocabulary: Vocabulary,
        detector: Detector,
        caches: Caches,
        slot: int,
        spares: Spares,
        options: TranscribeOptions,
    ) -> None:
        self._net, self._vocabulary, self._detector, self._caches = net, vocabulary, detector, caches
        self.slot, self._max_positions = slot, len(net.audio_positions)
        self._state = _State(Passages(options))
        self._ahead, self._has_planned = Ahead(slot, spares), False  # only a saving, so no part of a snapshot

    @property
    def readings(self) -> list[Reading]:
        """Those under way, the current one first."""
        assert self._state.reading is not None
        return [self._state.reading, *(own for own in self._ahead.readings.values() if not own.done)]

    def wants_input(self) -> bool:
        return self._state.inbox.has_room

    def push(self, item: Item, now: float) -> None:
        self._state.inbox.put(item, now)

    def next(self, now: float) -> Work | None:
        state, passages = self._state, self._state.passages
        request, reading, size = passages.request, state.reading, state.inbox.work_size(passages.tape)
        is_update = request is not None and request.purpose is Purpose.UPDATE
        # An update that waits its turn goes on listening, so that it reads the newest audio when that comes.
        if size and (request is None or (is_update and reading is None)):
            return Work("listen", size, state.inbox.oldest + _LISTEN_BUDGET_S if passages.options.live else None)
        if request is None or state.wanted_since is None:
            return None
        due = (
            state.wanted_since + (_UPDATE_BUDGET_S if is_update else _PAUSE_BUDGET_S) if passages.options.live else None
        )
        if reading is None:
            return Work("encode", window_positions((request.end - request.start) * FRAME_S, self._max_positions), due)
        if self._looks_ahead(reading) and (self._listens_ahead() or not self._has_planned):
            return Work("listen", max(1, size))
        if waiting := [own for own in self.readings if not own.encoded]:
            return Work("encode", waiting[0].positions, due)
        return Work("decode", sum(len(own.feed(self._vocabulary).tokens) for own in self.readings), due)

    def interrupt(self) -> None:
        self._state.passages.drop_turn(skipped_samples=self._state.inbox.sample_count)
        self._state = _State(self._state.passages)
        self._ahead.readings.clear()

    def snapshot(self) -> Any:
        reading, caches = self._state.reading, self._caches
        slot, tokens, positions = (reading.slot, reading.fed, reading.positions) if reading else (self.slot, 0, 0)
        tensors = caches.tokens.snapshot(slot, tokens), caches.audio.snapshot(slot, positions)
        return copy.deepcopy(self._state), *tensors, caches.queries[slot, :tokens].clone()

    def restore(self, snapshot: Any) -> None:
        state, tokens, audio, queries = snapshot
        self._state = copy.deepcopy(state)
        self._ahead.readings.clear()
        if self._state.reading:
            self._state.reading.slot = self.slot
        self._caches.tokens.restore(self.slot, tokens)
        self._caches.audio.restore(self.slot, audio)
        self._caches.queries[self.slot, : len(queries)] = queries

    def listen(self) -> list[Event]:
        if self._state.reading:
            return self._look_ahead()
        passages = self._state.passages
        passages.request = None  # an update, if any; it is asked for again
        item = self._state.inbox.take(passages.tape, self._detector, passages.options.vad_threshold)
        if isinstance(item, Clear):
            passages.drop_turn()
            self._ahead.readings.clear()
            self._state.wanted_since = None
            return [TurnDropped()]
        if isinstance(item, TranscribeOptions):
            passages.options = item
            self._ahead.readings.clear()
        elif isinstance(item, Flush) or (isinstance(item, End) and self._has_open_turn()):
            passages.flush()
        return self._advance()

    def encode(self) -> list[Event]:
        if self._state.reading is None and self._take_up_request().done:
            return self.finish_reading()
        reading = next((own for own in self.readings if not own.encoded), None)
        if reading is None:
            return []
        if reading.hidden is None:
            reading.hidden = self._net.embed_audio(reading.samples, reading.positions)
            return []
        reading.hidden = self._net.encode(reading.stage, reading.hidden, reading.slot, self._caches)
        reading.stage += 1
        if reading.stage == self._net.encoder_stages:
            reading.hidden, reading.encoded = None, True
        return []

    def finish_reading(self) -> list[Event]:
        reading, passages = self.readings[0], self._state.passages
        assert passages.request is not None and reading.result is not None and reading.language is not None
        words = []
        if reading.result.tokens:
            tokens = slice(reading.text_start - 1, len(reading.sequence))  # each row predicts the next token
            scores = self._net.alignment_scores(
                reading.slot, tokens, reading.samples.size // POSITION_SAMPLES, self._caches
            )
            words = timed_words(reading, scores, self._vocabulary, passages.tape, *passages.request[:2])
        # Whisper takes its prompt for what was said before, and skips speech that repeats it.
        if reading.prompt and passages.leaves_speech_unread(words):
            self._state.prompted_words = words
            reading.start_again_unprompted(self._vocabulary)
            return []
        prompted = self._state.prompted_words
        if prompted is not None and _letters(words) < _letters(prompted) + _MISSED_LETTERS:
            words = prompted  # it missed nothing, and has the caller's spellings
        passages.take(words, reading.language)
        self._state.reading = self._state.prompted_words = self._state.wanted_since = None
        return self._advance()

    def _has_open_turn(self) -> bool:
        passages = self._state.passages
        if passages.options.turn_silence_ms is not None:
            return passages.in_turn
        return passages.tape.sample_count > 0 or not passages.turns_ended

    def _advance(self) -> list[Event]:
        state = self._state
        events = state.passages.advance(caught_up=not state.inbox.work_size(state.passages.tape))
        request, passage = state.passages.request, state.passages.passage
        # An update keeps its place in the queue, also through a gap between two words.
        if request and (state.wanted_since is None or request.purpose is not Purpose.UPDATE):
            state.wanted_since = state.inbox.arrived
        elif passage is None:
            state.wanted_since = None
        return events

    def _look_ahead(self) -> list[Event]:
        state, passages = self._state, self._state.passages
        if self._listens_ahead():
            state.inbox.take(passages.tape, self._detector, passages.options.vad_threshold)
            self._has_planned = False
            return []
        current, requests = self.readings[0], passages.foresee(MOST_AHEAD, state.inbox.has_end_next)
        guesses = [Guess(passages.tape.origin_samples, request, current.language) for request in requests]
        self._ahead.plan(guesses, current, partial(self._new_reading, passage=None))
        self._has_planned = True
        return []

    def _looks_ahead(self, current: Reading) -> bool:
        """In a file, once the language of the current passage is known."""
        return not self._state.passages.options.live and bool(current.sequence) and self._ahead.has_room(current)

    def _listens_ahead(self) -> bool:
        passages = self._state.passages
        assert passages.request is not None
        has_room = not passages.is_ending_turn and passages.tape.end - passages.request.start < _TAPE_AHEAD
        return has_room and self._state.inbox.has_audio_next(passages.tape)

    def _take_up_request(self) -> Reading:
        passages = self._state.passages
        assert passages.request is not None
        language = passages.options.language or passages.language
        wanted = Guess(passages.tape.origin_samples, passages.request, language)
        self._state.reading = self._ahead.take(wanted, partial(self._new_reading, passage=passages.passage))
        self._has_planned = False
        return self._state.reading

    def _new_reading(self, wanted: Guess, slot: int, passage: Passage | None) -> Reading:
        passages, options, request = self._state.passages, self._state.passages.options, wanted.request
        forced, guess = (passage.forced, passage.guess) if passage else ([], [])
        return Reading(
            slot=slot,
            samples=passages.tape.samples(request.start, request.end),
            max_positions=self._max_positions,
            max_tokens=len(self._net.token_positions),
            language=wanted.language,
            detect_language=not options.language and not forced,
            prompt=self._vocabulary.encode(options.prompt),
            forced=list(forced),
            draft=[token for heard in guess for token in heard.tokens],
            temperature=options.temperature,
            careful=request.purpose is not Purpose.UPDATE,
            translate=options.translate,
        )


def _letters(words: list[Heard]) -> int:
    return sum(len(heard.letters.encode()) for heard in words)
