"""--mic, against a stand-in for the sounddevice package."""

import json
import sys
import time
import types

import numpy as np
import pytest
from support.sound import FRANCE, JAPAN, silence, words

import antiphon
from antiphon.cli import jobs, main, mic

RATE = 48_000


class PortAudioError(Exception):
    pass


class Devices(types.ModuleType):
    """The script yields what the microphone hears, and its end is Ctrl-C. The loudspeaker plays only when told to."""

    PortAudioError = PortAudioError

    def __init__(self, script=()):
        super().__init__("sounddevice")
        self.script, self.open = iter(script), 0

    def query_devices(self, kind):
        return {"default_samplerate": float(RATE)}

    def InputStream(self, samplerate, channels, dtype, callback=None):
        assert (samplerate, channels, dtype) == (RATE, 1, "float32")
        self.fill = callback or getattr(self, "fill", None)
        return self

    OutputStream = InputStream

    def __enter__(self):
        self.open += 1
        return self

    def __exit__(self, *_):
        self.open -= 1

    def read(self, frames):
        if (samples := next(self.script, None)) is None:
            raise KeyboardInterrupt
        return samples[:, None], False

    def play(self, seconds):
        out = np.ones((round(seconds * RATE), 1), np.float32)
        self.fill(out, len(out), None, None)
        return out[:, 0]


def quiet_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
        yield silence(0.04, RATE)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(devices, *arguments):
        monkeypatch.setitem(sys.modules, "sounddevice", devices)
        monkeypatch.setattr(sys, "argv", ["antiphon", *map(str, arguments)])
        monkeypatch.setattr(main.console, "set_up", lambda: None)
        with pytest.raises(SystemExit) as ended:
            main.main()
        assert not getattr(devices, "open", 0)
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def warm(monkeypatch, engine):
    """The commands use the tests' engine, and leave it open."""

    class Borrowed:
        def __init__(self, **_):
            self.open_transcription, self.open_conversation = engine.open_transcription, engine.open_conversation

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    monkeypatch.setattr(jobs, "Engine", Borrowed)


def test_dictation_prints_a_line_for_each_turn_and_keeps_the_last_words(run, warm, say):
    def dictated(*flags):
        return run(Devices([say(FRANCE, RATE), silence(1.5, RATE), say(JAPAN, RATE)]), "transcribe", "--mic", *flags)

    assert dictated()[:2] == (0, f"{FRANCE}\n{JAPAN}\n")
    assert [json.loads(line)["text"] for line in dictated("--format", "json")[1].splitlines()] == [FRANCE, JAPAN]
    subtitles = dictated("--format", "vtt")[1]
    assert (subtitles.count("WEBVTT"), subtitles.count("-->")) == (1, 2)


def test_speech_stops_the_playback_and_the_history_keeps_what_was_heard(run, warm, say, monkeypatch):
    seen, histories, take = [], [], mic._Conversation.take

    def watched(self, event):
        take(self, event)
        seen.append(type(event))
        histories.append([entry.text for entry in self._session.history])

    def script():
        yield say(FRANCE, RATE)
        yield from quiet_until(lambda: antiphon.ReplyEnded in seen)
        assert np.abs(devices.play(1)).max() > 0.05
        yield say(JAPAN, RATE)
        while seen.count(antiphon.SpeechStarted) < 2:  # no silence yet, so no second reply
            time.sleep(0.02)
            yield silence(0, RATE)
        assert not devices.play(1).any()
        yield from quiet_until(lambda: seen.count(antiphon.ReplyEnded) == 2)
        assert np.abs(devices.play(1)).max() > 0.05

    monkeypatch.setattr(mic._Conversation, "take", watched)
    status, out, _ = run(devices := Devices(script()), "converse", "--mic")
    lines = out.splitlines()
    assert (status, lines[0], lines[2]) == (0, f"You: {FRANCE}", f"You: {JAPAN}")
    assert ("Paris" in lines[1], "Tokyo" in lines[3]) == (True, True)
    heard = words(histories[-1][1])
    assert heard == words(lines[1])[1 : 1 + len(heard)]
    assert heard
    assert "paris" not in heard


def test_a_duplex_model_is_played_at_the_devices_rate(run, say, personaplex):
    def script():
        yield say(FRANCE, RATE)[:RATE]
        yield from quiet_until(lambda: devices.play(0.08).any())

    flags = "converse --mic --prompt Hi --allow-slow --model"
    status, _, err = run(devices := Devices(script()), *flags.split(), personaplex)
    assert (status, err) == (0, "")


class NoDevice(Devices):
    def query_devices(self, kind):
        raise PortAudioError("Error querying device -1")


class Unplugged(Devices):
    def read(self, frames):
        raise PortAudioError("Device unavailable")


@pytest.mark.parametrize("command", ["transcribe", "converse"])
@pytest.mark.parametrize(
    ("devices", "extra", "cause"),
    [
        (None, [], "pip install '.[mic]'"),
        (NoDevice(), [], "there is no microphone"),
        (Unplugged(), [], "the microphone failed: Device unavailable"),
        (Devices(), ["a.wav"], "either"),
    ],
)
def test_what_is_missing_is_said_in_one_line(run, warm, command, devices, extra, cause):
    status, out, err = run(devices, command, "--mic", *extra)
    assert status != 0
    assert (out, err.count("\n"), cause in err) == ("", 1, True), err
