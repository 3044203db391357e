"""Gathers a turn's committed words into deltas, segments and the final transcript."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from antiphon.core.events import Event, Segment, TextDelta, Transcript, Word

SENTENCE_ENDS = (".", "?", "!", "。", "？", "！", "؟", "।")
_CLAUSE_ENDS = (",", ";", ":", "、", "，")
# A segment should fit one subtitle.
_MIN_CHARS, _LONG_CHARS, _MAX_CHARS = 12, 45, 84
_MAX_S = 8.0
_PAUSE_S = 1.0


@dataclass
class TurnText:
    words: list[Word] = field(default_factory=list)
    languages: Counter[str] = field(default_factory=Counter)

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)

    def commit(self, words: Sequence[Word], language: str) -> list[Event]:
        said = []
        for word in words:
            if not self.words:
                word = replace(word, text=word.text.lstrip())
            said.append(word)
            if self.words and not any(char.isalnum() or char.isspace() for char in word.text):  # late punctuation
                self.words[-1] = replace(self.words[-1], text=self.words[-1].text + word.text)
            elif word.text:
                # A later reading may place the words that were already sent a little differently.
                start_s = max(word.start_s, self.words[-1].end_s if self.words else 0)
                self.words.append(replace(word, start_s=start_s, end_s=max(start_s, word.end_s)))
                self.languages[language] += 1
        delta = "".join(word.text for word in said)
        return [TextDelta(delta, tuple(said))] if delta else []

    def transcript(self, duration_s: float) -> Transcript:
        language = self.languages.most_common(1)[0][0] if self.words else None
        return Transcript(self.text, language, duration_s, tuple(map(_segment, _sentences(self.words))))


def _segment(words: list[Word]) -> Segment:
    return Segment("".join(word.text for word in words), words[0].start_s, words[-1].end_s, tuple(words))


def _sentences(words: list[Word]) -> Iterator[list[Word]]:
    held: list[Word] = []
    for word in words:
        if held and _breaks_before(word, held):
            yield held
            held = []
        held.append(word)
    if held:
        yield held


def _breaks_before(word: Word, held: list[Word]) -> bool:
    chars, last = sum(len(word.text) for word in held), held[-1].text.rstrip("\"'”’」)")
    is_title = len(last.strip()) <= 4 and last.strip().istitle() and last.endswith(".")  # Mr., Dr., J.
    return (
        (last.endswith(SENTENCE_ENDS) and chars >= _MIN_CHARS and not is_title)
        or (last.endswith(_CLAUSE_ENDS) and chars >= _LONG_CHARS)
        or chars + len(word.text) > _MAX_CHARS
        or word.start_s - held[-1].end_s >= _PAUSE_S
        or word.end_s - held[0].start_s > _MAX_S
    )
