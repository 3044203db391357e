"""Decides in the front end, and so at once, whether there is room for a caller."""

from collections import Counter
from collections.abc import Sequence

from antiphon.core.errors import BusyError
from antiphon.core.model import ModelInfo


class Admission:
    def __init__(self, allow_slow: bool = False) -> None:
        self._allow_slow = allow_slow
        self.taken: Counter[str] = Counter()

    def reserve(self, models: Sequence[ModelInfo], live: bool = True) -> None:
        """A slot of each model, or none at all."""
        for model in models:
            if live and not model.keeps_pace and not self._allow_slow:
                raise BusyError(
                    f"{model.name} takes {1000 * model.step_s:.0f} ms here for each {1000 * model.chunk_s:.0f} ms of "
                    "audio, so it cannot hold a live call; files still work, and --allow-slow admits the call anyway"
                )
            if self.taken[model.key] >= model.slots:
                raise BusyError(f"all {model.slots} slots of {model.name} are in use; try again shortly")
        self.taken.update(model.key for model in models)

    def release(self, model: ModelInfo) -> None:
        self.taken[model.key] -= 1
