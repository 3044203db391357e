import numpy as np
import pytest

from antiphon.agent.timeline import Timeline

CLAUSE = "there was a little dragon who lived under a bridge. "


def voiced(speech_s, pause_s):
    return speech_s + pause_s, np.repeat(np.float32([0.3, 0]), [round(1000 * speech_s), round(1000 * pause_s)])


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_clause_counts_as_heard_once_its_pause_has_begun(goes_on):
    timeline = Timeline()
    timeline.add(CLAUSE, *voiced(2.5, 0.1))
    timeline.add("", *voiced(0, 0.2))
    if goes_on:
        timeline.add("Every morning she flew.", *voiced(1, 0.1))
    assert timeline.words_until(2.3) == "there was a little dragon who lived under a"
    assert timeline.words_until(2.51).strip() == CLAUSE.strip()


def test_an_early_pause_does_not_end_a_clause_that_is_still_being_made():
    timeline = Timeline()
    timeline.add(CLAUSE, *voiced(0.7, 0.1))
    assert timeline.words_until(0.8) == "there was a"
