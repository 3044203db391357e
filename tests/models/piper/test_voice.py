"""Texts that people really send, through a Piper voice."""

import json
import os
import signal
import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.sound import only

import antiphon
from antiphon import Audio, AudioWarning, InputError, ModelError, Notice
from antiphon.core.settings import ModelSettings
from antiphon.models.piper import graph, phonemiser
from antiphon.models.piper.model import Piper
from antiphon.text.scripts import readable
from antiphon.text.speakable import speakable


@pytest.fixture(scope="module")
def voice(steady_voice):
    return Piper("steady", steady_voice(), ModelSettings())


def phonemes(voice, text):
    return "".join(phoneme for run in voice.plan(speakable(text))[0] for phoneme in run)


UNITS = [*"aAS語あ한яकé1.,:-–'’?!()[]<>/*&$ \n\u0301。", "U.S.", "..", "ing", "<break/>", "&amp;"]
REPEATED = st.builds(
    lambda parts: ("".join(parts) * 200)[:200], st.lists(st.sampled_from(UNITS), min_size=1, max_size=4)
)


@settings(max_examples=400)
@given(REPEATED | st.text(max_size=200))
@example("a." * 97)
@example("U.S." * 49)
@example("語." * 33)
@example("क.:–" * 50)
@example("é.." * 66)
@example("S'" * 100)
def test_no_text_crashes_the_phonemiser(voice, text):
    process = voice._phonemiser._process
    voice.plan(speakable(text))
    assert voice._phonemiser._process is process


@settings(max_examples=25)
@given(st.lists(st.sampled_from(UNITS) | st.characters(), max_size=8).map("".join))
def test_any_text_gives_audio_a_warning_or_a_clear_refusal(engine, text):
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            samples = engine.speak(text, speed=4).samples
        assert np.isfinite(samples).all()
        assert samples.size or any(warning.category is AudioWarning for warning in caught)
    except InputError as error:
        assert any(cause in str(error) for cause in ("no text", "choose a voice", "Unicode"))


@pytest.mark.parametrize("fault", [signal.SIGSEGV, signal.SIGSTOP])
def test_a_phonemiser_that_crashes_or_hangs_costs_only_its_own_clause(steady_voice, monkeypatch, fault):
    receive, faults = phonemiser.Phonemiser._receive, []

    def failing(self, timeout_s):
        if faults and timeout_s:
            os.kill(self._process.pid, faults.pop())
            receive(self, 0.2)  # in case it had answered already
        return receive(self, timeout_s and 1)

    monkeypatch.setattr(phonemiser.Phonemiser, "_receive", failing)
    with antiphon.Engine(tts=steady_voice(), allow_slow=True) as engine, engine.open_speech() as stream:
        faults.append(fault)
        stream.push("This is lost. This is said.")
        stream.finish()
        events = list(stream)
    assert "phonemiser failed" in only(Notice, events)[0].message
    assert [audio.samples.size > 0 for audio in only(Audio, events)[:2]] == [False, True]


@pytest.mark.parametrize(("text", "count"), [("A-D-A-M", 2), ("A D A M", 2), ("Plan A is good", 1), ("A dog ran", 0)])
def test_the_letter_a_is_not_the_article(voice, text, count):
    assert phonemes(voice, text).count("ˈeɪ") == count


def test_capitals_are_words(voice):
    assert phonemes(voice, "CALL US NOW, YOUR PIN IS NEW") == phonemes(voice, "Call us now, your pin is new")


def test_wrapped_lines_sound_as_the_unwrapped_sentence(say):
    wrapped = say("We re-\nduce the nega-\r\ntive effects of the\nnew schedule")
    np.testing.assert_array_equal(wrapped, say("We reduce the negative effects of the new schedule"))


def test_a_break_is_silence_of_its_length_for_every_voice(engine, voxcpm):
    with antiphon.Engine(tts=voxcpm, weights="f32", allow_slow=True) as cloning:
        for speaker in (engine, cloning):
            short, long = (speaker.speak(f'Hi<break time="{t}"/>you', seed=1, steps=2) for t in ("250ms", "1.25s"))
            assert long.samples.size - short.samples.size == pytest.approx(long.sample_rate, abs=2)
            assert np.count_nonzero(long.samples) == np.count_nonzero(short.samples)


