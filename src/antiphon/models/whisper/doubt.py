"""Which of a decoding's words to believe, and which of two decodings of the same audio."""

import math
from collections.abc import Iterator

from antiphon.models.whisper.decoding import NO_SPEECH
from antiphon.models.whisper.words import Heard
from antiphon.streaming.asr.transcript import SENTENCE_ENDS
from antiphon.streaming.asr.vad_buffer import VadBuffer

_INVENTED_LOGPROB = -0.5
_FAINT = 10 ** (-15 / 20)  # of the voice's level
_QUIETEST_VOICE = 10 ** (-45 / 20)  # of full scale; assumed until a louder one is heard
_MISSED_LETTERS = 6  # more than two spellings of the same words differ by


def without_inventions(
    words: list[Heard], buffer: VadBuffer, start: int, end: int, heard_to: int, is_translation: bool = False
) -> list[Heard]:
    """Whisper makes fluent sentences of a room's murmur. They score low, and lie far below the voice that was heard.

    A quiet speaker who is understood is kept, and so is an unclear one who is not quieter than the others.
    A translation's words cannot be placed in the audio, so they have the level of all of it.
    """
    if words and words[0].word._trace.no_speech_probability > NO_SPEECH and not any(buffer.speech(start, end)):
        return []  # only read because the detector was switched off
    voice = max(_QUIETEST_VOICE, buffer.voice_level(end - 1), buffer.voice_level(heard_to - 1))
    return [
        heard
        for own in _sentences(words)
        if _mean_logprob(own) > _INVENTED_LOGPROB
        or (buffer.level(start, end) if is_translation else _level(own, buffer, end)) >= _FAINT * voice
        for heard in own
    ]


def misses_speech(words: list[Heard], other: list[Heard]) -> bool:
    return _letters(other) >= _letters(words) + _MISSED_LETTERS


def follows_audio(words: list[Heard], plain: list[Heard]) -> bool:
    """A decoding that went on from its context is seldom as long as the one without, and about as sure."""
    is_as_long = bool(words) and abs(_letters(words) - _letters(plain)) <= 3 + 0.3 * _letters(plain)
    return is_as_long and _mean_logprob(words) > _mean_logprob(plain) - 0.25


def _sentences(words: list[Heard]) -> Iterator[list[Heard]]:
    first = 0
    for last, heard in enumerate(words, 1):
        if heard.word.text.endswith(SENTENCE_ENDS) or last == len(words):
            yield words[first:last]
            first = last


def _level(words: list[Heard], buffer: VadBuffer, end: int) -> float:
    """That of the loud ones. A word or two at the edge may have been placed on the next speaker."""
    levels = sorted(buffer.level(min(heard.start_frame, end - 1), min(heard.end_frame + 1, end)) for heard in words)
    return levels[len(levels) * 3 // 4]


def _mean_logprob(words: list[Heard]) -> float:
    total = sum(math.log(max(heard.word.probability, 1e-9)) * len(heard.tokens) for heard in words)
    return total / sum(len(heard.tokens) for heard in words)


def _letters(words: list[Heard]) -> int:
    return sum(len(heard.letters.encode()) for heard in words)
