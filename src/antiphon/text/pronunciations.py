"""A list of names and how to say them, each spelled as it sounds."""

import csv
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from antiphon.core.errors import InputError
from antiphon.core.inputs import check_prompt
from antiphon.text.files import decode_text
from antiphon.text.speakable import speakable

Source = str | os.PathLike[str] | Mapping[str, str] | None

_MAX_ENTRIES, _MAX_FILE_BYTES, _MAX_WRITTEN_CHARS, _MAX_SPOKEN_CHARS = 10_000, 4 << 20, 64, 128
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # each character may start a word
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"  # with the marks that \w leaves out
# Tokens are short, so that what may still become an entry is too. "Don't" is one, and "Don's" three.
_TOKEN = re.compile(rf"{_LETTER}{{1,{_MAX_WRITTEN_CHARS + 1}}}(?:['’]t\b)?|\s{{1,4}}|.")
_PHONETIC = re.compile(r"[ˈˌː]|^/.+/$|^\[.+\]$")


def read_pronunciations(source: Source) -> str:
    """Checks a file or a mapping, and gives it in the form that `SpeakOptions` carries: JSON, or "" for none."""
    if source is None or isinstance(source, Mapping):
        rows = [("pronunciations", list(entry)) for entry in (source or {}).items()]
    elif isinstance(source, str | os.PathLike):
        rows = list(_rows(Path(source).expanduser()))
    else:
        raise InputError(f"pronunciations must be a file's path or a mapping, not {type(source).__name__}")
    if len(rows) > _MAX_ENTRIES:
        raise InputError(f"the pronunciation list has {len(rows)} entries; the limit is {_MAX_ENTRIES}")
    entries: dict[str, str] = {}
    for where, row in rows:
        written, spoken = _checked(where, row)
        if entries.setdefault(written, spoken) != spoken:
            raise InputError(f"{where}: {written!r} is already said as {entries[written]!r}; keep one of the two")
    return json.dumps(entries, ensure_ascii=False) if entries else ""


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the pronunciation list {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES >> 20} MiB, the limit of a pronunciation list")
    separator = ""  # that of the first entry
    for number, line in enumerate(decode_text(data, str(path)).split("\n"), 1):
        where, line = f"{path}, line {number}", line.strip()
        if line.strip(",;") and not re.match(r"#(\s|#|$)|sep=.$", line):
            check_prompt(where, line, 1000)
            # A spreadsheet saves with tabs, commas or semicolons, and quotes a cell that holds one.
            separator = separator or next((own for own in "=\t;" if own in re.sub('"[^"]*"', "", line)), ",")
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield where, [cell for cell in cells if cell.strip()]


def _checked(where: str, row: list[str]) -> tuple[str, str]:
    if len(row) != 2 or not all(isinstance(cell, str) and speakable(cell) for cell in row):
        raise InputError(f"{where}: give a name and how to say it, as in Nguyen = Win; not {row!r:.100}")
    written, spoken = (" ".join(unicodedata.normalize("NFC", cell).split()) for cell in row)
    check_prompt(f"{where}: the name {written[:20]!r}", written, _MAX_WRITTEN_CHARS)
    check_prompt(f"{where}: the pronunciation of {written!r}", spoken, _MAX_SPOKEN_CHARS)
    if _PHONETIC.search(spoken):
        raise InputError(f"{where}: spell {written!r} as it sounds, in ordinary letters; voices do not read phonemes")
    return written, spoken


@dataclass
class _Node:
    after: dict[str, "_Node"] = field(default_factory=dict)  # by the next token, in small letters
    entries: list[tuple[str, str]] = field(default_factory=list)  # those that end here, the most capitals first


class Pronunciations:
    """An entry matches whole words. Its capitals must be capitals in the text, and its small letters may be either."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._root = _Node()
        for written, spoken in sorted(entries.items(), key=lambda entry: -sum(map(str.isupper, entry[0]))):
            # Text is cut with its markup, and said without it.
            for form in {written, written if written.isalpha() and written.isascii() else speakable(written)}:
                node, tokens = self._root, [_plain(token) for token in _TOKEN.findall(form)]
                for token in tokens:
                    node = node.after.setdefault(token.lower(), _Node())
                node.entries.append(("".join(tokens), spoken))

    def respelled(self, text: str) -> str:
        for start, end, spoken in reversed(list(self._found(text, is_whole=True))):
            before, written, after = text[:start], text[start:end], text[end:]
            stop = written[-1] if not after and written[-1] in ".!?" else ""  # it ends the sentence too
            text = f"{before}{' ' * _joins(before[-1:])}{spoken}{stop}{' ' * _joins(after[:1])}{after}"
        return text

    def uncuttable(self, text: str, is_whole: bool) -> str:
        """For finding cuts: no mark or space is left inside an entry, and what may still become one is held back."""
        for start, end, spoken in self._found(text, is_whole):
            if spoken is None:
                return text[:start]
            text = text[:start] + re.sub(r"\W", "x", text[start:end]) + text[end:]
        return text

    def _found(self, text: str, is_whole: bool) -> Iterator[tuple[int, int, str | None]]:
        """The longest entries from the left, with how each is said. None if that depends on text yet to come."""
        tokens, done = list(_TOKEN.finditer(text)) if self._root.after else [], 0
        plain = [_plain(token[0]) for token in tokens]
        for first, start in enumerate(token.start() for token in tokens):
            if start < done:
                continue
            node, last, found = self._root, first, None
            while last < len(tokens) and (following := node.after.get(plain[last].lower())):
                node, last = following, last + 1
                if spoken := _spoken(node, "".join(plain[first:last])):
                    found = start, (done := tokens[last - 1].end()), spoken
            if not is_whole and last > first and last >= len(tokens) - 1:
                yield start, len(text), None
            elif found:
                yield found


@lru_cache(maxsize=8)
def pronunciations(listed: str) -> Pronunciations:
    """From what `read_pronunciations` gave."""
    return Pronunciations(json.loads(listed or "{}"))


def _spoken(node: _Node, seen: str) -> str | None:
    for written, spoken in node.entries:
        if all(own == char for own, char in zip(written, seen, strict=False) if own.isupper()):
            return spoken
    return None


def _plain(token: str) -> str:
    return " " if token.isspace() else unicodedata.normalize("NFC", token.replace("’", "'"))


def _joins(neighbour: str) -> bool:
    return bool(re.match(_LETTER, neighbour))
