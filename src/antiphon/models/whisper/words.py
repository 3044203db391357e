"""Turns a finished reading into words with times."""

import math
from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from antiphon.core.events import Word, WordTrace
from antiphon.models.silero.detector import FRAME_SAMPLES
from antiphon.models.silero.tape import Tape, frames_in
from antiphon.models.whisper.align import token_starts
from antiphon.models.whisper.net import POSITION_SAMPLES
from antiphon.models.whisper.reading import Reading
from antiphon.models.whisper.vocabulary import Vocabulary

_PAUSE_FRAMES = frames_in(0.2)


class Heard(NamedTuple):
    word: Word
    end_frame: int

    @property
    def tokens(self) -> tuple[int, ...]:
        return self.word._trace.tokens

    @property
    def letters(self) -> str:
        """What two readings must share to agree: punctuation and case settle later than the words do."""
        return "".join(filter(str.isalnum, self.word.text)).casefold()


def timed_words(
    reading: Reading, scores: Tensor, vocabulary: Vocabulary, tape: Tape, start: int, end: int
) -> list[Heard]:
    """The words after the forced ones. scores: [heads, text tokens + 1, audio positions] of frames [start, end)"""
    assert reading.result is not None and reading.language is not None
    tokens, logprobs, temperature, _ = reading.result
    frames = [start + at * POSITION_SAMPLES / FRAME_SAMPLES for at in token_starts(scores)[len(reading.forced) :]]
    speech = [frame for frame, is_speech in enumerate(tape.speech(start, end), start) if is_speech]
    starts = vocabulary.word_starts(tokens, "en" if reading.translate else reading.language)
    words = []
    for first, last in pairwise([*starts, len(tokens)]):
        spoken = last  # closing punctuation stands for the pause after the word
        while spoken > first + 1 and _is_punctuation(vocabulary.text(tokens[spoken - 1 : spoken])):
            spoken -= 1
        begins, ends = _trim_to_speech(frames[first], frames[spoken], speech)
        probability = math.exp(sum(logprobs[first:last]) / (last - first))
        trace = WordTrace(tuple(tokens[first:last]), temperature, reading.no_speech_probability)
        word = Word(vocabulary.text(trace.tokens), tape.seconds(begins), tape.seconds(ends), probability, trace)
        words.append(Heard(word, math.ceil(ends)))
    return words


def _is_punctuation(text: str) -> bool:
    return bool(text) and not any(map(str.isalnum, text))


def _trim_to_speech(begins: float, ends: float, speech: list[int]) -> tuple[float, float]:
    """Warping hands each pause to a word beside it. A word keeps its longest stretch of speech."""
    inside = speech[bisect_left(speech, int(begins)) : bisect_right(speech, ends)]
    if not inside:
        following = speech[bisect_left(speech, begins) :]
        return (following[0], following[0] + 1) if following else (begins, ends)
    breaks = [index for index in range(1, len(inside)) if inside[index] - inside[index - 1] > _PAUSE_FRAMES]
    first, last = max(pairwise([0, *breaks, len(inside)]), key=lambda run: run[1] - run[0])
    return max(begins, inside[first] - 1), min(ends, inside[last - 1] + 1)
