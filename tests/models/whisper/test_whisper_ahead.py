"""Decoding a file's chunks side by side changes nothing but the number of steps."""

import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.driver import Driver
from support.sound import only, silence

from antiphon import Transcript, registry
from antiphon.core.inputs import Clear, Flush, TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.models.whisper.ahead import Ahead
from antiphon.models.whisper.chunks import Chunker
from antiphon.models.whisper.net import WhisperNet
from antiphon.models.whisper.stream import WhisperStream
from antiphon.streaming import profiling
from antiphon.streaming.asr.vad_buffer import frames_in
from antiphon.verify.corpus import SENTENCES

FILE = TranscribeOptions(live=False)


@pytest.fixture(scope="module")
def whisper():
    return registry.load(registry.locate("whisper-tiny"), ModelSettings(threads=2))


@pytest.fixture(scope="module")
def chunks(say):
    return [np.concatenate([say(text), silence(2.5)]) for text in SENTENCES[:6]]


def run(whisper, *files):
    """The events of each file, given all at once, and the number of decoder steps."""
    driver = Driver(whisper)
    streams = [driver.open(FILE) for _ in files]
    for stream, items in zip(streams, files, strict=True):
        driver.push(stream, *items)
    return [driver.finish(stream) for stream in streams], sum(step.kind == "decode" for step in driver.steps)


def in_turn(whisper, monkeypatch, *files):
    with monkeypatch.context() as patch:
        patch.setattr(WhisperStream, "_looks_ahead", lambda *_: False)
        return run(whisper, *files)


def test_the_same_words_and_times_take_half_the_steps(whisper, chunks, monkeypatch):
    (expected, steps), (events, fewer) = in_turn(whisper, monkeypatch, chunks), run(whisper, chunks)
    assert events == expected
    assert len(only(Transcript, events[0])[0].words) > 50
    assert fewer < steps / 2
    assert len(whisper._spares.free()) == 7


def test_files_that_compete_for_the_spare_slots_keep_their_own_words(whisper, chunks, monkeypatch):
    files = chunks[:4], chunks[:1:-1]
    assert run(whisper, *files)[0] == in_turn(whisper, monkeypatch, *files)[0]


@pytest.fixture
def background(monkeypatch):
    """The stages that were begun off the test's thread. It calls any function that is put in `before`."""
    encode, seen = WhisperNet.encode, SimpleNamespace(stages=[], before=lambda: None)

    def noted(net, stage, *others):
        if threading.current_thread().name.startswith("antiphon-background"):
            seen.stages.append(stage)
            seen.before()
        return encode(net, stage, *others)

    monkeypatch.setattr(WhisperNet, "encode", noted)
    return seen


def advance(whisper, stream, until=lambda: False):
    events = []
    while not until() and (outcomes := profiling.step(whisper, [stream])) is not None:
        events += outcomes[0]
    return events


def opened(whisper, chunks):
    stream = whisper.open(0, FILE)
    stream.push(np.concatenate(chunks), 0)
    stream.push(Flush(), 0)
    return stream


