"""Word error rate, after Whisper's normalisers."""

import json
from collections.abc import Sequence

import jiwer

from antiphon.registry import hub

_UNSPACED = ("ja", "zh", "th", "lo", "my", "km", "bo")  # each character counts as a word


def word_error_rate(references: Sequence[str], hypotheses: Sequence[str], languages: Sequence[str] = ()) -> float:
    """In per cent. Without `languages`, all are English."""
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    spellings = json.loads(hub.fetch_files("openai/whisper-base", ["normalizer.json"], download=True).read_bytes())
    english, basic = EnglishTextNormalizer(spellings), BasicTextNormalizer()

    def normalised(texts: Sequence[str]) -> list[str]:
        return [
            english(text) if language == "en" else " ".join(basic(text)) if language in _UNSPACED else basic(text)
            for text, language in zip(texts, languages or ["en"] * len(texts), strict=True)
        ]

    return round(100 * jiwer.wer(normalised(references), normalised(hypotheses)), 2)


def matched_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[int, int]]:
    """Index pairs of the words that the alignment puts together, right or substituted."""

    def line(words: Sequence[str]) -> str:
        return " ".join("".join(filter(str.isalnum, word)).casefold() or "_" for word in words)

    chunks = jiwer.process_words(line(reference), line(hypothesis)).alignments[0]
    return [
        (chunk.ref_start_idx + offset, chunk.hyp_start_idx + offset)
        for chunk in chunks
        if chunk.type in ("equal", "substitute")
        for offset in range(chunk.ref_end_idx - chunk.ref_start_idx)
    ]
