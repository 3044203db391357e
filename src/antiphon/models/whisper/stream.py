"""One caller's transcription: queues the input, and names the work that `chunks` asks for."""

import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from antiphon.core.events import Event, TurnDropped
from antiphon.core.inputs import Clear, End, Flush, Item, TranscribeOptions
from antiphon.core.model import Work
from antiphon.models.whisper import doubt
from antiphon.models.whisper.ahead import MOST_AHEAD, Ahead, Guess, Spares
from antiphon.models.whisper.chunks import Chunker, Purpose, Request, SpeechChunk
from antiphon.models.whisper.decoding import Decoding, window_positions
from antiphon.models.whisper.encoder import Encoder
from antiphon.models.whisper.language import Language
from antiphon.models.whisper.net import POSITION_SAMPLES, Caches, WhisperNet
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.models.whisper.words import Heard, timed_words
from antiphon.streaming.asr.inbox import Inbox
from antiphon.streaming.asr.vad import FRAME_S, FRAME_SAMPLES, Detector
from antiphon.streaming.asr.vad_buffer import frames_in

# From the audio's arrival. Someone is waiting for an answer after a pause, but not after an update.
_LISTEN_BUDGET_S, _PAUSE_BUDGET_S, _UPDATE_BUDGET_S = 0.05, 0.3, 1.0
_SHORT_S, _SURE_LOGPROB = 5.0, -0.3  # a chunk below both is decoded again, with the words before it as context
# Said alone, these are the likeliest words of a call, and Whisper's own first guesses are "Now" and "Hey".
_ONE_WORD_S, _SHORT_ANSWERS = 1.6, "Okay. Uh-huh. No. Yeah. Wait. Mm-hmm. Stop. Yes."
_BUFFER_AHEAD = frames_in(25 * (1 + MOST_AHEAD))  # of chunks of unbroken speech


@dataclass
class _State:
    chunker: Chunker
    inbox: Inbox = field(default_factory=Inbox)
    decoding: Decoding | None = None  # of the request, once it has begun
    first_words: list[Heard] | None = None  # of that decoding, while it is made again with another prompt
    wanted_since: float | None = None  # the arrival of the audio that called for a decoding


