"""One caller's transcription: queues the input, and names the work that `passages` asks for."""

import copy
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from antiphon.audio.pcm import EMPTY
from antiphon.core.errors import InputError
from antiphon.core.events import Event, TurnDropped
from antiphon.core.inputs import Clear, End, Flush, Item, TranscribeOptions
from antiphon.core.model import Work
from antiphon.models.silero.detector import FRAME_SAMPLES, SAMPLE_RATE, Detector
from antiphon.models.whisper.net import POSITION_SAMPLES, Caches, WhisperNet
from antiphon.models.whisper.passages import Passages, Purpose
from antiphon.models.whisper.reading import Reading
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.models.whisper.words import timed_words

_MAX_QUEUED_SAMPLES, _MAX_QUEUED_MARKS = 10 * SAMPLE_RATE, 16
_LISTEN_SAMPLES = 2 * SAMPLE_RATE  # judged in one step
# From the audio's arrival. Someone is waiting for an answer after a pause, but not after an update.
_LISTEN_BUDGET_S, _PAUSE_BUDGET_S, _UPDATE_BUDGET_S = 0.05, 0.3, 1.0


@dataclass
class _State:
    passages: Passages
    queue: deque[tuple[Item, float]] = field(default_factory=deque)  # with the time of arrival
    queued_samples: int = 0
    queued_marks: int = 0
    arrived: float = 0.0  # when the newest input on the tape did
    reading: Reading | None = None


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
        self.slot = slot
        self._state = _State(Passages(options))

    @property
    def reading(self) -> Reading:
        assert self._state.reading is not None
        return self._state.reading

    def wants_input(self) -> bool:
        return self._state.queued_samples < _MAX_QUEUED_SAMPLES and self._state.queued_marks < _MAX_QUEUED_MARKS

    def push(self, item: Item, now: float) -> None:
        if isinstance(item, np.ndarray):
            self._state.queued_samples += item.size
        elif isinstance(item, Flush | Clear | End | TranscribeOptions):
            self._state.queued_marks += 1
        else:
            raise InputError(f"a transcription takes audio, not {type(item).__name__}")
        self._state.queue.append((item, now))

    def next(self) -> Work | None:
        state, passages = self._state, self._state.passages
        if state.reading and passages.request:
            budget_s = _UPDATE_BUDGET_S if passages.request.purpose is Purpose.UPDATE else _PAUSE_BUDGET_S
            due = state.arrived + budget_s if passages.options.live else None
            if state.reading.encoded:
                return Work("decode", len(state.reading.feed(self._vocabulary).tokens), due)
            return Work("encode", state.reading.positions, due)
        if state.queued_marks or self._has_frame():
            frames = min(state.queued_samples, _LISTEN_SAMPLES) // FRAME_SAMPLES
            return Work("listen", 1 + frames, state.queue[0][1] + _LISTEN_BUDGET_S if passages.options.live else None)
        return None

    def interrupt(self) -> None:
        self._state.passages.drop_turn(skipped_samples=self._state.queued_samples)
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
        state, passages = self._state, self._state.passages
        item, state.arrived = state.queue[0]
        if isinstance(item, np.ndarray):
            passages.tape.record(self._take_audio(), self._detector, passages.options.vad_threshold)
            return self._advance()
        if isinstance(item, Flush | End) and passages.tape.unjudged_samples > 0:
            passages.tape.record(EMPTY, self._detector, passages.options.vad_threshold, final=True)
            return self._advance()
        state.queue.popleft()
        state.queued_marks -= 1
        if isinstance(item, Clear):
            passages.drop_turn()
            return [TurnDropped()]
        if isinstance(item, TranscribeOptions):
            passages.options = item
        elif isinstance(item, Flush) or self._has_open_turn():
            passages.flush()
        return self._advance()

    def encode(self) -> list[Event]:
        reading = self.reading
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
        return self._advance()

    def _has_frame(self) -> bool:
        return self._state.passages.tape.unjudged_samples + self._state.queued_samples >= FRAME_SAMPLES

    def _has_open_turn(self) -> bool:
        passages = self._state.passages
        if passages.options.turn_silence_ms is not None:
            return passages.in_turn
        return passages.tape.sample_count > 0 or not passages.turns_ended

    def _take_audio(self) -> np.ndarray:
        state, chunks, room = self._state, [], _LISTEN_SAMPLES
        while room and state.queue and isinstance(chunk := state.queue[0][0], np.ndarray):
            state.arrived = state.queue.popleft()[1]
            if chunk.size > room:
                state.queue.appendleft((chunk[room:], state.arrived))
            chunks.append(chunk[:room])
            room -= chunks[-1].size
        state.queued_samples -= _LISTEN_SAMPLES - room
        return np.concatenate(chunks)

    def _advance(self) -> list[Event]:
        state = self._state
        events = state.passages.advance(caught_up=not state.queued_marks and not self._has_frame())
        state.reading = self._new_reading() if state.passages.request else None
        return events

    def _new_reading(self) -> Reading:
        passages = self._state.passages
        options, passage, request = passages.options, passages.passage, passages.request
        assert passage is not None and request is not None
        return Reading(
            samples=passages.tape.samples(request.start, request.end),
            max_positions=len(self._net.audio_positions),
            max_tokens=len(self._net.token_positions),
            language=options.language or passages.language,
            detect_language=not options.language and not passage.forced,
            prompt=self._vocabulary.encode(options.prompt),
            context=passages.context if options.live else [],
            forced=list(passage.forced),
            draft=[token for heard in passage.guess for token in heard.tokens],
            temperature=options.temperature,
            careful=request.purpose is not Purpose.UPDATE,
        )