@pytest.fixture(scope="module")
def long_file(whisper, chunks):
    """More chunks than there are slots, and the events of reading them in turn."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(WhisperStream, "_looks_ahead", lambda *_: False)
        return chunks * 2, advance(whisper, opened(whisper, chunks * 2))


@pytest.mark.parametrize(
    "before", [lambda: None, lambda: time.sleep(0.1), lambda: 1 / 0], ids=["quick", "slow", "fails"]
)
def test_a_long_file_has_the_same_words_however_the_background_fares(whisper, long_file, background, before):
    background.before = before
    assert advance(whisper, opened(whisper, long_file[0])) == long_file[1]
    assert background.stages
    assert len(whisper._spares.free()) == 7


def test_a_long_file_is_read_after_executors_have_shut_down(whisper, long_file, background, monkeypatch):
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert advance(whisper, opened(whisper, long_file[0])) == long_file[1]
    assert not background.stages


def test_a_stage_that_outlives_its_stream_harms_no_other(whisper, long_file, background):
    background.before = lambda: time.sleep(1)
    advance(whisper, opened(whisper, long_file[0][::-1]), until=lambda: background.stages)
    assert len(whisper._spares.free()) == 6
    background.before = lambda: None
    assert advance(whisper, opened(whisper, long_file[0])) == long_file[1]


def test_nothing_is_begun_in_the_background_of_a_live_streams_step(whisper, long_file):
    file, live = opened(whisper, long_file[0]), whisper.open(1, TranscribeOptions(live=True))
    live.push(long_file[0][0], 0)
    advance(whisper, live, until=lambda: live.next(0).kind == "decode")
    advance(whisper, file, until=lambda: file.next(0).kind == "decode" and file._ahead.deferred)
    whisper._encoder.background.settle()
    deferred = file._ahead.deferred[0]
    hidden = deferred.hidden
    for streams in ([live, file], [file]):
        assert deferred.hidden is hidden
        profiling.step(whisper, streams)
        whisper._encoder.background.settle()
    assert deferred.hidden is not hidden


@pytest.mark.parametrize(("read_s", "keeps_end"), [(3, True), (18, False)])
def test_the_rest_of_a_chunk_that_was_read_in_part_keeps_its_end_unless_it_is_short(read_s, keeps_end):
    chunker = Chunker(FILE)
    chunker.buffer.add(np.zeros(frames_in(70) * 512, np.float32))
    # Speech with a pause at 20 s, and a longer one at 30 s that only a later start can reach.
    pauses = {*range(frames_in(20), frames_in(20.1)), *range(frames_in(30.1), frames_in(30.3))}
    chunker.buffer.judge([(0.0 if frame in pauses else 0.99, 0.1, 0.2) for frame in range(frames_in(70))], 0.5)
    chunker.advance(caught_up=False)
    planned = chunker.request
    chunker.request = planned._replace(end=frames_in(read_s))
    chunker.take([], "en")
    chunker.advance(caught_up=False)
    assert planned.end in pauses and chunker.request.start == frames_in(read_s)
    assert (chunker.request.end == planned.end) == keeps_end


def test_going_on_from_earlier_guesses_foresees_what_starting_anew_would(whisper, chunks, monkeypatch):
    foresee, reused, pairs = Ahead.foresee, [], []

    def checked(ahead, chunker, then_flush):
        before, requests = list(ahead._foreseen), foresee(ahead, chunker, then_flush)
        pairs.append((requests, foresee(Ahead(0, whisper._spares), chunker, then_flush)))
        reused.append(any(own in before for own in ahead._foreseen))
        return requests

    monkeypatch.setattr(Ahead, "foresee", checked)
    monkeypatch.setattr("antiphon.models.whisper.ahead.MOST_AHEAD", 3)
    run(whisper, chunks)
    assert any(reused)
    assert [own for own, _ in pairs] == [anew for _, anew in pairs]


def test_wrong_guesses_are_not_used(whisper, chunks, monkeypatch):
    foresee, expected = Ahead.foresee, in_turn(whisper, monkeypatch, chunks[:4])[0]
    monkeypatch.setattr(Ahead, "foresee", lambda *own: [r._replace(end=r.end - 40) for r in foresee(*own)])
    assert run(whisper, chunks[:4])[0] == expected


@pytest.mark.parametrize("mark", [Flush(), Clear(), replace(FILE, language="de")], ids=["flush", "clear", "options"])
def test_nothing_is_read_ahead_across_a_mark(whisper, chunks, monkeypatch, mark):
    items = [chunks[0], chunks[1][: -3 * 16_000], mark, chunks[2], chunks[3]]
    assert run(whisper, items)[0] == in_turn(whisper, monkeypatch, items)[0]


def test_a_snapshot_taken_while_the_current_chunk_has_a_spare_slot_continues_alike(whisper, chunks):
    stream = opened(whisper, chunks[:4])
    advance(whisper, stream, lambda: stream._state.decoding and stream._state.decoding.slot != 0)
    assert stream.decodings[0].slot > whisper.info.slots
    restored = whisper.open(1, FILE)
    restored.restore(stream.snapshot())
    expected = advance(whisper, stream)
    assert advance(whisper, restored) == expected
    assert only(Transcript, expected)
