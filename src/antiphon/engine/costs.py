"""What steps have been taking, by kind and size."""

from collections import defaultdict

_MEMORY = 0.8


class StepCosts:
    def __init__(self) -> None:
        self._seconds: defaultdict[tuple[str, str], dict[int, float]] = defaultdict(dict)  # by the size's bit length
        self._estimates_s: dict[tuple[str, str, int], float] = {}  # until the next step; a batch asks for each stream

    def record(self, model: str, kind: str, size: int, seconds: float) -> None:
        known, bucket = self._seconds[model, kind], size.bit_length()
        known[bucket] = _MEMORY * known.get(bucket, seconds) + (1 - _MEMORY) * seconds
        self._estimates_s.clear()

    def estimate_s(self, model: str, kind: str, size: int) -> float:
        if (key := (model, kind, size.bit_length())) not in self._estimates_s:
            self._estimates_s[key] = self._estimate_s(*key)
        return self._estimates_s[key]

    def _estimate_s(self, model: str, kind: str, bucket: int) -> float:
        """From the nearest smaller size that has run, or else in proportion to the larger ones.

        One doubling beyond it is taken to be free, so that batches which are bound by memory get tried; further ones
        are taken to double the time. No size is taken to cost more than its parts would one by one, so that a single
        slow step cannot rule it out for good.
        """
        known = self._seconds[model, kind]
        smaller = [measured for measured in known if measured <= bucket]
        if not smaller:
            return min((seconds / 2 ** (measured - bucket) for measured, seconds in known.items()), default=0.0)
        nearest = max(smaller)
        in_parts = min(known[measured] * 2 ** (bucket - measured) for measured in smaller)
        return min(in_parts, known[nearest] * 2 ** max(0, bucket - nearest - 1))
