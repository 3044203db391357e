"""One decoding of up to 30 s of audio: encode, detect the language, decode, and try again if that went wrong."""

import math
import operator
import zlib
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from torch import Tensor

from antiphon.audio.pcm import peak_without_spikes
from antiphon.core.events import Samples
from antiphon.models.whisper.beam import Beam
from antiphon.models.whisper.language import Language
from antiphon.models.whisper.net import MERGED_POSITIONS, POSITION_SAMPLES
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.streaming.asr.vad import SAMPLE_RATE

# Of silence before the merged positions. The encoder keeps notes in a few silent positions, and with too few to choose
# from it may take those of the speech, or none, and lose the words.
_MARGIN_S = 2.0
_CHUNK_TOKENS = 64  # fed in one step
_TOKENS_PER_S = 16  # more than anyone says, in any script
_RETRY_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
# OpenAI's thresholds for a failed decode and for silence.
_MAX_COMPRESSION, _MIN_MEAN_LOGPROB, NO_SPEECH = 2.4, -1.0, 0.6
_LOOP_TOKENS, _LOOP_REPEATS = 32, 4
_DISPUTE_S = 4.0  # for so long a chunk that sounds like another language commits no words in this one
_SEARCH_LOGPROB, _SEARCH_SIZE = -0.4, 4
_QUIET_PEAK = 0.25


class Feed(NamedTuple):
    """A decoding's part of a decoder step."""

    tokens: list[int]
    end: int  # the position after the last of them
    predictions: int  # how many of the last tokens need logits


class Attempt(NamedTuple):
    tokens: list[int]
    logprobs: list[float]
    temperature: float
    looped: bool

    @property
    def mean_logprob(self) -> float:
        return sum(self.logprobs) / max(1, len(self.logprobs))


