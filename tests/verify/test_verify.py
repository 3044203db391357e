"""`verify` can pass and can fail. Random weights say no words, so the check that needs real ones is switched off."""

import re
import shutil

import pytest
import torch
from support.sound import FRANCE, STORY, wav

from antiphon import registry
from antiphon.core.settings import ModelSettings
from antiphon.nn import rope
from antiphon.verify import checks, moshi, moshi_reference, run, served
from antiphon.verify.corpus import Clip


@pytest.fixture
def check(say, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(moshi, "_MIN_ENVELOPE_MATCH", -1)
    (tmp_path / "speech.wav").write_bytes(wav(say(STORY)))

    def check(folder):
        return run.run_checks(
            registry.locate(str(folder)), ModelSettings(), tmp_path / "speech.wav"
        ), capsys.readouterr().out

    return check


@pytest.mark.slow
def test_sound_weights_pass_and_a_skipped_comparison_is_in_the_verdict(check, moshi, monkeypatch):
    passed, out = check(moshi)
    assert (passed, out.endswith(" passed\n")) == (True, True)
    assert all(
        part in out for part in (f"torch {torch.__version__}", "moshi 0.2", "Moshi against moshi", "on cpu: one")
    )
    monkeypatch.setattr(moshi_reference, "is_installed", lambda: False)
    assert check(moshi)[1].endswith("passed, but 1 checks were skipped\n")


@pytest.mark.long
def test_real_weights_get_a_word_error_rate_on_recorded_speech(shared, capsys):
    assert run.run_checks(registry.locate("mimi"), ModelSettings(), shared / "speech/english")
    after, before = re.search(
        r"WER +Whisper base gets ([\d.]+)% .* and ([\d.]+)% .* recorded", capsys.readouterr().out
    ).groups()
    assert 0 < float(before) < float(after) < 20


@pytest.mark.parametrize("family", ["voxtral", "voxcpm"])
@pytest.mark.long
def test_random_weights_get_nearly_every_word_wrong(request, family, say):
    located, clips = registry.locate(str(request.getfixturevalue(family))), [Clip(say(FRANCE), FRANCE, [])]
    wer, speed = served.checks(located, ModelSettings(), clips, "speech")
    assert (float(re.search(r"([\d.]+)%", wer.text)[1]) > 80, speed.status) == (True, "speed")


def test_wrong_arithmetic_fails_against_the_reference(check, moshi, monkeypatch):
    monkeypatch.setattr(rope, "from_adjacent_pairs", lambda weight, **_: weight)
    passed, out = check(moshi)
    assert not passed
    assert [line.split()[1] for line in out.splitlines() if line.startswith("FAILED")] == ["Mimi", "Moshi"]


def test_a_damaged_file_fails(check, moshi, tmp_path):
    folder = shutil.copytree(moshi, tmp_path / "copy")
    (folder / "model.safetensors").write_bytes(b"")
    passed, out = check(folder)
    assert (passed, "cut off" in out) == (False, True)


@pytest.mark.parametrize("family", ["voxtral", "voxcpm"])
@pytest.mark.slow
def test_the_other_flagships_pass_and_fail_against_their_references(check, request, family, monkeypatch):
    folder = request.getfixturevalue(family)
    monkeypatch.setattr(checks, "MIN_WORDS_HEARD", 0)
    passed, out = check(folder)
    assert (passed, "skipped" in out, "at int4" in out) == (True, False, True), out
    frequencies = rope.frequencies
    monkeypatch.setattr(rope, "frequencies", lambda *sizes: -frequencies(*sizes))
    passed, out = check(folder)
    assert not passed
    assert ["against" in line for line in out.splitlines() if line.startswith("FAILED")] == [True]
