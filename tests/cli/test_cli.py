import json
import os
import re
import socket
import subprocess
import sys

import pytest
import soundfile
from support.sound import FRANCE, JAPAN, wav, words

from antiphon import Segment, Transcript
from antiphon.text import subtitles


@pytest.fixture
def run(tmp_path):
    def run(*arguments, stdin=b"", **variables):
        command = [sys.executable, "-m", "antiphon", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=tmp_path, env=os.environ | variables)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


def test_speak_then_converse_then_transcribe(run, tmp_path, steady_voice):
    assert run("speak", "-", "-o", "q.mp3", "--model", steady_voice(), stdin=f"{FRANCE}\r\n".encode("utf-16")) == (
        0,
        "",
        "",
    )
    status, reply, _ = run("converse", "q.mp3", "-o", "a.wav", "--tts", steady_voice())
    assert (status, "Paris" in reply) == (0, True)
    assert soundfile.info(tmp_path / "a.wav").duration > 1
    status, out, _ = run("transcribe", "-", stdin=(tmp_path / "a.wav").read_bytes(), ANTIPHON_FORMAT="srt")
    assert (status, out[:10], "Paris" in out) == (0, "1\n00:00:00", True)


def test_one_bad_file_does_not_stop_the_rest(run, say, tmp_path):
    (tmp_path / "cut.wav").write_bytes(wav(say(FRANCE))[:-500])
    (tmp_path / "notes.wav").write_text("not audio")
    (tmp_path / "[red]good.wav").write_bytes(wav(say(JAPAN)))
    status, out, err = run("transcribe", "cut.wav", "notes.wav", "[red]good.wav", "--format", "json")
    results = [json.loads(line) for line in out.splitlines()]
    assert status == 1
    assert [(result["file"], result["text"]) for result in results] == [("cut.wav", FRANCE), ("[red]good.wav", JAPAN)]
    assert words("".join(word["text"] for word in results[1]["segments"][0]["words"])) == words(JAPAN)
    assert [line.split()[1:3] for line in err.splitlines()] == [["warning:", "cut.wav"], ["error:", "notes.wav"]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("transcribe gone.wav", "No such file"),
        ("transcribe", "FILE"),
        ("converse a.wav", "--output"),
        ("transcribe a.wav --format doc", "doc"),
        ("transcribe a.wav --device tpu", "auto, cpu, cuda"),
        ("speak Hi -o out.xyz", ".wav"),
        ("speak Hi -o nowhere/out.wav", "folder"),
        ("speak Hi -o out.wav --model parrot", "antiphon models"),
        ("speak Hi -o out.wav --model .", "supported family"),
        ("serve --port 0 --asr piper", "cannot transcribe"),
        ("serve --port 0 --llm some/model", "cannot download some/model"),
    ],
)
def test_a_mistake_ends_in_one_line(run, tmp_path, arguments, cause):
    status, out, err = run(*arguments.split(), HF_HUB_OFFLINE="1" if "some/" in arguments else "0")
    assert status != 0
    assert (out, err.count("\n"), cause in err) == ("", 1, True), err
    assert not list(tmp_path.iterdir())


def test_an_unknown_variable_gets_a_warning_with_the_nearest_name(run):
    status, _, err = run("voices", "list", ANTIPHON_APIKEY="sesame", ANTIPHON_API_KEY="sesame")
    assert (status, err.count("\n"), "sesame" in err) == (0, 1, False)
    assert re.search("warning: .*ANTIPHON_APIKEY .* ANTIPHON_API_KEY", err)


@pytest.mark.parametrize(
    ("name", "value"), [("ANTIPHON_MODEL", "whisper-tiny"), ("ANTIPHON_SPEED", "fast"), ("ANTIPHON_THREADS", "0")]
)
def test_an_error_names_the_variable_that_caused_it_and_no_other(run, name, value):
    status, _, err = run("speak", "Hi", "-o", "out.wav", **{name: value, "ANTIPHON_DEVICE": "cpu"})
    assert (status != 0, set(re.findall(r"ANTIPHON_\w+", err))) == (True, {name}), err


