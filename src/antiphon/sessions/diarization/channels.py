"""Finds where each channel has speech of its own, and not just what leaks in from the others."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon.sessions.diarization.spool import Mask, Spool, spans
from antiphon.streaming.asr.vad_buffer import frames_in

_MAX_ECHO = frames_in(0.5)  # of a telephone line
_HOLD, _DECAY_DB, _DECAY_FRAMES = 2, 2.0, 20  # a leak is smeared both ways, and rings on at 60 dB a second
_LOUD_DB, _AUDIBLE_DB = 15, 30  # below a channel's speech level
_ABOVE_LEAK_DB, _ABOVE_NOISE_DB = 12, 12  # a line's echo comes in bursts, well above its median
_MIN_SEPARATION_DB = 12  # of the leaks in both directions together, in which the channels' gains cancel
_MIN_SPEECH, _MIN_SOUND = frames_in(0.25), frames_in(0.1)
_PAUSE, _MARGIN = frames_in(0.6), frames_in(0.3)

Levels = NDArray[np.floating]


class Passage(NamedTuple):
    """A stretch of one speaker."""

    start: int  # frames
    end: int
    row: int
    speaker: int


def passages_by_channel(spool: Spool) -> list[Passage]:
    """In the order in which they begin. There are none unless at least two channels hold different people."""
    levels = spool.levels_db
    talk = {
        row: float(np.percentile(levels[row, spool.speech[row]], 90))
        for row in range(1, spool.rows)
        if spool.speech[row].sum() >= _MIN_SPEECH
    }
    while True:
        leaks = {(a, b): _leak(levels[a] - talk[a], levels[b] - talk[b]) for a, b in permutations(talk, 2)}
        copies = [pair for pair in leaks if leaks[pair][0] + leaks[pair[::-1]][0] > -_MIN_SEPARATION_DB]
        if not copies:
            break
        del talk[min(copies[0], key=talk.__getitem__)]
    passages, voiced = [], 0
    for row, talk_db in talk.items():
        leaked = [gain_db + heard for (_, into), (gain_db, heard) in leaks.items() if into == row]
        leak_db = talk_db + np.max(leaked, axis=0, initial=-np.inf) + _ABOVE_LEAK_DB
        floor_db = max(talk_db - _AUDIBLE_DB, float(np.percentile(levels[row], 10)) + _ABOVE_NOISE_DB)
        # The detector misses whole phrases on a bad line, so any loud sound is kept for the model to judge.
        is_sound = spool.speech[row] | (levels[row] > floor_db)
        is_own = is_sound & (levels[row] > leak_db)
        if (is_own & spool.speech[row]).sum() >= _MIN_SPEECH:
            voiced += 1
            passages += _passages(row, is_own, is_leak=~is_own & (levels[row] > floor_db))
    return sorted(passages) if voiced > 1 else []


def _leak(source: Levels, target: Levels) -> tuple[float, Levels]:
    """The gain in dB at which the source is heard in the target, and the source's level when it arrives there."""
    ours, theirs = (np.diff(levels.clip(-60), prepend=-60) for levels in (source, target))
    delay = max(range(min(_MAX_ECHO, ours.size)), key=lambda lag: float(ours[: ours.size - lag] @ theirs[lag:]))
    heard = np.full_like(source, -np.inf)
    for lag in (*range(-_HOLD, _HOLD), *range(delay - _HOLD, delay + _DECAY_FRAMES)):
        np.maximum(heard, _delayed(source, lag) - _DECAY_DB * max(0, lag - delay - _HOLD), out=heard)
    is_loud = _delayed(source, delay) > -_LOUD_DB
    gains_db = target[is_loud] - _delayed(source, delay)[is_loud]
    return float(np.median(gains_db)) if gains_db.size else -np.inf, heard


def _delayed(levels: Levels, frames: int) -> Levels:
    padded = np.pad(levels, abs(frames), constant_values=-np.inf)
    return padded[abs(frames) - frames :][: levels.size]


def _passages(row: int, is_own: Mask, is_leak: Mask) -> list[Passage]:
    passages = []
    for start, end in spans(is_own, _PAUSE):
        if is_own[start:end].sum() >= _MIN_SOUND:
            before, after = is_leak[max(0, start - _MARGIN) : start][::-1], is_leak[end : end + _MARGIN]
            passages.append(Passage(start - _until_true(before), end + _until_true(after), row, row))
    return passages


def _until_true(mask: Mask) -> int:
    return int(np.append(mask, True).argmax())
