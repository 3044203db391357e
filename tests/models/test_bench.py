"""The flagships' benchmarks run and report their figures. How large those are is not a matter for a test."""

import pytest

from antiphon.bench import capacity, lockstep, speech
from antiphon.bench.rig import Plan
from antiphon.bench.run import run_benchmark
from antiphon.core.model import LoadOptions
from antiphon.runtime import registry


@pytest.mark.slow
@pytest.mark.parametrize("family", ["moshi", "voxtral", "voxcpm"])
def test_a_benchmark_beside_its_peer_with_capacity(request, family, monkeypatch):
    monkeypatch.setattr(lockstep, "_ROUNDS", 1)
    model = registry.locate(str(request.getfixturevalue(family)))
    figures = run_benchmark(Plan(model, LoadOptions(), streams=2, peer=True, capacity=True))
    assert 0 < figures["step_ms_p50"] <= figures["step_ms_p99"]
    assert figures["speedup"] > 0
    assert {figures["capacity"], figures["capacity_by_trial"]} <= set(range(figures["slots"] + 1))


@pytest.mark.parametrize("most", [1, 5, 16, 200])
def test_the_search_finds_the_largest_count_that_holds_without_trying_twice_that(most):
    for limit in range(most + 3):
        tried = []
        assert capacity.largest(lambda count, t=tried, n=limit: t.append(count) or count <= n, most) == min(limit, most)
        assert max(tried) <= min(most, max(1, 2 * limit))


@pytest.mark.slow
def test_a_voices_benchmark_runs_as_many_callers_as_are_admitted(monkeypatch):
    monkeypatch.setattr(speech, "SENTENCES", ("Hello.",))
    figures = run_benchmark(Plan(registry.locate("piper"), LoadOptions(), streams=1, capacity=True))
    assert figures["streams"] == max(1, figures["capacity"])
    assert figures["capacity"] == pytest.approx(min(32, 1 / figures["one_stream_load"]), abs=1.5)
