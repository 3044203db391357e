"""Beam search, one hypothesis at a time, so that it needs no more of the caches than a greedy decoding does."""

from typing import NamedTuple

from torch import Tensor

_WIDEST_GAP = 4.0  # nats behind the best, beyond which a hypothesis is dropped. Clear speech then costs little more


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()  # with the end token's, once it has ended

    @property
    def has_ended(self) -> bool:
        return len(self.logprobs) > len(self.tokens)


class Beam:
    def __init__(self, size: int, end_token: int) -> None:
        self._size, self._end_token = size, end_token
        self.current = Hypothesis()
        self._waiting: list[Hypothesis] = []  # as long as the current one
        self._longer: list[Hypothesis] = []
        self._ended: list[Hypothesis] = []

    def extend(self, logprobs: Tensor) -> None:
        """logprobs: [text tokens], of what follows `current`"""
        (said, scores), best = self.current, logprobs.topk(self._size)
        self._longer += [
            Hypothesis(said if token == self._end_token else (*said, token), (*scores, logprob))
            for logprob, token in zip(best.values.tolist(), best.indices.tolist(), strict=True)
        ]

    def advance(self) -> bool:
        """Moves `current` on to the next hypothesis. False once it is the best of all, or the last that was left."""
        if not self._waiting and self._longer:
            ranked = sorted(self._longer, key=lambda own: -sum(own.logprobs))[: self._size]
            kept = [own for own in ranked if sum(own.logprobs) > sum(ranked[0].logprobs) - _WIDEST_GAP]
            self._ended += [own for own in kept if own.has_ended]
            # In this order neighbours share the longest beginnings, which need not be fed again.
            self._waiting, self._longer = sorted(own for own in kept if not own.has_ended), []
        if self._waiting and len(self._ended) < self._size:
            self.current = self._waiting.pop()
            return True
        self.current = max(self._ended, key=lambda own: sum(own.logprobs) / len(own.logprobs), default=self.current)
        return False
