"""A transcript as SubRip or WebVTT."""

import html

from antiphon.core.events import Segment, Transcript

_MIN_CUE_S = 0.02


def srt(transcript: Transcript) -> str:
    # SubRip has no escapes, so what players would read as markup becomes a look-alike.
    plain = str.maketrans("<>{}", "‹›｛｝")
    cues = enumerate(transcript.segments, start=1)
    return "".join(f"{number}\n{_times(cue, ',')}\n{_one_line(cue).translate(plain)}\n\n" for number, cue in cues)


def vtt(transcript: Transcript) -> str:
    cues = (f"{_times(cue, '.')}\n{html.escape(_one_line(cue), quote=False)}\n\n" for cue in transcript.segments)
    return "WEBVTT\n\n" + "".join(cues)


def _one_line(cue: Segment) -> str:
    return " ".join(cue.text.split())


def _times(cue: Segment, decimal_mark: str) -> str:
    def stamp(seconds: float) -> str:
        ms = round(seconds * 1000)
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{decimal_mark}{ms % 1000:03}"

    return f"{stamp(cue.start_s)} --> {stamp(max(cue.end_s, cue.start_s + _MIN_CUE_S))}"
