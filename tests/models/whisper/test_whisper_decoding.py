"""The retry rules, with the decoder's predictions scripted."""

import itertools

import pytest
import torch
from support.sound import silence

from antiphon import registry
from antiphon.models.whisper.decoding import Decoding
from antiphon.models.whisper.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary(registry.locate("whisper-base").path)


def read(vocabulary, script, careful=True, draft=""):
    """script: decoding -> (text, log-probability of each token). Returns the text, the windows used and the steps."""
    decoding = Decoding(0, silence(5), 1500, 448, "en", False, [], [], vocabulary.encode(draft), 0.0, careful)
    tries, steps = [], 0
    while not decoding.done:
        feed, steps = decoding.feed(vocabulary), steps + 1
        if not decoding.sequence:
            decoding.take_opening(torch.zeros(51_865), vocabulary)
            continue
        text, logprob = script(decoding)
        tries.append((decoding.positions, decoding.temperature))
        upcoming = [*vocabulary.encode(text), *[vocabulary.end] * 99][len(decoding.sequence) - decoding.text_start :]
        decoding.take_predictions(feed, upcoming[: feed.predictions], [logprob] * feed.predictions, vocabulary)
    return vocabulary.text(decoding.result.tokens).strip(), [key for key, _ in itertools.groupby(tries)], steps


def test_a_loop_in_the_short_window_is_read_again_in_the_full_one(vocabulary):
    text, tries, _ = read(vocabulary, lambda own: ("and so " * 100 if own.positions < 1500 else "Right.", -0.1))
    assert (text, tries) == ("Right.", [(382, 0), (1500, 0)])


def test_a_low_score_is_not_worth_the_full_window(vocabulary):
    assert read(vocabulary, lambda _: ("mumble", -2.0))[:2] == ("mumble", [(382, 0)])


def test_a_loop_in_the_full_window_is_heated_until_it_breaks(vocabulary):
    text, tries, _ = read(vocabulary, lambda decoding: ("no " * 200 if decoding.temperature < 0.3 else "No.", -0.1))
    assert (text, tries[-1]) == ("No.", (1500, 0.4))


def test_a_loop_that_never_breaks_is_said_once(vocabulary):
    assert read(vocabulary, lambda _: ("Well, " + "and so " * 100, -0.1))[0] == "Well, and so"


def test_a_live_update_that_loops_is_dropped_without_a_retry(vocabulary):
    assert read(vocabulary, lambda _: ("and so " * 100, -0.1), careful=False)[:2] == ("", [(382, 0)])


def test_a_draft_saves_steps_and_never_changes_the_text(vocabulary):
    truth = "The cat sat on the mat and went to sleep."
    results = [
        read(vocabulary, lambda _: (truth, -0.1), draft=d) for d in ("", "The cat sat on a hat", truth + " More")
    ]
    assert [text for text, _, _ in results] == [truth] * 3
    assert [steps for _, _, steps in results] == [13, 9, 2]
