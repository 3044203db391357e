"""Gives each word its speaker and its time in the recording, and gathers the words into segments as they come."""

import bisect
import itertools
import math
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from antiphon.core.events import Segment, Transcript, Word
from antiphon.sessions.diarization.channels import Passage
from antiphon.sessions.diarization.spool import MIX
from antiphon.streaming.asr.transcript import SENTENCE_ENDS, TurnText
from antiphon.streaming.asr.vad import FRAME_S

_WORD_S = 0.2


class Attribution:
    def __init__(self, passages: Sequence[Passage], heard_at: Sequence[int], names: Mapping[int, str]) -> None:
        """heard_at: the frame of the model's input at which each passage begins"""
        self._passages, self._starts_s = passages, [frame * FRAME_S for frame in heard_at]
        self._names = dict(names)
        self._letters = (letter for letter in string.ascii_uppercase if letter not in names.values())
        self._heard, self._placed = TurnText(), 0  # and how many of its words are in closed segments
        self._held: list[tuple[Segment, int]] = []  # closed, with their speakers, until none can begin before them
        self._segments: list[Segment] = []

    def add(self, words: Sequence[Word], final: bool = False) -> list[Segment]:
        """The segments that are now complete, in the order in which they begin."""
        for word in words:
            last = self._heard.words[-1] if self._heard.words else None
            if last and last.start_s >= word.start_s and not word.text[:1].isspace():  # Voxtral sends parts of words
                word = replace(word, text=self._heard.words.pop().text + word.text)
            self._heard.commit([word], "")
        found = [self._found(index) for index in range(self._placed, len(self._heard.words))]
        segments = []
        for speaker, run in itertools.groupby(found, lambda pair: self._passages[pair[0]].speaker):
            turn = TurnText([self._in_recording(*pair) for pair in run], Counter([""]))
            segments += [(segment, speaker) for segment in turn.transcript(0).segments]
        horizon_s = math.inf
        if segments and not final:
            to_come = self._passages[found[-1][0] + 1 : found[-1][0] + 2]
            horizon_s = min([segments.pop()[0].start_s, *(passage.start * FRAME_S for passage in to_come)])
        self._placed += sum(len(segment.words) for segment, _ in segments)
        held = sorted(self._held + segments, key=lambda pair: pair[0].start_s)
        count = sum(segment.start_s <= horizon_s for segment, _ in held)
        self._held = held[count:]
        return [self._released(*pair) for pair in held[:count]]

    def transcript(self, language: str | None, duration_s: float) -> Transcript:
        text = "".join(segment.text for segment in self._segments)
        return Transcript(text, language, duration_s, tuple(self._segments))

    def _found(self, index: int) -> tuple[int, Word]:
        """With its passage. A sentence's first word may be timed on an earlier sound, so it joins the second."""
        word, *after = self._heard.words[index : index + 2]
        own, opens = self._passage_of(word), not index or self._heard.words[index - 1].text.endswith(SENTENCE_ENDS)
        if opens and after and after[0].text.lstrip()[:1].islower() and not word.text.endswith(SENTENCE_ENDS):
            following = self._passage_of(after[0])
            is_other = self._passages[following].speaker != self._passages[own].speaker
            if is_other or (following != own and word.text[-1].isalnum()):  # after "Well," one may pause
                end_s = after[0].start_s
                return following, replace(word, start_s=max(word.start_s, round(end_s - _WORD_S, 3)), end_s=end_s)
        return own, word

    def _passage_of(self, word: Word) -> int:
        def overlap_s(index: int) -> float:  # below zero, it is the distance
            passage, start_s = self._passages[index], self._starts_s[index]
            return min(word.end_s, start_s + (passage.end - passage.start) * FRAME_S) - max(word.start_s, start_s)

        first, last = (bisect.bisect(self._starts_s, at_s) for at_s in (word.start_s, word.end_s))
        return max(range(max(0, first - 1), min(last + 1, len(self._passages))), key=overlap_s)

    def _in_recording(self, index: int, word: Word) -> Word:
        if (passage := self._passages[index]).row == MIX:
            return word
        first_s, last_s = passage.start * FRAME_S, passage.end * FRAME_S
        times = (at_s - self._starts_s[index] + first_s for at_s in (word.start_s, word.end_s))
        start_s, end_s = (round(min(max(at_s, first_s), last_s), 3) for at_s in times)
        return replace(word, start_s=start_s, end_s=end_s)

    def _released(self, segment: Segment, speaker: int) -> Segment:
        if speaker not in self._names:
            self._names[speaker] = next(self._letters)
        first, *rest = segment.words
        if not self._segments:
            first = replace(first, text=first.text.lstrip())
        elif self._segments[-1].speaker != self._names[speaker]:
            first = replace(first, text=f" {first.text.lstrip()}")
        text = "".join(word.text for word in (first, *rest))
        self._segments.append(replace(segment, text=text, words=(first, *rest), speaker=self._names[speaker]))
        return self._segments[-1]
