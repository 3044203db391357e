"""The endpointer on scripted frames, and one contract for the turn events of every transcriber."""

import re

import numpy as np
import pytest
from support.driver import Driver
from support.sound import FRANCE, silence

from antiphon import SpeechStarted, TurnEnded, Word, registry
from antiphon.core.events import Draft, SpeechResumed
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.models.voxtral.config import BLANK
from antiphon.models.voxtral.stream import VoxtralStream
from antiphon.streaming.asr.endpointer import PAUSE, Endpointer
from antiphon.streaming.asr.vad import FRAME_S, FRAME_SAMPLES
from antiphon.streaming.asr.vad_buffer import VadBuffer

VOICE, NOISE, QUIET = 0.99, 0.6, 0.0


def hear(*script, text="That is all.", **options):
    """The script is pairs of the detector's probability and a number of frames."""
    probabilities = [probability for probability, frames in script for _ in range(frames)]
    audio, events = VadBuffer(), []
    audio.record(np.zeros(len(probabilities) * FRAME_SAMPLES, np.float32), lambda *_: probabilities, 0.5)
    endpointer = Endpointer(TranscribeOptions(**{"turn_silence_ms": 480, **options}))
    for _ in probabilities:
        events += endpointer.on_frame(audio, endpointer.in_turn)
        events += endpointer.on_pause([Word(text, 0, 0, 1)]) if endpointer.silence == PAUSE else []
        if endpointer.wants_text and (ending := endpointer.judge(audio, text, "en")):
            endpointer.finish_turn(ending)
            events.append(ending)
    return events


def ended(frame, silent_frames):
    return TurnEnded(pytest.approx(frame * FRAME_S), "silence", pytest.approx(silent_frames * FRAME_S))


def test_a_turn_starts_with_its_first_frame_and_ends_after_the_silence():
    events = hear((QUIET, 10), (VOICE, 20), (QUIET, 40))
    assert events == [SpeechStarted(0.32), Draft("That is all."), ended(45, 15)]


def test_a_shorter_pause_is_drafted_and_taken_back():
    kinds = [type(event) for event in hear((VOICE, 20), (QUIET, 14), (VOICE, 20), (QUIET, 15))]
    assert kinds == [SpeechStarted, Draft, SpeechResumed, Draft, TurnEnded]


@pytest.mark.parametrize(("patience", "silent_frames"), [(1, 15), (3, 45)])
def test_an_unfinished_sentence_is_waited_for(patience, silent_frames):
    events = hear((VOICE, 20), (QUIET, 60), text="I want to go to", patience=patience)
    assert events[-1] == ended(20 + silent_frames, silent_frames)


@pytest.mark.parametrize("sound", [(VOICE, 2), (NOISE, 10)], ids=["click", "knock"])
def test_a_noise_is_no_turn(sound):
    assert hear(sound, (QUIET, 40), text="") == []


def test_without_a_silence_to_wait_for_only_the_caller_ends_a_turn():
    assert hear((VOICE, 20), (QUIET, 200), turn_silence_ms=None) == [SpeechStarted(0)]


@pytest.fixture(params=["whisper", "voxtral"])
def transcriber(request, monkeypatch):
    """Voxtral's weights are random, so it is made to write a full stop early in each run, and otherwise blanks."""
    if request.param == "whisper":
        return request.getfixturevalue("whisper")
    record = VoxtralStream.record_token

    def scripted(stream, _, probability):
        is_due = stream.run.decoded == stream.run.prompt_length + 8
        return record(stream, 1000 + ord(".") if is_due else BLANK, probability)

    monkeypatch.setattr(VoxtralStream, "record_token", scripted)
    return registry.load(registry.locate(str(request.getfixturevalue("voxtral"))), ModelSettings(weights="f32"))


def test_every_transcriber_gives_a_turns_events_in_one_order(transcriber, say):
    driver, speech = Driver(transcriber), say(FRANCE)
    stream = driver.open(TranscribeOptions(turn_silence_ms=1500, delay_ms=240))
    driver.play(stream, np.concatenate([speech, silence(1), speech, silence(2), speech, silence(2)]))
    events = driver.finish(stream)
    told = " ".join(type(event).__name__ for event in events)
    words, pause = "(TextDelta )*", "(Draft (TextDelta )*)+"
    ending = f"{pause}TurnEnded {words}Transcript"
    assert re.fullmatch(
        f"SpeechStarted {words}{pause}SpeechResumed {words}{ending} SpeechStarted {words}{ending}", told
    )
    last_draft = next(event for event in reversed(events) if isinstance(event, Draft))
    assert last_draft.text == events[-1].text != ""
