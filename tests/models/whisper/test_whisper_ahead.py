"""Decoding a file's chunks side by side changes nothing but the number of steps."""

from dataclasses import replace

import numpy as np
import pytest
from support.driver import Driver
from support.sound import only, silence

from antiphon import Transcript, registry
from antiphon.core.inputs import Clear, Flush, TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.models.whisper.ahead import Ahead
from antiphon.models.whisper.stream import WhisperStream
from antiphon.verify.corpus import SENTENCES

FILE = TranscribeOptions(live=False)


@pytest.fixture(scope="module")
def whisper():
    return registry.load(registry.locate("whisper-tiny"), ModelSettings())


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
    stream = whisper.open(0, FILE)
    stream.push(np.concatenate(chunks[:4]), 0)
    stream.push(Flush(), 0)

    def advance(own, until=lambda: False):
        events = []
        while not until() and (work := own.next(0)):
            events += whisper.step(work.kind, [own])[0]
        return events

    advance(stream, lambda: stream._state.decoding and stream._state.decoding.slot != 0)
    assert stream.decodings[0].slot > whisper.info.slots
    restored = whisper.open(1, FILE)
    restored.restore(stream.snapshot())
    expected = advance(stream)
    assert advance(restored) == expected
    assert only(Transcript, expected)
