"""Keeps what quantising a checkpoint made in one file, which the next load maps into memory.

The file is the tensors in the order in which they were asked for, a JSON index, and the index's length. It can always
be made again, so one that is damaged, or comes from another checkpoint or other code, is replaced.
"""

import contextlib
import ctypes
import json
import logging
import mmap
import os
import shutil
import struct
import tempfile
import time
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from antiphon.core.folders import CACHE_VARIABLE, cache_folder

log = logging.getLogger(__name__)

VERSION = 1
_LEAST_BYTES = 32 << 20  # a smaller checkpoint is quantised in no time
_SPARE_DISK_BYTES = 2 << 30
_ALIGNMENT_BYTES = 64
_SAMPLES, _SAMPLE_BYTES = 16, 4096  # of each file, since a copy may keep an old date
_ABANDONED_S = 3600
_LENGTH = struct.Struct("<Q")

Make = Callable[[], Sequence[Tensor]]

_current: ContextVar[Callable[[Make], Sequence[Tensor]] | None] = ContextVar("weight_cache", default=None)
mapped_bytes = Counter[bool]()  # of this process's models, by whether they are locked in memory


def kept(make: Make) -> Sequence[Tensor]:
    """What `make` returns, or returned in an earlier load. It must not be written to."""
    keep = _current.get()
    return keep(make) if keep else make()


@contextlib.contextmanager
def using(checkpoint: Path, form: str, code_folders: Sequence[Path]) -> Iterator[None]:
    """`form` names every setting that changes what is made, and `code_folders` hold the code that makes it."""
    folder, files = _folder(), _files_of(checkpoint)
    if folder is None or sum(file.stat().st_size for file in files) < _LEAST_BYTES:
        yield
        return
    source = str(checkpoint.resolve())
    path = folder / f"{xxhash.xxh3_128_hexdigest(os.fsencode(f'{source} {form}'))}.weights"
    identity = {
        "version": VERSION,
        "source": source,
        "form": form,
        "code": _digest(code_folders),
        "files": _fingerprint(files),
    }
    with contextlib.closing(_Reader.open(path, identity) or _Writer(path, identity)) as file:
        before = _current.set(file.keep)
        try:
            yield
            file.finish()
        finally:
            _current.reset(before)


