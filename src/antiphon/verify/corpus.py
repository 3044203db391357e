"""The speech that benchmarks run on: a folder of recordings, or sentences said by the default voice."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from antiphon.audio.decode import read_audio
from antiphon.core.errors import InputError
from antiphon.core.events import Samples
from antiphon.library.engine import Engine
from antiphon.streaming import profiling
from antiphon.text.files import decode_text

SAMPLE_RATE = 16_000
_NOISE_DB = 10  # below each clip's mean power
SENTENCES = (
    "The ferry leaves the harbour early in the morning, and it does not come back until the evening.",
    "Please call the office before noon if you would like to change your appointment.",
    "She planted beans along the fence, but the rabbits had eaten them all by the end of the week.",
    "Could you tell me how long it takes to walk from the station to the museum?",
    "When the storm had passed, the neighbours came out to clear the branches from the road.",
    "My brother repairs old clocks, and his workshop is never quiet for a moment.",
    "The library stays open late on weekdays, so there is plenty of time to return the books.",
    "We followed the river through the forest until we reached a small wooden bridge.",
)


@dataclass(frozen=True)
class Clip:
    samples: Samples
    text: str
    words: list[tuple[str, float]]  # with the time at which each ends; empty if the folder does not say
    language: str = "en"

    @property
    def duration_s(self) -> float:
        return self.samples.size / SAMPLE_RATE


def load_clips(folder: Path | None) -> list[Clip]:
    if folder is None:
        with Engine(allow_slow=True) as engine:
            return [Clip(engine.speak(text, sample_rate=SAMPLE_RATE).samples, text, []) for text in SENTENCES]
    words = defaultdict(list)
    for number, row in tsv_rows(folder / "words.tsv", 4) if (folder / "words.tsv").exists() else ():
        try:
            words[row[0]].append((row[3], float(row[2])))
        except ValueError:
            raise InputError(
                f"line {number} of {folder / 'words.tsv'}: {row[2]!r} is not a number of seconds"
            ) from None
    rows = tsv_rows(folder / "transcripts.tsv", 2)
    files = {path.stem: path for path in folder.iterdir() if path.suffix not in (".tsv", ".txt")}
    clips = []
    has_languages = any(len(row) > 2 and row[2] for _, row in rows)
    for number, (name, *cells) in rows:
        language, text, *more = [*cells, ""] if has_languages else ["en", *cells]
        if any(more) or not re.fullmatch("[A-Za-z]{2,3}", language):
            raise InputError(
                f"line {number} of {folder / 'transcripts.tsv'}: the columns must be name and text, "
                "or in every line name, language code and text"
            )
        if name not in files:
            raise InputError(f"line {number} of {folder / 'transcripts.tsv'}: the folder has no recording {name!r}")
        language = language.lower() if len(language) == 2 else "en"  # the peers know no longer code, such as zxx
        clips.append(Clip(read_audio(files[name], SAMPLE_RATE), text, words[name], language))
    if not any(clip.text for clip in clips):
        raise InputError(f"{folder / 'transcripts.tsv'} holds no text")
    return clips


def with_noise(clip: Clip) -> Clip:
    noise = profiling.noise(clip.samples.size)
    return replace(clip, samples=clip.samples + noise * (clip.samples.std() / noise.std() / 10 ** (_NOISE_DB / 20)))


def tsv_rows(path: Path, columns: int) -> list[tuple[int, list[str]]]:
    try:
        lines = decode_text(path.read_bytes(), str(path)).splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    rows = [
        (number, [_unquoted(cell.strip()) for cell in line.split("\t")])
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]
    for number, row in rows:
        if len(row) < columns:
            raise InputError(f"line {number} of {path} has fewer than {columns} tab-separated columns")
    return rows


def _unquoted(cell: str) -> str:
    """As a spreadsheet saves it. A quote that only opens is text, which the `csv` module would carry past its line."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell
