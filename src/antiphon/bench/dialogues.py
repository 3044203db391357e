"""Conversations with known speakers, made from clips of single readers."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon.audio.decode import read_audio
from antiphon.bench.degrade import by_telephone, in_room
from antiphon.core.events import Samples
from antiphon.verify.corpus import SAMPLE_RATE, tsv_rows

_MAX_TURNS, _MAX_TURN_WORDS = 8, 14
_MARGIN_S = 0.08  # around a turn's words


class Turn(NamedTuple):
    start_s: float
    end_s: float
    speaker: str
    text: str = ""


@dataclass(frozen=True)
class Dialogue:
    channels: NDArray[np.float32]  # [channels, samples]
    sample_rate: int
    turns: list[Turn]
    text: str


Readers = dict[str, list[tuple[Samples, str]]]  # each one's turns


def readers_in(folder: Path) -> Readers:
    """It needs a words.tsv, and clips whose names begin with their reader's and a hyphen, as in LibriSpeech."""
    dice, words, readers = np.random.default_rng(0), defaultdict(list), defaultdict(list)
    for _, (name, start_s, end_s, word, *_) in tsv_rows(folder / "words.tsv", 4):
        words[name].append((float(start_s), float(end_s), word))
    for name, rest in words.items():
        samples = read_audio(next(folder.glob(f"{name}.*")), SAMPLE_RATE)
        while rest:
            count = dice.integers(1, _MAX_TURN_WORDS + 1)
            said, rest = rest[:count], rest[count:]
            start, end = (round(max(0, s) * SAMPLE_RATE) for s in (said[0][0] - _MARGIN_S, said[-1][1] + _MARGIN_S))
            text = " ".join(word for *_, word in said)
            readers[name.partition("-")[0]].append((samples[start:end] * (0.05 / samples.std()), text))
    return readers


def dialogue(readers: Readers, people: int, seed: int, is_call: bool) -> Dialogue:
    """Each has a channel, into which the others leak. Some turns overlap. It is a call, or else in a room."""
    dice = np.random.default_rng(seed)
    names = [str(name) for name in dice.choice(sorted(readers), people, replace=False)]
    left = {name: readers[name][:_MAX_TURNS] for name in names}
    own = np.zeros((people, SAMPLE_RATE * 10 * _MAX_TURNS * people), np.float32)
    turns, at_s, free_s = list[Turn](), 1.0, dict.fromkeys(names, 0.0)
    while waiting := [name for name in names if left[name]]:
        samples, text = left[name := waiting[dice.integers(len(waiting))]].pop(0)
        start_s = max(at_s + dice.uniform(-0.4, 1.5), free_s[name] + 0.2)
        own[names.index(name), round(start_s * SAMPLE_RATE) :][: samples.size] = samples
        free_s[name] = start_s + samples.size / SAMPLE_RATE
        turns.append(Turn(start_s, free_s[name], name, text))
        at_s = max(at_s, free_s[name])
    own = own[:, : round((at_s + 1) * SAMPLE_RATE)]
    delay = round(dice.uniform(0, 0.3 if is_call else 0.01) * SAMPLE_RATE)
    leaks = np.stack([np.roll(in_room(own.sum(axis=0) - row, 0.3, 3), delay) for row in own])
    if is_call:  # an echo suppressor lets the leak through in bursts
        knots_db = dice.uniform(-20, 0, 2 + 2 * own.shape[1] // SAMPLE_RATE)
        leaks *= 10 ** (np.interp(np.arange(own.shape[1]) * 2 / SAMPLE_RATE, range(knots_db.size), knots_db) / 20)
    heard = own + leaks * 10 ** (dice.uniform(-35, -10, (people, 1)) / 20) + dice.normal(0, 3e-4, own.shape)
    heard = (heard * 10 ** (dice.uniform(-6, 6, (people, 1)) / 20)).astype(np.float32)
    channels = np.stack([by_telephone(row) if is_call else in_room(row, 0.4, 8) for row in heard])
    return Dialogue(channels, SAMPLE_RATE, turns, " ".join(turn.text for turn in turns))
