"""Decides in the front end, and so at once, whether there is room for a caller."""

from collections import Counter
from collections.abc import Sequence

from antiphon.core.errors import BusyError
from antiphon.core.model import ModelInfo


class Admission:
    def __init__(self) -> None:
        self.taken: Counter[str] = Counter()

    def reserve(self, models: Sequence[ModelInfo]) -> None:
        """A slot of each model, or none at all."""
        for model in models:
            if self.taken[model.name] >= model.slots:
                raise BusyError(f"all {model.slots} slots of {model.name} are in use; try again shortly")
        self.taken.update(model.name for model in models)

    def release(self, model: ModelInfo) -> None:
        self.taken[model.name] -= 1
