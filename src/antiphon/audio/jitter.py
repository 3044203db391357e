"""Puts a network's packets back in order. A model needs no steady pace, so only a missing packet is waited for."""

import numpy as np

from antiphon.audio.packets import Decoder
from antiphon.audio.pcm import EMPTY
from antiphon.core.events import Samples

WAIT_S = 0.16  # of later audio, before a packet counts as lost
LONGEST_GAP_S = 0.2  # past this the sender has paused, and the listener has been filling in silence by the clock
_NEAR_S = 2  # a timestamp that is further off is a stray, or else the start of another sequence
_SHORTEST_PACKET_S = 0.01
_WRAP = 1 << 32


class JitterBuffer:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._rate = decoder, decoder.sample_rate
        self._next: int | None = None
        self._waiting: dict[int, bytes] = {}  # by timestamp
        self._packet_s = 0.02

    def put(self, timestamp: int, payload: bytes) -> Samples:
        """The audio that is complete with this packet. `timestamp` counts samples, in 32 bits."""
        self._next = timestamp if self._next is None else self._next
        if not payload or self._ahead(timestamp) > _WRAP - _NEAR_S * self._rate:  # it came too late, or twice
            return EMPTY
        self._waiting[timestamp], pieces = payload, [EMPTY]
        while self._next in self._waiting or len(self._waiting) * self._packet_s > WAIT_S:
            first = min(self._waiting, key=self._ahead)
            if gap := self._ahead(first):
                pieces.append(self._decoder.conceal(min(gap, round(LONGEST_GAP_S * self._rate))))
            pieces.append(samples := self._decoder.decode(self._waiting.pop(first)))
            self._next = (first + samples.size) % _WRAP
            self._packet_s = max(_SHORTEST_PACKET_S, samples.size / self._rate) if samples.size else self._packet_s
            self._waiting = {at: own for at, own in self._waiting.items() if self._ahead(at) < _NEAR_S * self._rate}
        return np.concatenate(pieces)

    def _ahead(self, timestamp: int) -> int:
        return (timestamp - (self._next or 0)) % _WRAP
