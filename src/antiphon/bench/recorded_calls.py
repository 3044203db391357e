"""Reads a folder of recorded calls, with the caller and the agent on a channel each."""

import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from antiphon.audio.resample import Resampler
from antiphon.core.errors import InputError
from antiphon.core.events import Samples
from antiphon.verify.corpus import SAMPLE_RATE, tsv_rows


class Segment(NamedTuple):
    start_s: float
    end_s: float
    channel: int  # 0 is the caller's
    text: str


class Call(NamedTuple):
    channels: list[Samples]
    segments: list[Segment]

    def cut(self, segment: Segment) -> Samples:
        return self.channels[segment.channel][round(segment.start_s * SAMPLE_RATE) : round(segment.end_s * SAMPLE_RATE)]

    def turns(self, channel: int) -> list[Segment]:
        """All that one side says until the other speaks, with its pauses."""
        runs = [list(run) for own, run in groupby(self.segments, lambda segment: segment.channel) if own == channel]
        return [Segment(run[0].start_s, run[-1].end_s, channel, ", ".join(own.text for own in run)) for run in runs]


def load_calls(folder: Path) -> list[Call]:
    """Marks such as [noise] are not speech."""
    segments, table = defaultdict[str, list[Segment]](list), folder / "segments.tsv"
    for number, (name, start, end, role, text, *_) in tsv_rows(table, 5):
        try:
            segment = Segment(
                float(start), float(end), ("caller", "agent").index(role), re.sub(r"\[.*?\]", "", text).strip()
            )
        except ValueError:
            raise InputError(f"line {number} of {table} must be call, start, end, caller or agent, and text") from None
        segments[name] += [segment] if segment.text else []
    files, calls = {path.stem: path for path in folder.iterdir()}, []
    for name, own in segments.items():
        try:
            samples, rate = soundfile.read(files[name], dtype="float32", always_2d=True)
        except (KeyError, soundfile.SoundFileError):
            samples = np.zeros((0, 0))
        if samples.shape[1] != 2:
            raise InputError(f"{folder} needs {name!r} as a stereo WAV or FLAC file, with the caller on the left")
        calls.append(
            Call([Resampler(rate, SAMPLE_RATE).process(side.copy(), final=True) for side in samples.T], sorted(own))
        )
    if not any(own.channel == 0 for call in calls for own in call.segments):
        raise InputError(f"{table} holds nothing that a caller said")
    return calls
