"""The speech that Voxtral's benchmark replays, and its peer."""

import numpy as np
import pytest
from support.checkpoints import TINY_VOXTRAL
from support.sound import FRANCE, only, silence

from antiphon import ModelError, Transcript, registry
from antiphon.bench import report, voxtral_speech
from antiphon.bench.peers import transcribe_cpp
from antiphon.core.inputs import End
from antiphon.core.settings import ModelSettings
from antiphon.models.voxtral.config import BLANK, WORD
from antiphon.streaming import profiling
from antiphon.verify.corpus import Clip


@pytest.fixture(scope="module")
def model(voxtral):
    return registry.load(registry.locate(str(voxtral)), ModelSettings())


def test_a_word_is_marked_where_it_ends_unless_the_last_is_still_being_spelled():
    first = Clip(silence(0.8), "", [("a", 0.15), ("wonderful", 0.39), ("day", 0.47)])
    tokens = voxtral_speech.script_of([first, Clip(silence(0.4), "", [("yes", 0.23)])]).tokens
    assert "".join({BLANK: "-", WORD: "W"}.get(token, "t") for token in tokens) == "-Wt-Wttt----Wt-"


def test_replayed_words_come_out_at_their_own_times(model, say):
    script = voxtral_speech.script_of([Clip(say(FRANCE), "", [("one", 0.4), ("two", 1.2)])])
    stream, events = voxtral_speech.Replayed(model.shared, 0, False, script), []
    for item in (script.samples, End()):
        stream.push(item, 0)
    while (outcomes := profiling.step(model, [stream])) is not None:
        events += outcomes[0]
    assert [word.end_s for word in only(Transcript, events)[0].words] == pytest.approx([0.4, 1.2], abs=0.033)


@pytest.mark.slow
def test_both_ways_are_measured_live_and_as_a_file_and_told_for_one_stream(model, say):
    figures = voxtral_speech.run(model, voxtral_speech.script_of([Clip(say(FRANCE)[:16_000], "Paris is", [])]))
    assert 0 < figures["live_lag_s_p50"] <= figures["live_lag_s_p95"]
    assert 0 < figures["frame_by_frame_live_times_real_time"] <= 1
    alone, many = report._lines(figures | {"title": "Voxtral", "streams": 2, "one_stream_step_ms_p50": 1})
    for column in ("Result", "Beside its peers"):
        assert "a file at" in report._cell(report._COLUMNS[column], alone)
        assert not report._cell(report._COLUMNS[column], many)


@pytest.mark.skipif(not transcribe_cpp.is_installed(), reason="transcribe-cli is not on the PATH")
def test_transcribe_cpp_reads_its_checkpoint_and_a_whole_file():
    assert transcribe_cpp.file_s(TINY_VOXTRAL, profiling.noise(16_000), 1) > 0


def test_a_peer_that_fails_is_an_error_and_no_figure(monkeypatch):
    monkeypatch.setattr(transcribe_cpp, "_PROGRAM", "false")
    with pytest.raises(ModelError, match="did not transcribe"):
        transcribe_cpp.file_s(TINY_VOXTRAL, np.zeros(16_000, np.float32), 1)