@dataclass
class Decoding:
    slot: int  # of the caches
    samples: Samples
    max_positions: int
    max_tokens: int
    language: str | None  # the caller's, or the one heard last
    detect_language: bool
    prompt: list[int]  # the caller's
    forced: list[int]  # text that has been committed already
    draft: list[int]  # the last decoding's guess at what follows; checked in one pass, not generated again
    temperature: float
    careful: bool  # worth a retry. A live update is not, since another follows
    translate: bool = False  # the text is English, whatever `language` is
    language_heard_s: float = 0.0
    beam_size: int = 1
    may_search: bool = False  # with a beam, if the greedy text scores low
    least_positions: int = 0

    beam: Beam | None = None  # while it searches; `sequence` then holds its current hypothesis
    positions: int = 0
    stage: int = 0  # of the encoder
    hidden: Tensor | None = None  # [positions, dim], between stages
    encoded: bool = False
    no_speech_probability: float = 0.0
    sequence: list[int] = field(default_factory=list)  # empty until the language is known
    text_start: int = 0  # in `sequence`
    fed: int = 0
    logprobs: list[float] = field(default_factory=list)  # of the tokens after `forced`, and of the end token
    attempts: list[Attempt] = field(default_factory=list)
    result: Attempt | None = None

    def __post_init__(self) -> None:
        self.positions = window_positions(self.duration_s, self.max_positions, self.least_positions)
        centred = self.samples - self.samples.mean(dtype=np.float64)
        peak = float(peak_without_spikes(np.abs(centred))) or 1.0
        self.samples = (centred.clip(-peak, peak) * (min(max(peak, _QUIET_PEAK), 1) / peak)).astype(np.float32)

    @property
    def duration_s(self) -> float:
        return self.samples.size / SAMPLE_RATE

    def feed(self, vocabulary: Vocabulary) -> Feed:
        if not self.sequence:
            return Feed([vocabulary.start], 1, 1)
        known = self.sequence[self.fed : self.fed + _CHUNK_TOKENS]
        if self.result is not None or self.fed + len(known) < len(self.sequence):
            return Feed(known, self.fed + len(known), 0)
        draft = self.draft[: min(_CHUNK_TOKENS, self.max_tokens - len(self.sequence))]
        return Feed(known + draft, len(self.sequence) + len(draft), 1 + len(draft))

    @property
    def done(self) -> bool:
        """The result is chosen, and the caches hold its tokens for the word times."""
        return self.result is not None and self.fed >= len(self.sequence)

    def take_opening(self, logits: Tensor, vocabulary: Vocabulary) -> None:
        """logits: [vocabulary], after the start token alone"""
        self.no_speech_probability = float(logits.softmax(0)[vocabulary.no_speech])
        if not vocabulary.languages:
            self.language = "en"
        elif self.detect_language:
            scores = dict(zip(vocabulary.languages, logits[list(vocabulary.languages.values())].tolist(), strict=True))
            heard = Language(self.language, self.language_heard_s).choose(scores, self.duration_s)
            if heard != self.language:
                self.language, self.draft = heard, []
            if not self.careful and self.duration_s < _DISPUTE_S and scores[heard] < max(scores.values()):
                self.result = Attempt([], [], self.temperature, looped=False)
                return
        self._begin(vocabulary)

    def start_again(self, prompt: list[int], vocabulary: Vocabulary) -> None:
        """The audio stays encoded."""
        assert self.result is not None
        self.prompt, self.draft, self.attempts, self.result = prompt, self.result.tokens, [], None
        self._begin(vocabulary)

    def take_logits(self, logits: Tensor, vocabulary: Vocabulary) -> None:
        """logits: [vocabulary], of what follows the beam's current hypothesis"""
        assert self.beam is not None
        text = logits[: vocabulary.end + 1] + vocabulary.suppression
        if len(self.sequence) == self.text_start:
            text[vocabulary.end] = -math.inf
        if not self._runs_away():
            self.beam.extend(text.log_softmax(0))
        goes_on, (tokens, logprobs) = self.beam.advance(), self.beam.current
        kept = self.text_start + len(self.forced)
        shared = len(list(takewhile(bool, map(operator.eq, self.sequence[kept:], tokens))))
        self.sequence[kept:], self.logprobs = tokens, list(logprobs)
        self.fed = min(kept + shared, len(self.sequence) - 1)
        if not goes_on:
            self._judge(vocabulary, looped=not self.beam.current.has_ended)

    def take_predictions(self, feed: Feed, tokens: list[int], logprobs: list[float], vocabulary: Vocabulary) -> None:
        self.fed = feed.end - max(0, feed.predictions - 1)
        for number, (token, logprob) in enumerate(zip(tokens, logprobs, strict=True), start=1):
            self.logprobs.append(logprob)
            if token == vocabulary.end:
                return self._judge(vocabulary, looped=False)
            self.sequence.append(token)
            if self._runs_away():
                return self._judge(vocabulary, looped=True)
            # The rows after a wrong guess continued the wrong text.
            self.draft = self.draft[1:] if self.draft[:1] == [token] else []
            if number == len(tokens) or token != feed.tokens[number - len(tokens)]:
                return
            self.fed += 1

    def _begin(self, vocabulary: Vocabulary) -> None:
        assert self.language is not None
        room = self.max_tokens // 2 - 4  # the other half is the text's
        self.sequence = vocabulary.opening(self.language, self.prompt[-room:], self.translate)
        self.text_start = len(self.sequence)
        self.sequence += self.forced
        self.fed = 0
        self.logprobs = []
        if self.beam_size > 1 and not self.temperature:
            self.beam, self.draft = Beam(self.beam_size, vocabulary.end), []

    def _runs_away(self) -> bool:
        text = self.sequence[self.text_start :]
        if len(self.sequence) >= self.max_tokens or len(text) > _TOKENS_PER_S * (self.duration_s + 1):
            return True
        return _loop_length(text) > 0

    def _judge(self, vocabulary: Vocabulary, looped: bool) -> None:
        tokens, self.beam = self.sequence[self.text_start + len(self.forced) :], None
        spelled = vocabulary.spelling(tokens)
        looped = looped or len(spelled) > _MAX_COMPRESSION * len(zlib.compress(spelled))
        attempt = Attempt(tokens, self.logprobs, self.temperature, looped)
        self.attempts.append(attempt)
        unsure = attempt.mean_logprob < _MIN_MEAN_LOGPROB
        if (unsure and self.no_speech_probability > NO_SPEECH) or (looped and not self.careful):
            return self._choose(attempt._replace(tokens=[]))
        if self.may_search and self.beam_size == 1 and not self.temperature and attempt.mean_logprob < _SEARCH_LOGPROB:
            self.beam_size = _SEARCH_SIZE
            return self._begin(vocabulary)
        if not self.careful or not (looped or unsure):
            return self._choose(attempt)
        hotter = [temperature for temperature in _RETRY_TEMPERATURES if temperature > self.temperature]
        if looped and self.positions < self.max_positions:
            self.positions, self.stage, self.encoded = self.max_positions, 0, False
            self.sequence, self.draft = [], []
            return
        if looped and hotter:  # heat breaks loops, but does not make unclear speech clearer
            self.temperature, self.draft = hotter[0], []
        else:
            best = max(self.attempts, key=lambda attempt: (not attempt.looped, attempt.mean_logprob))
            return self._choose(best._replace(tokens=best.tokens[: len(best.tokens) - _loop_length(best.tokens)]))
        self._begin(vocabulary)

    def _choose(self, attempt: Attempt) -> None:
        kept = self.text_start + len(self.forced)
        if self.sequence[kept:] != attempt.tokens:
            self.sequence[kept:], self.fed = attempt.tokens, kept
        self.result = attempt


def window_positions(duration_s: float, most: int, least: int = 0) -> int:
    pairs = math.ceil((duration_s + _MARGIN_S) * SAMPLE_RATE / POSITION_SAMPLES / 2)  # which a kernel prefers
    return min(most, max(least, 2 * pairs + MERGED_POSITIONS))


def _loop_length(tokens: list[int]) -> int:
    """How many of the last tokens only repeat a phrase, if it came more often than people repeat themselves."""
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        length = period * max(_LOOP_REPEATS, -(-_LOOP_TOKENS // period))
        if (
            length <= len(tokens)
            and tokens[-1] == tokens[-1 - period]
            and tokens[-length:-period] == tokens[period - length :]
        ):
            return length - period
    return 0