def test_writing_that_the_voice_cannot_read_is_named(engine, say):
    for text, name in [("你好，世界", "Chinese"), ("こんにちは", "Japanese"), ("Привет", "Cyrillic")]:
        with pytest.raises(InputError, match=f"cannot read {name}"):
            engine.speak(text)
    with pytest.warns(AudioWarning, match="cannot read Chinese"):
        np.testing.assert_array_equal(
            engine.speak("We flew to 北京 today", sample_rate=16_000).samples, say("We flew to today")
        )
    assert readable("Привет, π", "ru") == ("Привет, π", None)
    assert readable("Dosis <5", "de") == ("Dosis  kleiner als 5", None)


@pytest.mark.parametrize(
    ("text", "cause", "has_audio"),
    [
        ("🎉 ... 🎉", "no words to speak", False),
        ("Ihre Bestellung kommt am Dienstag. Wir danken für Ihren Anruf.", "seems to be German", True),
        ("안녕하세요", "only guesses at Hangul", True),
    ],
)
def test_silence_or_noise_comes_with_one_warning(engine, text, cause, has_audio):
    with engine.open_speech() as stream:
        stream.push(text)
        stream.finish()
        events = list(stream)
    [notice] = only(Notice, events)
    assert cause in notice.message
    assert any(audio.samples.size for audio in only(Audio, events)) == has_audio


def test_a_sound_that_the_voice_lacks_is_not_dropped_without_a_word(steady_voice, tmp_path):
    config = json.loads(steady_voice().with_suffix(".onnx.json").read_text()) | {"phoneme_type": "text"}
    (tmp_path / "v.onnx").symlink_to(steady_voice())
    (tmp_path / "v.onnx.json").write_text(json.dumps(config))
    with antiphon.Engine(tts=tmp_path, allow_slow=True) as engine:
        with pytest.warns(AudioWarning, match="no sounds for a part"):
            assert engine.speak("straße").samples.size
        with pytest.raises(InputError, match="no sounds for a part"):
            engine.speak("ßß")


@pytest.mark.parametrize(("kind", "extra"), [("japanese", "ja"), ("thai", "th"), ("pinyin", "zh")])
def test_a_voice_that_needs_an_extra_names_it_and_downloads_into_the_cache(steady_voice, tmp_path, kind, extra):
    config = json.loads(steady_voice().with_suffix(".onnx.json").read_text()) | {"phoneme_type": kind}
    (tmp_path / "v.onnx").symlink_to(steady_voice())
    (tmp_path / "v.onnx.json").write_text(json.dumps(config))
    voice = Piper("v", tmp_path, ModelSettings())
    with pytest.raises(ModelError, match=rf"pip install 'piper-tts\[{extra}\]'"):
        voice.plan("Hello")
    assert voice._phonemiser._command[-1] == f"{os.environ['ANTIPHON_CACHE_DIR']}/piper"


@pytest.mark.parametrize(
    "text", ["Oh.", "Thank you for calling us today, and have a very pleasant afternoon and evening."]
)
def test_a_clause_in_pieces_is_what_the_whole_graph_says(voice, steady_voice, monkeypatch, text):
    run, exact = voice.plan(text)[0][0], Piper("exact", steady_voice(), ModelSettings(weights="f32"))
    monkeypatch.setattr(graph, "_vocoder_nodes", lambda _: [])  # as in a graph of an unusual kind
    whole = Piper("whole", steady_voice(), ModelSettings()).say(run, None, 1)
    pieces = [piece() for piece in voice.begin(run, None, 1)]
    assert voice._vocoder._flow
    assert pieces[0].size < 0.7 * voice.info.sample_rate
    np.testing.assert_allclose(exact.say(run, None, 1), whole, atol=1e-4)
    assert np.linalg.norm(np.concatenate(pieces) - whole) < 0.005 * np.linalg.norm(whole)


def test_a_flow_of_another_kind_stays_in_the_graph(voice, steady_voice, monkeypatch):
    monkeypatch.setattr(graph, "fits", lambda _: False)
    other, run = Piper("other", steady_voice(), ModelSettings()), voice.plan("Thank you.")[0][0]
    assert other._vocoder._flow is None
    np.testing.assert_allclose(other.say(run, None, 1), voice.say(run, None, 1), atol=0.01)


def test_a_slow_voice_starts_only_with_enough_audio_to_cover_the_rest(voice, monkeypatch):
    monkeypatch.setattr(voice._vocoder, "_real_time_factor", 0.6)
    first, *rest = (piece().size for piece in voice.begin(voice.plan(f"{'So it goes on and on ' * 4}.")[0][0], None, 1))
    assert first > sum(rest) > 0
