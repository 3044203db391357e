"""Turns with an eagerness: the end-of-turn model, the words beside it, and dictation."""

import numpy as np
import pytest
from support.driver import Driver
from support.sound import FRANCE, only, silence
from test_endpointer import QUIET, VOICE, hear, transcriber  # noqa: F401

from antiphon import TextDelta, Transcript, TurnEnded
from antiphon.core.events import SpeechSustained
from antiphon.core.inputs import TranscribeOptions
from antiphon.nn.mel import LogMel
from antiphon.streaming.asr import turn_model

SEMANTIC = TranscribeOptions(eagerness="medium")


def wait_s(monkeypatch, probability, text="That is all.", eagerness="medium"):
    monkeypatch.setattr(turn_model, "find", lambda: None if probability is None else lambda _: probability)
    return hear((VOICE, 20), (QUIET, 200), text=text, eagerness=eagerness)[-1]._silence_s


@pytest.mark.parametrize(
    ("probability", "text", "seconds"),
    [
        (0.95, "That is all.", 0.75),
        (0.4, "That is all.", 1.62),
        (0.0, "That is all.", 2.5),
        (0.95, "I want to go to", 2.5),
        (0.0, "Is that all?", 0.92),
        (0.95, "It is 715.", 1.8),
        (0.95, "Hello, this is Ann Lee.", 1.8),
        (0.95, "My name is Ann Lee.", 0.75),
        (None, "That is all.", 0.5),
        (None, "I want to go to", 1.5),
        (None, "It is 715.", 1.5),
    ],
)
def test_the_voice_and_the_words_set_the_wait(monkeypatch, probability, text, seconds):
    assert wait_s(monkeypatch, probability, text) == pytest.approx(seconds, abs=0.025)


@pytest.mark.parametrize("probability", [None, 0.1, 0.9])
def test_more_eagerness_waits_less(monkeypatch, probability):
    high, medium, low = (wait_s(monkeypatch, probability, eagerness=own) for own in ("high", "medium", "low"))
    assert high < medium < low


def test_talk_is_sustained_once_it_outlasts_a_nod_and_two_nods_are_not():
    def count(*script):
        return len(only(SpeechSustained, hear(*script, eagerness="low")))

    assert count((VOICE, 26)) == count((VOICE, 20), (QUIET, 15), (VOICE, 20)) == 0
    assert count((VOICE, 27)) == count((VOICE, 12), (QUIET, 8), (VOICE, 80)) == 1


def test_the_models_features_are_those_of_its_training(say):
    from transformers import WhisperFeatureExtractor

    samples = np.pad(say(FRANCE), (128_000 - say(FRANCE).size, 0))
    expected = WhisperFeatureExtractor(chunk_length=8)(samples, sampling_rate=16_000).input_features[0]
    np.testing.assert_allclose(LogMel(80)(samples, 800).numpy().T, expected, atol=1e-3)


def test_the_model_tells_whole_sentences_from_ones_that_break_off(say):
    """It takes many a cut in a synthetic voice for an end, and which ones differs between processors."""
    texts = "I would like to book a table for this evening.", "We are looking for a room with a view of the sea."
    *broken_off, whole = (
        [turn_model.find()(np.concatenate([own[: own.size * part // 16], silence(0.2)])) for own in map(say, texts)]
        for part in (*range(6, 13), 16)
    )
    assert np.mean(whole) > max(0.8, np.mean(broken_off) + 0.1)
    assert np.min(broken_off) < 0.3


@pytest.mark.parametrize(("given", "told"), [("", "hf download pipecat-ai/smart-turn-v3"), (__file__, "cannot load")])
def test_without_the_model_one_line_says_why(monkeypatch, caplog, given, told):
    monkeypatch.setenv("ANTIPHON_TURN_MODEL", given)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    assert turn_model.find.__wrapped__() is None
    assert [told in message for message in caplog.messages] == [True]


def test_every_transcriber_asks_the_model_about_the_turn_up_to_its_pause(transcriber, say, monkeypatch):  # noqa: F811
    heard = []
    monkeypatch.setattr(turn_model, "find", lambda: lambda samples: heard.append(samples.size / 16_000) or 0.0)
    driver, speech = Driver(transcriber), say("The train leaves in the morning.")
    stream = driver.open(SEMANTIC)
    driver.play(stream, np.concatenate([silence(2), speech, silence(3)]))
    [ending] = only(TurnEnded, driver.finish(stream))
    assert ending._silence_s == pytest.approx(2.5, abs=0.03)
    assert heard == [pytest.approx(speech.size / 16_000 + 0.6, abs=0.25)]


@pytest.mark.parametrize("has_model", [True, False])
def test_a_number_in_three_groups_is_one_turn(whisper, say, monkeypatch, has_model):
    if not has_model:
        monkeypatch.setattr(turn_model, "find", lambda: None)
    groups = ["My number is four one five.", "Six two three.", "Seven eight four two."]
    driver = Driver(whisper)
    stream = driver.open(SEMANTIC)
    driver.play(stream, np.concatenate([part for group in groups for part in (say(group), silence(1.1))]))
    events = driver.finish(stream)
    [transcript] = only(Transcript, events)
    assert transcript.text == "".join(delta.text for delta in only(TextDelta, events))
    assert transcript.text.replace("-", "").rstrip(".") == "My number is 4156237842"
