import json
import os
import threading
from pathlib import Path

import pytest
from support.sound import FRANCE, JAPAN, wav
from typer.testing import CliRunner

from antiphon import BusyError, InputError, Transcript
from antiphon.cli import bulk
from antiphon.cli.main import app
from antiphon.library.batch import transcribed


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(name, data=b"-"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)

    return make


def test_a_folder_becomes_files_and_a_second_run_does_only_what_is_missing(make, say):
    def run():
        done = CliRunner().invoke(
            app, ["transcribe", "in", "--output-dir", "out", "--format", "srt,json", "--format", "text"]
        )
        return done.exit_code, done.stdout, done.stderr.splitlines()[-1].partition(";")[0]

    for name, data in {"a.WAV": wav(say(FRANCE)), "más/b.1.mp3": wav(say(JAPAN)), "bad.wav": b"text"}.items():
        make(f"in/{name}", data)
    for name in ("notes.txt", "._a.wav", ".trash/c.wav"):
        make(f"in/{name}")
    assert run() == (1, "", "2 transcribed, 0 already done, 1 failed")
    names = {str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file()}
    assert names == {f"{stem}.{suffix}" for stem in ("a", "más/b.1") for suffix in ("srt", "json", "txt")}
    assert json.loads(Path("out/más/b.1.json").read_bytes())["text"] == JAPAN
    for name in ("in/bad.wav", "out/a.txt"):
        Path(name).unlink()
    Path("out/a.srt").write_text("corrected")
    assert run() == (0, "", "1 transcribed, 1 already done, 0 failed")
    assert (Path("out/a.txt").read_text(), Path("out/a.srt").read_text()) == (f"{FRANCE}\n", "corrected")


def test_no_two_recordings_share_an_output(make):
    for name in ("x/a.wav", "x/a.mp3", "y/a.wav", "y/b.wav", "y/B.ogg", "y/c.wav"):
        make(name)
    jobs = bulk.plan(["x", "y", "./y/c.wav"], ["srt"], Path("out"), overwrite=False)
    stems = [str(job.outputs["srt"].relative_to("out")).removesuffix(".srt") for job in jobs]
    assert stems == ["a.mp3", "x/a.wav", "B.ogg", "y/a.wav", "b.wav", "c"]


def test_a_changed_recording_or_overwrite_makes_it_due_again(make):
    def is_due(overwrite=False):
        return bool(bulk.plan(["a.wav"], ["text"], Path("out"), overwrite)[0].outputs)

    make("a.wav")
    make("out/a.txt")
    assert (is_due(), is_due(overwrite=True)) == (False, True)
    os.utime("out/a.txt", (1, 1))
    assert is_due()


def test_an_empty_folder_is_an_error(make):
    make("in/notes.txt")
    with pytest.raises(InputError, match="no audio"):
        bulk.plan(["in"], ["text"], None, overwrite=False)


def test_files_run_together_wait_for_slots_and_come_back_in_order(make):
    slots, pair = threading.Semaphore(2), threading.Barrier(2, timeout=60)

    def transcribe(source, progress=None, **_):
        if progress:
            if not slots.acquire(blocking=False):
                raise BusyError
            pair.wait()
            slots.release()
        return Transcript(str(source), None, 0)

    results = transcribed(transcribe, list("abcdef"), lambda *_: None, in_order=True)
    assert [(number, result.text) for number, result in results] == list(enumerate("abcdef"))
