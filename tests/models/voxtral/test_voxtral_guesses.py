"""Guessing blanks and word markers changes how many passes the decoder takes, and nothing that it chooses."""

import shutil
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from support.sound import FRANCE, STORY, pieces, silence

from antiphon import registry
from antiphon.core.inputs import End, TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend
from antiphon.models.voxtral.config import BLANK, MAX_ROWS, WORD
from antiphon.models.voxtral.net import VoxtralNet
from antiphon.models.voxtral.stream import VoxtralStream
from antiphon.streaming import profiling


@pytest.fixture(scope="module")
def folder(voxtral, tmp_path_factory):
    """Its blank and word marker have long vectors, so that it chooses them by itself, and often."""
    folder = shutil.copytree(voxtral, tmp_path_factory.mktemp("blanks"), dirs_exist_ok=True)
    tensors = load_file(voxtral / "model.safetensors")
    table = tensors["language_model.model.embed_tokens.weight"]
    table[BLANK] *= -10
    table[WORD] *= 10
    save_file(tensors, folder / "model.safetensors")
    return folder


def load(folder, weights="f32", **settings):
    return registry.load(registry.locate(str(folder)), ModelSettings(weights=weights, **settings))


class Noted(VoxtralStream):
    def __init__(self, model, slot, items, live=False, **changes):
        super().__init__(replace(model.shared, **changes), slot, TranscribeOptions(live=live))
        self.choices, self.events, self.passes = [], [], []  # a pass is its rows, and how many of them were right
        self.right_markers = []  # how many blanks came before each
        for item in items:
            self.push(item, 0)

    def record_tokens(self, choices, guesses):
        before = len(self.choices)
        self.events += (events := super().record_tokens(choices, guesses))
        self.passes.append((len(choices), len(self.choices) - before))
        self.right_markers += [n for n, (token, _) in enumerate(self.choices[before:-1]) if token == WORD]
        return events

    def record_token(self, token, probability):
        if self.run.decoded >= self.run.prompt_length:
            self.choices.append((token, probability))
        return super().record_token(token, probability)


def run(model, *streams):
    """Decoder passes come last, so that the streams share them."""
    while kinds := {stream: work.kind for stream in streams if (work := stream.next(0))}:
        kind = max(kinds.values())
        profiling.step(model, [stream for stream in kinds if kinds[stream] == kind])
    return streams[0]


def assert_same(choices, greedy):
    """To the bit, but for plain torch, whose products depend on the number of rows."""
    tolerance = 1e-4 if backend.name == backend.PLAIN else 0
    np.testing.assert_allclose(choices, greedy, rtol=0, atol=tolerance)


