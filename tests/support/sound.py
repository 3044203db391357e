import io
import re
import zlib

import numpy as np
import soundfile

FRANCE = "What is the capital of France?"
JAPAN = "What is the capital of Japan?"
COUNTING = (
    "One, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve, thirteen, fourteen, fifteen, "
    "sixteen, seventeen, eighteen, nineteen, twenty."
)
STORY = (
    "The train leaves the station early in the morning, and it does not come back until the evening. "
    "My brother likes walking along the river, and he often takes his children with him."
)


def silence(seconds, sample_rate=16_000):
    return np.zeros(round(seconds * sample_rate), np.float32)


def wav(samples, sample_rate=16_000, subtype="PCM_16", **options):
    file = io.BytesIO()
    soundfile.write(file, samples, sample_rate, subtype, **{"format": "WAV", **options})
    return file.getvalue()


def write_long(path, samples, seconds):
    """16 kHz samples, repeated."""
    with soundfile.SoundFile(path, "w", 16_000, 1, "PCM_16") as file:
        while (missing := round(seconds * 16_000) - file.frames) > 0:
            file.write(samples[:missing])
    return path


def words(text):
    return re.findall(r"[\w']+", text.lower())


def pieces(sequence, size):
    return [sequence[at : at + size] for at in range(0, len(sequence), size)]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def babble(text, sample_rate=16_000):
    """Vowels that pass for speech, a syllable for every three characters of the text. It needs no model."""
    generator, syllables = np.random.default_rng(zlib.crc32(text.encode())), []
    vowels = [(730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (570, 840, 2410), (300, 870, 2240)]
    for _ in range(len(text) // 3):
        time = np.linspace(0, 1, round(generator.uniform(0.16, 0.3) * sample_rate))[:, None]
        pitch_hz = generator.uniform(110, 150) * (1 + generator.uniform(-0.2, 0.1) * time)
        harmonics, (start, end) = np.arange(1, 28), generator.choice(vowels, 2, replace=False)
        formants_hz = start + (end - start) * time
        gains = sum(1 / (1 + ((harmonics * pitch_hz - hz[:, None]) / 70) ** 2) for hz in formants_hz.T) / harmonics**0.7
        voiced = (gains * np.sin(2 * np.pi * harmonics * np.cumsum(pitch_hz, axis=0) / sample_rate)).sum(1)
        syllables.append(voiced * np.sin(np.pi * time[:, 0]) ** 0.7)
    samples = np.concatenate(syllables)
    return (0.5 * samples / np.abs(samples).max() + generator.normal(0, 1e-3, samples.size)).astype(np.float32)
