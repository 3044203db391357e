"""Makes clean recordings sound as callers do."""

from dataclasses import replace

import numpy as np

from antiphon.audio import g711
from antiphon.audio.resample import Resampler
from antiphon.core.events import Samples
from antiphon.verify.corpus import SAMPLE_RATE, Clip

_BABBLE_DB, _BABBLERS = 10, 6
_FAINT_PEAK, _FAINT_NOISE = 0.004, 6e-5


def as_callers_sound(clips: list[Clip]) -> list[Clip]:
    """They take turns at a telephone line, a room, other voices and a low level."""
    dice, voices = np.random.default_rng(0), np.concatenate([clip.samples for clip in clips])

    def in_babble(samples: Samples) -> Samples:
        starts = dice.integers(voices.size, size=(_BABBLERS, 1))
        babble = voices.take(starts + np.arange(samples.size), mode="wrap").sum(axis=0)
        return samples + babble * (samples.std() / babble.std() / 10 ** (_BABBLE_DB / 20))

    def faint(samples: Samples) -> Samples:
        return samples * (_FAINT_PEAK / np.abs(samples).max()) + dice.normal(0, _FAINT_NOISE, samples.size)

    ways = (by_telephone, lambda samples: in_room(samples, 0.7, direct_db=0), in_babble, faint)
    return [replace(clip, samples=ways[n % 4](clip.samples).astype(np.float32)) for n, clip in enumerate(clips)]


def by_telephone(samples: Samples) -> Samples:
    narrow = Resampler(SAMPLE_RATE, g711.SAMPLE_RATE).process(samples, final=True)
    return Resampler(g711.SAMPLE_RATE, SAMPLE_RATE).process(g711.MU_LAW.decode(g711.MU_LAW.encode(narrow)), final=True)


def in_room(samples: Samples, reverberation_s: float, direct_db: float) -> Samples:
    """The reverberation falls by 60 dB in that time, and the direct sound is so much above all of it."""
    length = round(reverberation_s * SAMPLE_RATE)
    response = np.random.default_rng(0).normal(size=length) * np.logspace(0, -3, length)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0], size = 1, 1 << (samples.size + length).bit_length()
    heard = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response / np.linalg.norm(response), size))
    return heard[: samples.size].astype(np.float32)
