"""Snapshots of the most recently used prompts, which a new call starts from."""

from collections import OrderedDict
from collections.abc import Hashable

from torch import Tensor


class PromptCache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._snapshots: OrderedDict[Hashable, Tensor] = OrderedDict()

    def get(self, prompt: Hashable) -> Tensor | None:
        if prompt in self._snapshots:
            self._snapshots.move_to_end(prompt)
        return self._snapshots.get(prompt)

    def put(self, prompt: Hashable, snapshot: Tensor) -> None:
        self._snapshots[prompt] = snapshot
        while len(self._snapshots) > 1 and sum(kept.nbytes for kept in self._snapshots.values()) > self._max_bytes:
            self._snapshots.popitem(last=False)
