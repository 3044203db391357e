"""The flagships' benchmarks run and report their figures. How large those are is not a matter for a test."""

import pytest

from antiphon import InputError
from antiphon.bench import capacity, lockstep
from antiphon.bench.rig import Plan
from antiphon.bench.run import run_benchmark
from antiphon.core.model import LoadOptions
from antiphon.kernels import backend
from antiphon.runtime import registry


@pytest.mark.slow
@pytest.mark.parametrize("family", ["moshi", "voxtral", "voxcpm"])
def test_a_benchmark_beside_its_peer_with_capacity(request, family, monkeypatch):
    monkeypatch.setattr(lockstep, "_BANDWIDTH_BYTES", 1 << 24)
    model = registry.locate(str(request.getfixturevalue(family)))
    figures = run_benchmark(Plan(model, LoadOptions(), streams=2, peer=True, capacity=True))
    backend.adopt_thread()  # the peer was given torch's threads
    assert 0 < figures["step_ms_p50"] <= figures["step_ms_p99"]
    assert figures["speedup"] > 0
    assert figures["capacity"] in range(figures["slots"] + 1)


@pytest.mark.parametrize("most", [1, 5, 16, 200])
def test_the_search_finds_the_largest_count_that_holds_without_trying_twice_that(most):
    for limit in range(most + 3):
        tried = []
        assert capacity.largest(lambda count, t=tried, n=limit: t.append(count) or count <= n, most) == min(limit, most)
        assert max(tried) <= min(most, max(1, 2 * limit))


def test_capacity_is_refused_where_it_is_not_measured():
    with pytest.raises(InputError, match="--capacity is for"):
        run_benchmark(Plan(registry.locate("piper"), LoadOptions(), streams=1, capacity=True))
