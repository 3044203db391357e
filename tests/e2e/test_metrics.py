import json
from types import SimpleNamespace

import numpy as np
import pytest
from support.server import wait_for

from antiphon import Segment, TextDelta, Transcript, Word
from antiphon.engine.scheduler import Step
from antiphon.server import metrics


def test_a_request_shows_in_the_metrics_and_in_the_log(tiny):
    names = "streams_admitted_total", "first_audio_seconds_count"
    before, logged, steps = list(map(tiny.metric, names)), len(tiny.log), tiny.metric("step_seconds_count")
    assert tiny.http.post("/v1/audio/speech", json={"input": "Hello.", "steps": 3}).status_code == 200
    wait_for(lambda: tiny.metric("streams_live") == 0)
    assert list(map(tiny.metric, names)) == [count + 1 for count in before]
    assert tiny.metric("batch_size_sum") >= tiny.metric("step_seconds_count") > steps
    assert all(tiny.metric("memory_bytes", process=process) > 1e7 for process in ("server", "worker"))
    opened, closed = map(json.loads, tiny.log[logged:].splitlines())
    assert (opened["event"], opened["route"], closed["outcome"]) == ("opened", "/v1/audio/speech", "ok")
    assert opened["stream"] == closed["stream"]


def test_a_words_lag_runs_from_its_last_audio_to_the_delta_that_completed_it(monkeypatch):
    clock, seen = SimpleNamespace(now=0), metrics.Metrics()
    monkeypatch.setattr(metrics, "time", SimpleNamespace(monotonic=lambda: clock.now))
    watcher = metrics.StreamWatcher(seen, "/")
    watcher.on_open([SimpleNamespace(model=SimpleNamespace(name="m", sample_rate=10))], live=True)
    for clock.now in (1, 2):
        watcher.on_input(np.zeros(10))
    for clock.now, text in [(2.25, "One t"), (3, "wo")]:
        watcher.on_output(TextDelta(text))
    said = Word("One", 0, 0.9, 1), Word(" two", 1, 1.9, 1)
    watcher.on_output(Transcript("One two", "en", 2, (Segment("One two", 0, 2, said),)))
    assert seen.registry.get_sample_value("antiphon_word_lag_seconds_sum", {"model": "m"}) == pytest.approx(1.25 + 1)
    seen.on_step(Step("m", "decode", 3, 0.1, missed=2))
    assert seen.registry.get_sample_value("antiphon_deadlines_missed_total", {"model": "m", "stage": "decode"}) == 2
