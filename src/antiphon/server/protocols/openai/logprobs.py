"""Log-probabilities in OpenAI's shape. Each word stands as one token, with the mean of its own tokens."""

import math
from collections.abc import Iterable
from typing import Any

from antiphon.core.events import TextDelta, Transcript, Word


def logprobs_of(event: TextDelta | Transcript, is_wanted: bool) -> dict[str, Any]:
    words: Iterable[Word] = event.words if isinstance(event, Transcript) else event._words
    if not is_wanted:
        return {}
    return {"logprobs": [{"token": w.text, "bytes": list(w.text.encode()), "logprob": logprob(w)} for w in words]}


def logprob(word: Word) -> float:
    return math.log(max(word.probability, 1e-30))
