import io
import re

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


def words(text):
    return re.findall(r"[\w']+", text.lower())


def pieces(sequence, size):
    return [sequence[at : at + size] for at in range(0, len(sequence), size)]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]
