"""The flagships' benchmarks run and report their figures. How large those are is not a matter for a test."""

import json

import numpy as np
import pytest
import torch
from support.sound import silence, wav

from antiphon import InputError, registry
from antiphon.bench import capacity, lockstep, machine, peers, report, speech, table, turns
from antiphon.bench.harness import Harness, Plan
from antiphon.bench.run import run_benchmark
from antiphon.core.settings import ModelSettings
from antiphon.kernels.linear import Linear
from antiphon.verify import corpus
from antiphon.verify.wer import word_error_rate


@pytest.mark.slow
@pytest.mark.parametrize("family", ["moshi", "voxtral", "voxcpm"])
def test_a_benchmark_beside_its_peer_with_capacity(request, family, monkeypatch):
    monkeypatch.setattr(lockstep, "_ROUNDS", 1)
    monkeypatch.setattr(machine, "_BANDWIDTH_BYTES", 1 << 24)
    model = registry.locate(str(request.getfixturevalue(family)))
    monkeypatch.setattr(corpus, "SENTENCES", ("Good morning to you.",))
    figures = run_benchmark(Plan(model, ModelSettings(), streams=2, peer=True, capacity=True))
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
    figures = run_benchmark(Plan(registry.locate("piper"), ModelSettings(), streams=1, capacity=True))
    assert figures["streams"] == max(1, figures["capacity"])
    assert figures["capacity"] == pytest.approx(min(32, 1 / figures["one_stream_load"]), abs=1.5)


@pytest.mark.long
def test_the_table_goes_on_past_a_row_that_fails_and_writes_its_files(moshi, tmp_path, monkeypatch):
    rows = [
        table.Row("Gone | lost", "frames.run", str(tmp_path / "gone")),
        table.Row("Tiny", "frames.run", str(moshi), 2, in_avx2=True),
    ]
    monkeypatch.setattr(table, "rows", lambda speech: rows)
    results = table.run(2, [], tmp_path)
    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert (tmp_path / "steps.png").read_bytes().startswith(b"\x89PNG")
    failed, alone, together = report.markdown(results).splitlines()[4:]
    assert failed.startswith(r"| Gone \| lost | ") and "not a known model" in failed
    assert alone.startswith("| Tiny, one stream |") and together.startswith("| Tiny, 2 streams |")
    assert f"{results['rows'][1]['one_stream_speedup']:.2f}× moshi" in alone
    assert f"{results['rows'][1]['speedup']:.2f}× moshi" in together
    assert ("With only AVX2" in report.markdown(results)) == peers.can_cap()
    if peers.can_cap():
        assert results["rows"][1]["avx2_kernels"] == "avx2" != results["rows"][1]["kernels"]
        assert f"{results['rows'][1]['avx2_speedup']:.2f}× moshi" in alone.split("|")[-2]


def test_the_meter_counts_a_products_bytes_and_operations():
    layer, meter = Linear(torch.ones(96, 640), "int4", activation="swiglu"), machine.Meter()
    with meter.running():
        layer(torch.ones(5, 640))
    rates = meter.rates(seconds=1e-9)
    assert rates == {"read_gb_s": layer._packed.data.nbytes + layer._packed.scales.nbytes, "gop_s": 2 * 5 * 96 * 640}
    limits = {"bandwidth_gb_s": 4 * rates["read_gb_s"], "int8_gop_s": 2 * rates["gop_s"]}
    assert machine.share_of_limit(limits, rates) == {"limit": "int8", "limit_share": 0.5}


def test_each_language_is_scored_by_its_own_rules():
    assert word_error_rate(["Mr. Lee's colour"], ["mister lee's color"]) == 0
    assert word_error_rate(["Für die Insel, ja"], ["für die Inseln ja."], ["de"]) == 25
    assert word_error_rate(["今日は晴れ"], ["今日は晴天。"], ["ja"]) == 20


@pytest.mark.slow
def test_the_benchmark_of_turns_counts_cut_ins_on_a_folder_of_calls(tmp_path, say):
    first, second = say("I want to go to"), say("Paris, please.")
    caller, folder = np.concatenate([first, silence(1.2), second, silence(1)]), tmp_path / "calls"
    folder.mkdir()
    (folder / "one.wav").write_bytes(wav(np.stack([caller, 0 * caller], axis=1)))
    pause_s, end_s = first.size / 16_000, caller.size / 16_000 - 1
    rows = [
        (0, pause_s - 0.1, "caller", "i want"),
        (pause_s + 1.2, end_s - 0.1, "caller", "paris"),
        (9, 10, "agent", "yes"),
    ]
    (folder / "segments.tsv").write_text("".join("\t".join(map(str, ("one", *row))) + "\n" for row in rows))
    calls = turns.load_calls(folder)
    with Harness(Plan(registry.locate("whisper-base"), ModelSettings(), 1)) as harness:
        semantic, plain = (turns._pauses(harness, calls, own, "") for own in (turns._SEMANTIC, turns._SILENCE))
    assert (semantic["pauses"], semantic["ends"], semantic["cut_ins"], plain["cut_ins"]) == (1, 1, 0, 1)
    assert plain["end_s_p50"] == pytest.approx(0.55, abs=0.2)
    (folder / "one.wav").write_bytes(wav(caller))
    with pytest.raises(InputError, match="stereo"):
        turns.load_calls(folder)
