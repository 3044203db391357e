"""Word error rate, after Whisper's English normaliser."""

import json
from collections.abc import Sequence

import jiwer

from antiphon.runtime import hub


def word_error_rate(references: Sequence[str], hypotheses: Sequence[str]) -> float:
    """In per cent."""
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    spellings = json.loads(hub.fetch_files("openai/whisper-base", ["normalizer.json"], download=True).read_bytes())
    normalise = EnglishTextNormalizer(spellings)
    return round(100 * jiwer.wer([*map(normalise, references)], [*map(normalise, hypotheses)]), 2)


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
