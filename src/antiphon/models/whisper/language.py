"""Which language a chunk is in, given the language of the call so far."""

from typing import NamedTuple

# Leads are in nats. Accented or very short English is often taken for another language, but seldom by more than this.
_LEAST_LEAD = 2.2
_SETTLED_S = 6.0  # of audio in a language, after which more makes it no surer
_SHORT_TURN_WEIGHT = 3.0  # in a settled call a 2 s chunk needs a lead of 6.7 and a 4 s one of 3.3


class Language(NamedTuple):
    code: str | None = None  # None until something has been said
    heard_s: float = 0.0

    def choose(self, logits: dict[str, float], duration_s: float) -> str:
        """A word or a name says little about the language, so the shorter the chunk, the more a change takes."""
        expected, best = self.code or "en", max(logits, key=logits.__getitem__)
        needed = _LEAST_LEAD + _SHORT_TURN_WEIGHT * self.heard_s / max(duration_s, 0.1) ** 2
        return expected if expected in logits and logits[best] - logits[expected] < needed else best

    def after(self, code: str, duration_s: float) -> "Language":
        return Language(code, min(_SETTLED_S, duration_s + (self.heard_s if code == self.code else 0)))