class _Reader:
    def __init__(self, memory: mmap.mmap, entries: list[list[Any]]) -> None:
        self._memory, self._entries = memory, iter(entries)

    @classmethod
    def open(cls, path: Path, identity: dict[str, Any]) -> "_Reader | None":
        try:
            with path.open("rb") as file:
                index, data_bytes = _read_index(file)
                if index["identity"] != identity:
                    return None
                memory = mmap.mmap(file.fileno(), data_bytes, access=mmap.ACCESS_READ)
            with contextlib.suppress(AttributeError, OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
            if _checksum(xxhash.xxh3_128(memory), index["entries"]) == index["checksum"]:
                return cls(memory, index["entries"])
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        except (OSError, ValueError, KeyError, TypeError):
            pass
        log.warning("the cached weights in %s are damaged, and are made again", path)
        return None

    def keep(self, _: Make) -> list[Tensor]:
        with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors
            return [
                torch.frombuffer(self._memory, dtype=torch.uint8, count=size, offset=offset)
                .view(getattr(torch, dtype))
                .view(shape)
                for offset, size, dtype, shape in next(self._entries)
            ]

    def finish(self) -> None:
        """Where it is allowed, the pages are locked, so that the first call after a quiet spell waits for no disk."""
        address, size = np.frombuffer(self._memory, np.uint8).ctypes.data, len(self._memory)
        is_locked = ctypes.CDLL(None).mlock(ctypes.c_void_p(address), ctypes.c_size_t(size)) == 0
        mapped_bytes[is_locked] += size
        weakref.finalize(self._memory, mapped_bytes.subtract, {is_locked: size})

    def close(self) -> None:
        """The tensors hold the mapping."""


class _Writer:
    """A load goes on without its cache if that cannot be written."""

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self._path, self._identity, self._has_failed = path, identity, False
        self._file: IO[bytes] | None = None
        self._entries: list[list[Any]] = []
        self._hash = xxhash.xxh3_128()

    def keep(self, make: Make) -> Sequence[Tensor]:
        tensors = make()
        if not self._has_failed:
            with self._unless_failing():
                self._entries.append([self._write(tensor) for tensor in tensors])
        return tensors

    def finish(self) -> None:
        if self._file:
            index = {"identity": self._identity, "entries": self._entries}
            text = json.dumps(index | {"checksum": _checksum(self._hash, self._entries)}).encode()
            with self._unless_failing():
                self._file.write(text + _LENGTH.pack(len(text)))
                self._file.close()
                Path(self._file.name).replace(self._path)  # whoever has mapped the old one keeps it

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError):
                file.close()
            Path(file.name).unlink(missing_ok=True)

    def _write(self, tensor: Tensor) -> list[Any]:
        folder = self._path.parent
        if self._file is None:
            folder.mkdir(parents=True, exist_ok=True)
            _prune(folder)
            self._file = tempfile.NamedTemporaryFile(dir=folder, suffix=".partial", delete=False)  # noqa: SIM115
        if shutil.disk_usage(folder).free < tensor.nbytes + _SPARE_DISK_BYTES:
            raise OSError(0, "its disk is nearly full")
        offset = self._file.tell()
        for data in (tensor.flatten().view(torch.uint8).numpy().data, bytes(-tensor.nbytes % _ALIGNMENT_BYTES)):
            self._file.write(data)
            self._hash.update(data)
        return [offset, tensor.nbytes, str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]

    @contextlib.contextmanager
    def _unless_failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = f"set {CACHE_VARIABLE} to another folder, or to none"
            log.warning("cannot cache the weights in %s: %s; %s", self._path.parent, error.strerror, remedy)
            self._has_failed = True
            self.close()


def _folder() -> Path | None:
    return None if os.environ.get(CACHE_VARIABLE) == "none" else cache_folder() / "weights"


def _files_of(checkpoint: Path) -> list[Path]:
    files = checkpoint.glob("*") if checkpoint.is_dir() else (checkpoint, checkpoint.with_name("config.json"))
    return sorted(file for file in files if file.is_file() and os.access(file, os.R_OK))


def _fingerprint(files: list[Path]) -> str:
    digest = xxhash.xxh3_128()
    for path in files:
        status = path.stat()
        digest.update(os.fsencode(f"{path.name} {status.st_size} {status.st_mtime_ns}"))
        with path.open("rb") as file:
            for number in range(_SAMPLES):
                digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, status.st_size * number // _SAMPLES))
    return digest.hexdigest()


def _digest(code_folders: Sequence[Path]) -> str:
    sources = sorted(path for folder in code_folders for path in folder.rglob("*.py"))
    return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sources))


def _checksum(of_data: xxhash.xxh3_128, entries: list[list[Any]]) -> str:
    of_data.update(json.dumps(entries).encode())
    return of_data.hexdigest()


def _read_index(file: IO[bytes]) -> tuple[dict[str, Any], int]:
    """With the length of the data before it."""
    end = file.seek(-_LENGTH.size, os.SEEK_END)
    (length,) = _LENGTH.unpack(file.read())
    if length > min(end, 1 << 24):
        raise ValueError("no index")
    data_bytes = file.seek(end - length)
    return json.loads(file.read(length)), data_bytes


def _prune(folder: Path) -> None:
    """Of checkpoints that have been deleted, and of loads that were killed."""
    for path in folder.glob("*.partial"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_S:
                path.unlink()
    for path in folder.glob("*.weights"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as file:
            if not Path(_read_index(file)[0]["identity"]["source"]).exists():
                path.unlink()
