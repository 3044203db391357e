from types import SimpleNamespace

import pytest

from antiphon.core.model import ModelInfo
from antiphon.streaming import profiling


@pytest.mark.parametrize(
    ("device", "counts"), [("cpu", [1, 2, 3, 4, 5, 6, 7, 8]), ("cuda:0", [1, 2, 4, 4, 8, 8, 8, 8])]
)
def test_a_model_of_known_cost_is_measured_at_that_cost(monkeypatch, device, counts):
    """A round takes 20 ms and 7 ms for each stream. A GPU pads its batches, and a slow first round is not counted."""
    now = [0.0]
    monkeypatch.setattr(profiling, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def begin(slots):
        delays_s = [0.05]
        return lambda: now.append(now.pop() + 0.02 + 0.007 * len(slots) + (delays_s.pop() if delays_s else 0))

    loads = profiling.in_batches(ModelInfo("known", "duplex", 64, "f32", device=device), 0.08, begin, [])
    assert loads == pytest.approx([(0.02 + 0.007 * count) / 0.08 / 0.85 for count in counts])