@pytest.mark.parametrize("settings", [{}, {"weights": "int4", "kv": "int8", "context": 40}], ids=["f32", "int4, sinks"])
def test_the_choices_are_the_greedy_ones_long_after_the_ring_has_wrapped(folder, say, settings):
    model, items = load(folder, **settings), [say(STORY), silence(2), say(FRANCE), End()]
    guessing, greedy = run(model, Noted(model, 0, items)), run(model, Noted(model, 1, items, cheap_rows=1))
    assert_same(guessing.choices, greedy.choices)
    tokens = [token for token, _ in greedy.choices]
    assert len(tokens) > 2 * model.shared.decoder_cache.rings[0].capacity
    assert 0.2 < tokens.count(BLANK) / len(tokens) < 0.8 and WORD in tokens and len(set(tokens)) > 10
    assert {rows for rows, _ in greedy.passes} == {1}
    assert len(guessing.passes) < 0.8 * len(greedy.passes)
    reckless = run(model, Noted(model, 0, items, cheap_rows=MAX_ROWS))
    assert_same(reckless.choices, greedy.choices)
    assert min(reckless.right_markers) == 0 and max(reckless.right_markers) > 1
    assert (MAX_ROWS, 1) in reckless.passes[len(reckless.passes) // 2 :]  # the most that can be taken back


def test_streams_that_share_a_pass_keep_their_own_choices(folder, say):
    model, inputs = load(folder), [[say(STORY), End()], [say(FRANCE), silence(2), say(FRANCE), End()]]
    run(model, *(together := [Noted(model, slot, items, cheap_rows=8) for slot, items in enumerate(inputs)]))
    for stream, items in zip(together, inputs, strict=True):
        assert_same(stream.choices, run(model, Noted(model, 0, items, cheap_rows=1)).choices)
        assert {(4, 1), (4, 2)} <= set(stream.passes) and stream.right_markers


def test_a_snapshot_after_a_wrong_guess_goes_on_as_the_greedy_stream_does(folder, say):
    model, items = load(folder), [say(STORY), End()]
    greedy, stream, snapshots = run(model, Noted(model, 0, items, cheap_rows=1)), Noted(model, 0, items), {}
    while profiling.step(model, [stream]) is not None:
        if stream.choices and stream.passes[-1][1] < stream.passes[-1][0]:
            snapshots[len(stream.choices)] = stream.snapshot()
    assert min(snapshots) < 10 and max(snapshots) > 50  # before the ring wraps, and after
    for made in (*list(snapshots)[::4], max(snapshots)):
        (restored := Noted(model, 1, [])).restore(snapshots[made])
        assert_same(run(model, restored).choices, greedy.choices[made:])


@pytest.mark.parametrize("delay_s", [0, 0.05, -1], ids=["quick", "slow", "fails"])
def test_a_files_choices_are_the_same_however_its_encoder_fares_in_the_background(folder, say, monkeypatch, delay_s):
    model, items, jobs = load(folder, threads=2), [say(STORY), silence(2), say(FRANCE), End()], []
    if not model.shared.background.is_possible:
        pytest.skip("needs the C kernels")
    encode = VoxtralNet.encode

    def delayed(*given):
        if threading.current_thread().name.startswith("antiphon-background"):
            jobs.append(given)
            time.sleep(delay_s)  # a negative one raises
        return encode(*given)

    monkeypatch.setattr(VoxtralNet, "encode", delayed)
    with monkeypatch.context() as patch:
        patch.setattr(model.shared.background, "is_possible", False)
        expected = run(model, Noted(model, 0, items)).choices
    assert not jobs
    assert_same(run(model, Noted(model, 0, items)).choices, expected)
    assert len(jobs) > 3
    # Each of these finds a job under way: a stream that takes over the slot, a snapshot, and a restored snapshot.
    for use in ("open", "snapshot", "restore"):
        stream, first = Noted(model, 0, items), Noted(model, 0, items).snapshot()
        while len(stream.choices) < 40 or not model.shared.background.is_busy:
            profiling.step(model, [stream])
        following, made = Noted(model, 0, items if use == "open" else []), len(stream.choices) * (use == "snapshot")
        if use != "open":
            following.restore(stream.snapshot() if use == "snapshot" else first)
        assert_same(run(model, following).choices, expected[made:])


def test_a_live_stream_guesses_only_while_it_is_behind(folder, say):
    model = load(folder)

    def live(packet):
        stream = Noted(model, 0, [], live=True)
        for samples in pieces(say(STORY), packet):
            stream.push(samples, 0)
            run(model, stream)
        return stream

    in_time, behind = live(320), live(8000)
    assert {rows for rows, _ in in_time.passes} == {1}
    assert len(behind.passes) < 0.8 * len(in_time.passes)
    assert [token for token, _ in behind.choices] == [token for token, _ in in_time.choices]


def test_a_model_without_blanks_is_soon_no_longer_guessed_at(voxtral, say):
    model = load(voxtral)
    stream = run(model, Noted(model, 0, [say(STORY), End()]))
    assert sum(rows > 1 for rows, _ in stream.passes) <= 8


@pytest.mark.parametrize(("pass_s", "keeps_up"), [(0.07, True), (0.14, False)])
def test_a_sole_caller_is_admitted_if_guessing_keeps_it_in_real_time(voxtral, monkeypatch, pass_s, keeps_up):
    """A frame by itself takes 100 ms, and then every pass as long as given."""
    model, times_s = load(voxtral), iter([0.1])
    monkeypatch.setattr(profiling, "fastest_s", lambda run: (run(), next(times_s, pass_s))[1])
    info = replace(model.info, costs=model.measure())
    assert info.costs.load(1) > 1 and info.keeps_up == keeps_up