def test_a_port_in_use_or_a_damaged_model_stops_the_server_with_the_cause(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = run("serve", "--port", str(taken.getsockname()[1]))
    assert (status, "--port" in err) == (1, True)
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    status, _, err = run("serve", "--port", "0", "--asr", ".", "--llm", "none", "--tts", "none")
    assert (status, "tokenizer.json" in err, "Traceback" in err) == (1, True, False)


def test_models_lists_the_defaults_without_a_network(run, steady_voice):
    steady_voice()
    status, out, _ = run("models", HF_HUB_OFFLINE="1")
    assert status == 0
    assert [line.split()[0] for line in out.splitlines() if "default" in line] == ["whisper-base", "smollm2", "piper"]
    assert "medium" in next(
        line for line in out.splitlines() if line.startswith("piper") and line.endswith("downloaded")
    )


def test_text_stays_text_in_subtitles():
    transcript = Transcript("", "en", 4000, (Segment(" <b>a</b> & b -->\n\n{\\an8}c", 3661.5, 3662.25, ()),))
    assert subtitles.srt(transcript) == "1\n01:01:01,500 --> 01:01:02,700\n‹b›a‹/b› & b --› ｛\\an8｝c\n\n"
    assert subtitles.vtt(transcript).endswith(
        "01:01:01.500 --> 01:01:02.700\n&lt;b&gt;a&lt;/b&gt; &amp; b --&gt; {\\an8}c\n\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "piper",
        "mimi --synthetic",
        *(pytest.param(own, marks=pytest.mark.long) for own in ("whisper-base --peer", "smollm2 --peer", "engine")),
    ],
)
def test_bench_prints_one_object(run, arguments):
    status, out, err = run("bench", *arguments.split(), "--json")
    assert status == 0, err
    figures = json.loads(out)
    assert 0 < figures["step_ms_p50"] <= figures["step_ms_p99"]
    assert figures["peak_rss_bytes"] > 100e6
    assert ("speedup" in figures) == ("--peer" in arguments)
    assert max(figures.get(key, 0) for key in ("wer_percent", "live_wer_percent", "peer_wer_percent")) < 15


def test_converse_with_a_duplex_model(run, say, personaplex, tmp_path):
    (tmp_path / "q.wav").write_bytes(wav(say(FRANCE)[:16_000]))
    flags = "--voice q.wav --prompt Hi --tail-s 1 --kv int8 --context 80 --weights int4"
    status, out, err = run("converse", "q.wav", "-o", "a.wav", "--model", personaplex, *flags.split())
    assert (status, err) == (0, "")
    assert len(out.split()) > 3
    assert (soundfile.info(tmp_path / "a.wav").frames, soundfile.info(tmp_path / "a.wav").samplerate) == (
        48_000,
        24_000,
    )


@pytest.mark.slow
def test_verify_finds_the_arithmetic_right_and_the_random_weights_mute(run, personaplex):
    status, out, err = run("verify", personaplex)
    lines = out.splitlines()
    assert (status, "Traceback" in err) == (1, False)
    assert [line.split()[1:3] for line in lines if line.startswith("FAILED")] == [["Mimi:", "speech"]]
    assert sum(line.startswith("ok") and "against moshi" in line for line in lines) == 2
    assert sum(line.startswith("cost") for line in lines) == 6
    assert lines[-1].startswith("verdict:")


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_benchmark_of_calls_covers_every_way_in_and_a_bad_network_costs_at_most_three_points(run, shared):
    status, out, err = run("bench", "calls", "--speech", shared / "speech/english", "--json")
    assert status == 0, err
    figures = json.loads(out)
    for way in ("websocket", "webrtc", "twilio", "audiosocket", "sip"):
        assert 0 < figures[f"{way}_round_trip_ms_p50"] <= figures[f"{way}_round_trip_ms_p95"]
    for codec in ("g711", "opus"):
        assert figures[f"{codec}_bad_network_wer"] <= figures[f"{codec}_clean_wer"] + 3
