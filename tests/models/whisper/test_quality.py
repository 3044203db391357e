"""Accuracy on recorded speech, beside the peer. Speed is for `antiphon bench`."""

import numpy as np
import pytest
from support.driver import Driver
from support.sound import only, wav

from antiphon import Transcript, registry
from antiphon.bench.peers import python_packages
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.verify.corpus import load_clips
from antiphon.verify.wer import matched_words, word_error_rate

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def clips(shared):
    return load_clips(shared / "speech" / "english")


@pytest.fixture(scope="module")
def offline(engine, clips):
    transcripts = [engine.transcribe(wav(clip.samples)) for clip in clips]
    return transcripts, word_error_rate([clip.text for clip in clips], [t.text for t in transcripts])


def test_the_error_rate_is_within_half_a_point_of_faster_whisper(clips, offline):
    peer = python_packages.faster_whisper(registry.locate("whisper-base"), threads=2)
    assert offline[1] <= word_error_rate([clip.text for clip in clips], [peer(clip) for clip in clips]) + 0.5


def test_one_long_file_is_as_good_as_its_clips(engine, clips, offline):
    text = engine.transcribe(wav(np.concatenate([clip.samples for clip in clips]))).text
    assert word_error_rate([" ".join(clip.text for clip in clips)], [text]) <= offline[1] + 1


def test_live_text_is_within_two_points_of_offline(clips, offline):
    driver = Driver(registry.load(registry.locate("whisper-base"), ModelSettings()))
    stream = driver.open(TranscribeOptions())
    driver.play(stream, np.concatenate([clip.samples for clip in clips]))
    text = only(Transcript, driver.finish(stream))[0].text
    assert word_error_rate([" ".join(clip.text for clip in clips)], [text]) <= offline[1] + 2


def test_word_times_agree_with_a_forced_alignment(clips, offline):
    errors_s = [
        abs(transcript.words[ours].end_s - clip.words[theirs][1])
        for clip, transcript in zip(clips, offline[0], strict=True)
        for theirs, ours in matched_words([word for word, _ in clip.words], [word.text for word in transcript.words])
    ]
    assert len(errors_s) > 1300
    assert np.percentile(errors_s, 95) < 0.3
