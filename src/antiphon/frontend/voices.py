"""Saved voices. Each is one ZIP file, which holds `voice.json` and the recording exactly as it was given."""

import hashlib
import json
import logging
import os
import tempfile
import time
import unicodedata
import zipfile
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter

from antiphon.audio.decode import AudioReader, Source
from antiphon.core.errors import InputError, ModelError
from antiphon.core.events import Samples
from antiphon.core.inputs import MAX_STYLE_CHARS, check_prompt, check_text

log = logging.getLogger(__name__)

VERSION = 1
MAX_CLIP_BYTES = 32 << 20
_MAX_NAME_CHARS = 64
_MAX_VOICES = 1000
_MIN_CLIP_S, _MAX_CLIP_S = 0.5, 60
_SILENT_PEAK = 1e-4
_DESCRIPTION, _CLIP = "voice.json", "clip"


class VoiceExistsError(InputError):
    pass


class NoSuchVoiceError(InputError):
    pass


@dataclass(frozen=True)
class SavedVoice:
    name: str
    ref_text: str  # what the recording says; empty if that is not known
    consent: str
    created_at: int  # seconds since 1970


_VOICE = TypeAdapter(SavedVoice)


def read_clip(source: Source, sample_rate: int) -> Samples:
    """A recording that a voice can be taken from."""
    with AudioReader(source) as reader:
        samples = reader.read(sample_rate, _MAX_CLIP_S)
    if samples.size > _MAX_CLIP_S * sample_rate:
        raise InputError(f"{reader.name} is too long for a voice; cut it to {_MAX_CLIP_S} s or less")
    if samples.size < _MIN_CLIP_S * sample_rate:
        raise InputError(f"{reader.name} is too short for a voice, which takes at least {_MIN_CLIP_S} s")
    if samples.max() - samples.min() < _SILENT_PEAK:
        raise InputError(f"{reader.name} is silent, so it cannot be a voice")
    return samples


class VoiceStore:
    """Any number of processes may share a folder."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
        self.folder = Path(os.path.expanduser(folder or data / "antiphon" / "voices"))  # noqa: PTH111 (HOME may be unset)

    def __contains__(self, name: str) -> bool:
        return os.path.isfile(self._path(name))  # noqa: PTH113 (a folder that may not be read holds no voices)

    def all(self) -> list[SavedVoice]:
        voices = []
        for path in self.folder.glob("*.voice"):
            try:
                voices.append(_description(path))
            except ModelError as error:
                log.warning("%s", error)
        return sorted(voices, key=lambda voice: voice.name)

    def load(self, name: str, sample_rate: int) -> tuple[SavedVoice, bytes]:
        """With its float32 samples."""
        try:
            status = (path := self._path(name)).stat()
        except OSError:
            raise NoSuchVoiceError(f"there is no saved voice {name!r}") from None
        return _loaded(path, (status.st_ino, status.st_mtime_ns), sample_rate)

    def add(self, name: str, clip: bytes, ref_text: str = "", consent: str = "") -> SavedVoice:
        voice = SavedVoice(_tidied(name), ref_text.strip(), consent, int(time.time()))
        if not 0 < len(voice.name) <= _MAX_NAME_CHARS or not voice.name.isprintable():
            raise InputError(f"a voice's name is 1 to {_MAX_NAME_CHARS} printable characters, not {name[:80]!r}")
        check_prompt("ref_text", ref_text, MAX_STYLE_CHARS)
        check_prompt("consent", consent, MAX_STYLE_CHARS)
        if len(clip) > MAX_CLIP_BYTES:
            raise InputError(f"the recording is larger than the limit of {MAX_CLIP_BYTES} bytes")
        read_clip(clip, 16_000)
        try:
            self._write(voice, clip)
        except OSError as error:
            raise ModelError(f"cannot save the voice in {self.folder}: {error.strerror}") from None
        return voice

    def delete(self, name: str) -> None:
        try:
            self._path(name).unlink()
        except FileNotFoundError:
            raise NoSuchVoiceError(f"there is no saved voice {name!r}") from None
        except OSError as error:
            raise ModelError(f"cannot delete the voice from {self.folder}: {error.strerror}") from None

    def _write(self, voice: SavedVoice, clip: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if len(list(self.folder.glob("*.voice"))) >= _MAX_VOICES:
            raise InputError(f"{_MAX_VOICES} voices are saved already, which is the limit; delete one first")
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=self.folder) as scratch:
            with (whole := Path(scratch, "voice")).open("wb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    archive.writestr(_DESCRIPTION, json.dumps({"version": VERSION, **asdict(voice)}))
                    archive.writestr(_CLIP, clip)
                file.flush()
                os.fsync(file.fileno())
            path = self._path(voice.name)
            try:
                path.hardlink_to(whole)  # unlike a rename, it never replaces a voice that was saved meanwhile
            except OSError:
                if path.exists():
                    raise VoiceExistsError(f"there is a voice {voice.name!r} already; delete it first") from None
                whole.rename(path)  # a file system without links

    def _path(self, name: str) -> Path:
        """A digest, so that a name is never a path."""
        check_text("the voice's name", name)
        return self.folder / f"{hashlib.sha256(_tidied(name).casefold().encode()).hexdigest()[:32]}.voice"


def _tidied(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _member(path: Path, name: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(name)
    except Exception as error:  # damage makes `zipfile` raise nearly anything
        raise ModelError(f"the saved voice {path} cannot be read ({error}); delete it and add it again") from None


def _description(path: Path) -> SavedVoice:
    try:
        described = json.loads(_member(path, _DESCRIPTION))
        if described["version"] > VERSION:
            raise ModelError(f"the saved voice {path} has format {described['version']}; upgrade Antiphon to read it")
        return _VOICE.validate_python(described)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ModelError(f"the saved voice {path} is damaged; delete it and add it again") from None


@lru_cache(maxsize=16)
def _loaded(path: Path, revision: tuple[int, int], sample_rate: int) -> tuple[SavedVoice, bytes]:
    return _description(path), read_clip(_member(path, _CLIP), sample_rate).tobytes()
