import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon import TextDelta, Transcript, Word
from antiphon.core.events import Draft
from antiphon.streaming.asr.dictation import Dictation
from antiphon.streaming.asr.transcript import TurnText
from antiphon.text.dictation import is_dictating


def rewritten(text, is_on=True):
    """The deltas, the last draft and the transcript of a turn that is committed word by word."""
    turn, dictation, events = TurnText(), Dictation(), []
    for at, word in enumerate(re.findall(r"\s*\S+", text)):
        events += dictation.rewrite(turn.commit([Word(word, at, at + 1, 1)], "en"), is_on)
    [draft] = dictation.rewrite([Draft(turn.text)], is_on)
    *last, transcript = dictation.rewrite([turn.transcript(9)], is_on)
    assert isinstance(transcript, Transcript)
    assert all(isinstance(event, TextDelta) for event in events + last)
    return [event.text for event in events + last], draft.text, transcript


@pytest.mark.parametrize(
    ("said", "written"),
    [
        ("It is 715. 139. 0787.", "It is 715-139-0787."),
        ("715-139, 0787, thanks", "715-139-0787, thanks"),
        ("Seven one five... 139 0, 7, 8, 7", "715-139-0787"),
        ("4-1-9-1-2.", "41912."),
        ("Smith, S M I. T-H.", "Smith, S-M-I-T-H."),
        ("S.M.I. T, H", "S-M-I-T-H"),
    ],
)
def test_groups_are_written_one_way(said, written):
    deltas, draft, transcript = rewritten(said)
    assert "".join(deltas) == draft == transcript.text == written
    assert rewritten(said, is_on=False)[2].text == said


@pytest.mark.parametrize(
    "text",
    [
        "$1,250.50 at 11:30",
        "one or two, 10, 20",
        "I, I, I think",
        "On 2026-12-29.",
        "3.5 4.5 5.5",
        "the U.S. and I",
        "A one",
    ],
)
def test_other_numbers_and_letters_are_left(text):
    assert rewritten(text)[2].text == text


def test_only_the_number_is_held_and_it_becomes_one_word_with_its_times():
    deltas, _, transcript = rewritten("Call 715, 139, 0787 now")
    assert deltas == ["Call", " 715-139-0787 now"]
    assert transcript.words[1] == Word(" 715-139-0787", 1, 4, 1)


@given(st.lists(st.sampled_from(["1", "23,", "456.", "one", "Oh,", "A", "B-C", "I", "7-8", "-", "to", "$5", "9:30"])))
def test_deltas_join_to_the_transcript_and_no_digit_is_lost(words):
    said = " ".join(words)
    deltas, _, transcript = rewritten(said)
    assert "".join(deltas) == transcript.text == "".join(word.text for word in transcript.words)
    assert re.sub("[^2-9]", "", transcript.text) == re.sub("[^2-9]", "", said)


def test_a_group_may_be_followed_by_another():
    assert all(map(is_dictating, ["It is 715.", "seven one five,", "That's S-M-I", "4 1"]))
    assert not any(map(is_dictating, ["I need one.", "Vitamin A.", "It is $135.", "At 11:30.", "715, thanks."]))
