"""One caller's transcription: queues the input, and names the work that `passages` asks for."""

import copy
from dataclasses import dataclass, field
from typing import Any

from antiphon.core.events import Event, TurnDropped
from antiphon.core.inputs import Clear, End, Flush, Item, TranscribeOptions
from antiphon.core.model import Work
from antiphon.models.silero.detector import FRAME_S, Detector
from antiphon.models.silero.inbox import Inbox
from antiphon.models.whisper.net import POSITION_SAMPLES, Caches, WhisperNet
from antiphon.models.whisper.passages import Passages, Purpose
from antiphon.models.whisper.reading import Reading, window_positions
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.models.whisper.words import timed_words

# From the audio's arrival. Someone is waiting for an answer after a pause, but not after an update.
_LISTEN_BUDGET_S, _PAUSE_BUDGET_S, _UPDATE_BUDGET_S = 0.05, 0.3, 1.0


@dataclass
class _State:
    passages: Passages
    inbox: Inbox = field(default_factory=Inbox)
    reading: Reading | None = None  # of the request, once it has begun
    wanted_since: float | None = None  # the arrival of the audio that called for a reading


class WhisperStream:
    def __init__(
        self,
        net: WhisperNet,
        vocabulary: Vocabulary,
        detector: Detector,
        caches: Caches,
        slot: int,
        options: TranscribeOptions,
    ) -> None:
        self._net, self._vocabulary, self._detector, self._caches = net, vocabulary, detector, caches
        self.slot, self._max_positions = slot, len(net.audio_positions)
        self._state = _State(Passages(options))

    @property
    def reading(self) -> Reading:
        assert self._state.reading is not None
        return self._state.reading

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
        if reading.encoded:
            return Work("decode", len(reading.feed(self._vocabulary).tokens), due)
        return Work("encode", reading.positions, due)

    def interrupt(self) -> None:
        self._state.passages.drop_turn(skipped_samples=self._state.inbox.sample_count)
        self._state = _State(self._state.passages)

    def snapshot(self) -> Any:
        reading, caches = self._state.reading, self._caches
        tokens, positions = (reading.fed, reading.positions) if reading else (0, 0)
        tensors = caches.tokens.snapshot(self.slot, tokens), caches.audio.snapshot(self.slot, positions)
        return copy.deepcopy(self._state), *tensors, caches.queries[self.slot, :tokens].clone()

    def restore(self, snapshot: Any) -> None:
        state, tokens, audio, queries = snapshot
        self._state = copy.deepcopy(state)
        self._caches.tokens.restore(self.slot, tokens)
        self._caches.audio.restore(self.slot, audio)
        self._caches.queries[self.slot, : len(queries)] = queries

    def listen(self) -> list[Event]:
        passages = self._state.passages
        passages.request = None  # an update, if any; it is asked for again
        item = self._state.inbox.take(passages.tape, self._detector, passages.options.vad_threshold)
        if isinstance(item, Clear):
            passages.drop_turn()
            self._state.wanted_since = None
            return [TurnDropped()]
        if isinstance(item, TranscribeOptions):
            passages.options = item
        elif isinstance(item, Flush) or (isinstance(item, End) and self._has_open_turn()):
            passages.flush()
        return self._advance()

    def encode(self) -> list[Event]:
        reading = self._state.reading = self._state.reading or self._new_reading()
        if reading.hidden is None:
            reading.hidden = self._net.embed_audio(reading.samples, reading.positions)
            return []
        reading.hidden = self._net.encode(reading.stage, reading.hidden, self.slot, self._caches)
        reading.stage += 1
        if reading.stage == self._net.encoder_stages:
            reading.hidden, reading.encoded = None, True
        return []

    def finish_reading(self) -> list[Event]:
        reading, passages = self.reading, self._state.passages
        assert passages.request is not None and reading.result is not None and reading.language is not None
        words = []
        if reading.result.tokens:
            tokens = slice(reading.text_start - 1, len(reading.sequence))  # each row predicts the next token
            scores = self._net.alignment_scores(
                self.slot, tokens, reading.samples.size // POSITION_SAMPLES, self._caches
            )
            words = timed_words(reading, scores, self._vocabulary, passages.tape, *passages.request[:2])
        passages.take(words, reading.language)
        self._state.reading = self._state.wanted_since = None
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

    def _new_reading(self) -> Reading:
        passages = self._state.passages
        options, passage, request = passages.options, passages.passage, passages.request
        assert passage is not None and request is not None
        return Reading(
            samples=passages.tape.samples(request.start, request.end),
            max_positions=self._max_positions,
            max_tokens=len(self._net.token_positions),
            language=options.language or passages.language,
            detect_language=not options.language and not passage.forced,
            prompt=self._vocabulary.encode(options.prompt),
            forced=list(passage.forced),
            draft=[token for heard in passage.guess for token in heard.tokens],
            temperature=options.temperature,
            careful=request.purpose is not Purpose.UPDATE,
            translate=options.translate,
        )
