"""Turns a finished decoding into words with times."""

import math
import re
from bisect import bisect_left, bisect_right
from itertools import pairwise, takewhile
from typing import NamedTuple

from torch import Tensor

from antiphon.core.events import Word, WordTrace
from antiphon.models.whisper.align import token_starts
from antiphon.models.whisper.decoding import Decoding
from antiphon.models.whisper.net import POSITION_SAMPLES
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.streaming.asr.vad import FRAME_SAMPLES
from antiphon.streaming.asr.vad_buffer import VadBuffer, frames_in

_PAUSE_FRAMES = frames_in(0.2)
_SYLLABLE_FRAMES = frames_in(0.25)  # less than this at a word's edge is its neighbour's
_DICTATED_FRAMES = frames_in(0.6)  # for one digit or spelled letter, said slowly
_LETTER_FRAMES = frames_in(0.1)


class Heard(NamedTuple):
    word: Word
    start_frame: int
    end_frame: int
    unexplained_frames: int = 0  # of speech that the alignment gave it, beyond what saying it can take

    @property
    def tokens(self) -> tuple[int, ...]:
        return self.word._trace.tokens

    @property
    def letters(self) -> str:
        """What two decodings must share to agree: punctuation and case settle later than the words do."""
        return "".join(filter(str.isalnum, self.word.text)).casefold()


def timed_words(
    decoding: Decoding, scores: Tensor, vocabulary: Vocabulary, buffer: VadBuffer, start: int, end: int
) -> list[Heard]:
    """The words after the forced ones. scores: [heads, text tokens + 1, audio positions] of frames [start, end)"""
    assert decoding.result is not None and decoding.language is not None
    tokens, logprobs, temperature, _ = decoding.result
    frames = [start + at * POSITION_SAMPLES / FRAME_SAMPLES for at in token_starts(scores)[len(decoding.forced) :]]
    speech = [frame for frame, is_speech in enumerate(buffer.speech(start, end), start) if is_speech]
    starts = vocabulary.word_starts(tokens, "en" if decoding.translate else decoding.language)
    words = []
    for first, last in pairwise([*starts, len(tokens)]):
        spoken = last  # closing punctuation stands for the pause after the word
        while spoken > first + 1 and _is_punctuation(vocabulary.text(tokens[spoken - 1 : spoken])):
            spoken -= 1
        text = vocabulary.text(tokens[first:last])
        dictated = len(re.findall(r"\d|(?<![^\W_])[^\W_](?=[-.])|(?<=[-.])[^\W_](?![^\W_])", text))
        begins, ends = _trim_to_speech(frames[first], frames[spoken], speech, may_pause=dictated > 1)
        probability = math.exp(sum(logprobs[first:last]) / (last - first))
        trace = WordTrace(tuple(tokens[first:last]), temperature, decoding.no_speech_probability)
        word = Word(text, buffer.seconds(begins), buffer.seconds(ends), probability, trace)
        given = bisect_left(speech, frames[last]) - bisect_left(speech, frames[first])
        needed = dictated * _DICTATED_FRAMES + (len(text.strip().encode()) - dictated) * _LETTER_FRAMES
        words.append(Heard(word, math.floor(begins), math.ceil(ends), given - needed))
    return without_repeat(words)


def without_repeat(words: list[Heard]) -> list[Heard]:
    """In a short window the decoder may say its last word or phrase again, with no audio left for it."""
    letters = [heard.letters for heard in words]
    timeless = len(list(takewhile(lambda heard: heard.word.end_s <= heard.word.start_s, reversed(words))))
    for count in range(timeless, 0, -1):
        if any(letters[-count:] == letters[-count - period : -period] for period in range(1, count + 1)):
            return words[:-count]
    return words


def _is_punctuation(text: str) -> bool:
    return bool(text) and not any(map(str.isalnum, text))


def _trim_to_speech(begins: float, ends: float, speech: list[int], may_pause: bool) -> tuple[float, float]:
    """Warping hands each pause to a word beside it, so a word keeps only its longest stretch of speech.

    A number or a spelling is one word however often its speaker pauses, and keeps them all.
    """
    inside = speech[bisect_left(speech, int(begins)) : bisect_right(speech, ends)]
    if not inside:
        following = speech[bisect_left(speech, begins) :]
        return (following[0], following[0] + 1) if following else (begins, ends)
    breaks = [index for index in range(1, len(inside)) if inside[index] - inside[index - 1] > _PAUSE_FRAMES]
    runs = list(pairwise([0, *breaks, len(inside)]))
    longest = max(last - first for first, last in runs)
    least = min(longest, _SYLLABLE_FRAMES) if may_pause else longest
    kept = [(first, last) for first, last in runs if last - first >= least][: None if may_pause else 1]
    return max(begins, inside[kept[0][0]] - 1), min(ends, inside[kept[-1][1] - 1] + 1)
