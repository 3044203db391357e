"""A transcript as SubRip or WebVTT."""

import html

from antiphon.core.events import Transcript
from antiphon.text.cues import Cue, CueLimits, cues_of

_DEFAULT = CueLimits()
_NO_MARKUP = str.maketrans("<>{}", "‹›｛｝")  # SubRip has no escapes, so markup becomes a look-alike


def srt(transcript: Transcript, limits: CueLimits = _DEFAULT) -> str:
    cues = enumerate(cues_of(transcript, limits, names_in_text=True), start=1)
    return "".join(f"{number}\n{_times(cue, ',')}\n{_text(cue).translate(_NO_MARKUP)}\n\n" for number, cue in cues)


def vtt(transcript: Transcript, limits: CueLimits = _DEFAULT) -> str:
    def block(cue: Cue) -> str:
        voice = f"<v {html.escape(' '.join(cue.speaker.split()), quote=False)}>" if cue.speaker else ""
        return f"{_times(cue, '.')}\n{voice}{html.escape(_text(cue), quote=False)}\n\n"

    return "WEBVTT\n\n" + "".join(map(block, cues_of(transcript, limits, names_in_text=False)))


def _text(cue: Cue) -> str:
    return "\n".join(cue.lines)


def _times(cue: Cue, decimal_mark: str) -> str:
    def stamp(seconds: float) -> str:
        ms = round(seconds * 1000)
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{decimal_mark}{ms % 1000:03}"

    return f"{stamp(cue.start_s)} --> {stamp(cue.end_s)}"
