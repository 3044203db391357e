"""Two people in conversation, both made from the tests' one voice."""

import numpy as np

from support.sound import silence

LINES = (
    "Good morning, this is the garden centre, and how can I help you today?",
    "I would like to know whether you have any apple trees for sale.",
    "We have a few of them left, and more will come on Friday.",
    "Thank you very much, I will come and see them in the afternoon.",
)
OTHER_LINE = "My brother likes walking along the river in the evening."


def person(say, number, text):
    """The second is the first played slower, and so lower."""
    return say(text, (16_000, 21_000)[number])


def conversation(say, gap_s=0.8, lines=LINES):
    """[2, samples], with a person on each channel. They overlap if the gap is below zero."""
    channels, at = np.stack([silence(30)] * 2), 8000
    for number, line in enumerate(lines):
        samples = person(say, number % 2, line)
        channels[number % 2, at : at + samples.size] = samples
        at += samples.size + round(gap_s * 16_000)
    return channels[:, : at + 32_000]
