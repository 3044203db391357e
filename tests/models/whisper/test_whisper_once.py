"""Each stretch of speech is transcribed once: not twice, and not never."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.driver import Driver
from support.sound import FRANCE, only, silence, words

from antiphon import Transcript, Word
from antiphon.audio.decode import read_audio
from antiphon.core.inputs import TranscribeOptions
from antiphon.models.whisper.chunks import Chunker, Purpose
from antiphon.models.whisper.words import Heard
from antiphon.streaming.asr.vad import FRAME_SAMPLES
from antiphon.verify.corpus import SENTENCES

FILE, LIVE = TranscribeOptions(live=False), TranscribeOptions()
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def hear(whisper, options, samples):
    driver = Driver(whisper)
    stream = driver.open(options)
    driver.play(stream, samples)
    return only(Transcript, driver.finish(stream))[0]


@pytest.mark.parametrize("updates", ["due", "none"])
def test_frames_that_are_heard_together_delay_no_event(whisper, say, monkeypatch, updates):
    samples, runs = np.concatenate([silence(0.7), say(FRANCE), silence(1.0)]), []
    for _ in range(2):
        driver = Driver(whisper)
        driver.play(stream := driver.open(TranscribeOptions(turn_silence_ms=500, updates=updates)), samples, 320)
        runs.append(([(type(event), at) for _, event, at in driver.outputs[stream]], len(driver.steps)))
        monkeypatch.setattr(Chunker, "uneventful_frames", 0)
    (together, fewer_steps), (one_by_one, steps) = runs
    assert together == one_by_one
    assert Transcript in dict(together)
    assert fewer_steps < steps - 30


@settings(max_examples=150)
@given(st.lists(st.integers(1, 200), min_size=2, max_size=12), st.booleans(), st.randoms(use_true_random=False))
def test_no_audio_is_in_two_decodings_whose_words_are_kept_however_wrong_their_times(runs, live, dice):
    chunker, kept = Chunker(TranscribeOptions(live=live)), {}

    def answer():
        chunker.advance(caught_up=True)
        while request := chunker.request:
            ends = sorted(dice.randint(request.start, request.end) for _ in range(dice.randint(0, 3)))
            times = [
                (chunker.buffer.seconds(a), chunker.buffer.seconds(b)) for a, b in pairwise([request.start, *ends])
            ]
            # A word spells the audio that was read. Its letters never agree with those of another decoding.
            text = f" {request.start}to{request.end}no{len(kept)}"
            kept[text.strip()] = request
            heard = [
                Heard(Word(text, *time, 1), end, end, dice.randint(0, 99))
                for time, end in zip(times, ends, strict=True)
            ]
            chunker.take(heard, "en")
            chunker.advance(caught_up=True)

    for number, frames in enumerate(runs):
        for _ in range(0, frames, 10):
            chunker.buffer.record(np.zeros(10 * FRAME_SAMPLES, np.float32), lambda *_, n=number: [1 - n % 2] * 10, 0.5)
            answer()
    decodings = [kept[text] for text in dict.fromkeys(chunker._turn.text.split())]
    assert all(decoding.purpose is not Purpose.UPDATE for decoding in decodings)
    assert all(first.end <= second.start for first, second in pairwise(decodings))


@pytest.mark.parametrize("number", ["715 139 0787", "4539 1488 0343 6467"])
def test_a_number_said_in_groups_has_each_digit_once_and_times_that_cover_it(whisper, say, number):
    groups = [say(" ".join(DIGITS[int(digit)] for digit in group) + ",") for group in number.split()]
    samples = np.concatenate([say("My number is"), *(part for group in groups for part in (group, silence(0.9)))])
    transcript = hear(whisper, FILE, samples)
    assert re.sub(r"\D", "", transcript.text) == number.replace(" ", "")
    assert transcript.words[-1].end_s == pytest.approx(samples.size / 16_000 - 0.9, abs=0.5)


def test_a_telephone_number_in_a_recorded_call(whisper, shared):
    samples = read_audio(shared / "speech/hard/calls/call-01cefd6f.flac", 16_000)
    [number] = [word for word in hear(whisper, FILE, samples).words if re.search(r"\d", word.text)]
    assert (re.sub(r"\D", "", number.text), number.end_s - number.start_s > 6) == ("7151390787", True)


@pytest.mark.parametrize("options", [FILE, LIVE], ids=["file", "live"])
def test_speech_that_repeats_the_prompt_is_not_skipped(whisper, say, options):
    text = SENTENCES[3]
    heard = hear(whisper, replace(options, prompt=" ".join(text.split()[:8])), say(text))
    assert words(heard.text) == words(text)


@pytest.mark.parametrize(("gain", "click"), [(1, 1e4), (0.003, 1)])
def test_one_click_does_not_set_the_level(engine, say, gain, click):
    samples = say(FRANCE) * np.float32(gain)
    samples[4000] = click
    with engine.open_transcription(sample_rate=16_000, live=False) as stream:
        stream.push(samples)
        stream.finish()
        assert only(Transcript, stream)[0].text == FRANCE