class WhisperStream:
    def __init__(
        self,
        net: WhisperNet,
        vocabulary: Vocabulary,
        detector: Detector,
        caches: Caches,
        encoder: Encoder,
        slot: int,
        spares: Spares,
        options: TranscribeOptions,
        least_positions: int,
    ) -> None:
        self._net, self._vocabulary, self._detector, self._caches = net, vocabulary, detector, caches
        self.slot, self._max_positions, self._least_positions = slot, len(net.audio_positions), least_positions
        self._encoder, self._state = encoder, _State(Chunker(options))
        self._ahead, self._has_planned = Ahead(slot, spares), False  # only a saving, so no part of a snapshot

    @property
    def decodings(self) -> list[Decoding]:
        """Those under way, the current one first, but for those that the background is to encode."""
        assert self._state.decoding is not None
        deferred = {own.slot for own in self._ahead.deferred}
        ahead = [own for own in self._ahead.decodings.values() if not own.done and own.slot not in deferred]
        return [self._state.decoding, *ahead]

    @property
    def is_live(self) -> bool:
        return self._state.chunker.options.live

    def wants_input(self) -> bool:
        return self._state.inbox.has_room

    def push(self, item: Item, now: float) -> None:
        self._state.inbox.put(item, now)

    def next(self, now: float) -> Work | None:
        state, chunker = self._state, self._state.chunker
        request, decoding, size = chunker.request, state.decoding, state.inbox.work_size(chunker.buffer)
        is_update = request is not None and request.purpose is Purpose.UPDATE
        # An update that waits its turn goes on listening, so that it reads the newest audio when that comes.
        if size and (request is None or (is_update and decoding is None)):
            # The detector takes hardly longer over a few frames than over one.
            deferred = chunker.uneventful_frames if chunker.options.live else 0
            if not state.inbox.has_only_audio((deferred + 1) * FRAME_SAMPLES - 1 - chunker.buffer.unjudged_samples):
                due_s = state.inbox.oldest + deferred * FRAME_S + _LISTEN_BUDGET_S
                return Work("listen", size, due_s if chunker.options.live else None)
        if request is None or state.wanted_since is None:
            return None
        due = (
            state.wanted_since + (_UPDATE_BUDGET_S if is_update else _PAUSE_BUDGET_S) if chunker.options.live else None
        )
        if decoding is None:
            duration_s = (request.end - request.start) * FRAME_S
            positions = window_positions(duration_s, self._max_positions, self._least_positions)
            return Work("encode", positions, due, is_optional=is_update and chunker.options.updates == "spare")
        if self._looks_ahead(decoding) and (self._listens_ahead() or not self._has_planned):
            return Work("listen", max(1, size))
        if waiting := [own for own in self.decodings if not own.encoded]:
            return Work("encode", waiting[0].positions, due)
        return Work("decode", sum(len(own.feed(self._vocabulary).tokens) for own in self.decodings), due)

    def interrupt(self) -> None:
        self._state.chunker.drop_turn(skipped_samples=self._state.inbox.sample_count)
        self._state = _State(self._state.chunker)
        self._ahead.clear()

    def snapshot(self) -> Any:
        decoding, caches = self._state.decoding, self._caches
        slot, tokens, positions = (decoding.slot, decoding.fed, decoding.positions) if decoding else (self.slot, 0, 0)
        tensors = caches.tokens.snapshot(slot, tokens), caches.audio.snapshot(slot, positions)
        return copy.deepcopy(self._state), *tensors, caches.queries[slot, :tokens].clone()

    def restore(self, snapshot: Any) -> None:
        state, tokens, audio, queries = snapshot
        self._state = copy.deepcopy(state)
        self._ahead.clear()
        if self._state.decoding:
            self._state.decoding.slot = self.slot
        self._caches.tokens.restore(self.slot, tokens)
        self._caches.audio.restore(self.slot, audio)
        self._caches.queries[self.slot, : len(queries)] = queries

    def listen(self) -> list[Event]:
        if self._state.decoding:
            return self._look_ahead()
        chunker = self._state.chunker
        chunker.request = None  # an update, if any; it is asked for again
        item = self._state.inbox.take(chunker.buffer, self._detector, chunker.options.vad_threshold)
        if isinstance(item, Clear):
            chunker.drop_turn()
            self._ahead.clear()
            self._state.wanted_since = None
            return [TurnDropped()]
        if isinstance(item, TranscribeOptions):
            chunker.endpointer.options = item
            self._ahead.clear()
        elif isinstance(item, Flush) or (isinstance(item, End) and chunker.endpointer.has_turn_to_end(chunker.buffer)):
            chunker.flush()
        return self._advance()

    def encode(self) -> list[Event]:
        self._encoder.background.settle()
        if self._state.decoding is None and self._take_up_request().done:
            return self.finish_decoding()
        if decoding := next((own for own in self.decodings if not own.encoded), None):
            self._encoder.advance(decoding)
        return []

    def encode_in_background(self) -> None:
        if deferred := self._ahead.deferred:
            self._encoder.advance_in_background(deferred[0])

    def finish_decoding(self) -> list[Event]:
        decoding, chunker = self.decodings[0], self._state.chunker
        assert chunker.request is not None and decoding.result is not None and decoding.language is not None
        words = []
        if decoding.result.tokens:
            tokens = slice(decoding.text_start - 1, len(decoding.sequence))  # each row predicts the next token
            scores = self._net.alignment_scores(
                decoding.slot, tokens, decoding.samples.size // POSITION_SAMPLES, self._caches
            )
            words = timed_words(decoding, scores, self._vocabulary, chunker.buffer, *chunker.request[:2])
            heard = *chunker.request[:2], chunker.endpointer.cursor
            words = doubt.without_inventions(words, chunker.buffer, *heard, is_translation=decoding.translate)
        if (first := self._state.first_words) is not None:
            is_better = doubt.follows_audio(words, first) if decoding.prompt else doubt.misses_speech(first, words)
            words = words if is_better else first
        elif (prompt := self._second_prompt(decoding, words)) is not None:
            self._state.first_words = words
            decoding.careful &= not prompt  # if context leads it astray, the first words stand
            decoding.start_again(prompt, self._vocabulary)
            return []
        chunker.take(words, decoding.language)
        self._state.decoding = self._state.first_words = self._state.wanted_since = None
        return self._advance()

    def _second_prompt(self, decoding: Decoding, words: list[Heard]) -> list[int] | None:
        """Context is never given at first, since Whisper may go on from it and ignore the audio."""
        chunker = self._state.chunker
        assert decoding.result is not None
        if decoding.prompt and chunker.leaves_speech_unread(words):
            return []  # Whisper takes its prompt for what was said before, and skips speech that repeats it
        is_unsure = decoding.duration_s < _SHORT_S and decoding.result.mean_logprob < _SURE_LOGPROB
        if not (words and is_unsure and decoding.careful):
            return None
        context = chunker.context if decoding.language == chunker.language.code else []
        tokens = [token for heard in context for token in heard.tokens]
        if decoding.duration_s < _ONE_WORD_S and decoding.language == "en":
            tokens = self._vocabulary.encode(_SHORT_ANSWERS) + tokens
        return decoding.prompt + tokens if tokens else None

    def _advance(self) -> list[Event]:
        state = self._state
        events = state.chunker.advance(caught_up=not state.inbox.work_size(state.chunker.buffer))
        request, chunk = state.chunker.request, state.chunker.chunk
        # An update that is due keeps its place in the queue, also through a gap between two words.
        keeps_place = request and request.purpose is Purpose.UPDATE and state.chunker.options.updates == "due"
        if request and (state.wanted_since is None or not keeps_place):
            state.wanted_since = state.inbox.arrived
        elif chunk is None:
            state.wanted_since = None
        return events

    def _look_ahead(self) -> list[Event]:
        state, chunker = self._state, self._state.chunker
        if self._listens_ahead():
            state.inbox.take(chunker.buffer, self._detector, chunker.options.vad_threshold)
            self._has_planned = False
            return []
        current, requests = self.decodings[0], self._ahead.foresee(chunker, state.inbox.has_end_next)
        assert current.language is not None
        language = chunker.language.after(current.language, current.duration_s)
        guesses = [self._guess(request, language) for request in requests]
        self._ahead.plan(guesses, current, partial(self._new_decoding, chunk=None))
        self._has_planned = True
        return []

    def _looks_ahead(self, current: Decoding) -> bool:
        """In a file, once the language of the current chunk is known."""
        return not self.is_live and bool(current.sequence) and self._ahead.has_room(current)

    def _listens_ahead(self) -> bool:
        chunker = self._state.chunker
        assert chunker.request is not None
        has_room = not chunker.is_ending_turn and chunker.buffer.end - chunker.request.start < _BUFFER_AHEAD
        return has_room and self._state.inbox.has_audio_next(chunker.buffer)

    def _take_up_request(self) -> Decoding:
        chunker = self._state.chunker
        assert chunker.request is not None
        wanted = self._guess(chunker.request, chunker.language)
        self._state.decoding = self._ahead.take(wanted, partial(self._new_decoding, chunk=chunker.chunk))
        self._has_planned = False
        return self._state.decoding

    def _guess(self, request: Request, language: Language) -> Guess:
        chunker = self._state.chunker
        given = chunker.options.language
        return Guess(chunker.buffer.origin_samples, request, Language(given) if given else language)

    def _new_decoding(self, wanted: Guess, slot: int, chunk: SpeechChunk | None) -> Decoding:
        chunker, options, request = self._state.chunker, self._state.chunker.options, wanted.request
        forced, guess = (chunk.forced, chunk.guess) if chunk else ([], [])
        return Decoding(
            slot=slot,
            samples=chunker.buffer.samples(request.start, request.end),
            max_positions=self._max_positions,
            least_positions=self._least_positions,
            max_tokens=len(self._net.token_positions),
            language=chunker.heard_language if forced else wanted.language.code,
            language_heard_s=wanted.language.heard_s,
            detect_language=not options.language and not forced,
            prompt=self._vocabulary.encode(_prompt(options)),
            forced=forced,
            draft=[token for heard in guess for token in heard.tokens],
            temperature=options.temperature,
            careful=request.purpose is not Purpose.UPDATE,
            translate=options.translate,
            beam_size=1 if options.live else options.beam_size,
            may_search=not options.live,
        )


def _prompt(options: TranscribeOptions) -> str:
    """The keywords end in a full stop, or Whisper would go on with their list."""
    keywords = ", ".join(filter(None, map(str.strip, options.keywords)))
    return f"{options.prompt} {keywords}." if keywords else options.prompt
