"""Blends of voices, written as Kokoro-FastAPI writes them: `af_bella+af_sky`, or `af_bella(2)+af_sky(1)`."""

import re

from antiphon.core.errors import InputError

_PART = re.compile(r"([^()]+)(?:\(\s*([0-9]{1,9}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*\))?")


def parse_blend(text: str) -> dict[str, float]:
    """Each voice's share, in the order written. They add up to 1, and a plain name is a blend of one."""
    weights: dict[str, float] = {}
    for part in text.split("+"):
        if not (found := _PART.fullmatch(part.strip())) or float(found[2] or 1) == 0:
            raise InputError(
                f"{text[:100]!r} is not a blend of voices; write it as af_bella+af_sky, "
                "or with weights above 0 as af_bella(2)+af_sky(1)"
            )
        name = found[1].strip()
        weights[name] = weights.get(name, 0) + float(found[2] or 1)
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}
