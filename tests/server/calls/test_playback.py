import numpy as np
import pytest

from antiphon.server.calls.line import Line
from antiphon.server.calls.playback import Playback, Utterance


def left_s_after(*levels):
    playback = Playback(Line(), print, print)
    for level in levels:
        playback.add(np.full(640, level, np.float32), Utterance(None, None, None))
    return playback.left_s


def test_a_duplex_models_backlog_is_shed_in_its_silences_and_never_in_its_speech():
    assert left_s_after(*[0] * 20) == pytest.approx(0.1)
    assert left_s_after(*[0.1] * 20, 0, 0) == pytest.approx(1.6)
