"""Reads published checkpoints strictly, one tensor at a time."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer
from torch import Tensor

from antiphon.core.errors import ModelError

_REMEDY = "download the model again, or check that its files belong together"
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; {_REMEDY}") from None
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is not a JSON object ({error}); {_REMEDY}") from None


def read_tokenizer(folder: Path) -> Tokenizer:
    if not (folder / "tokenizer.json").exists():
        raise ModelError(f"{folder} has no tokenizer.json; copy it there from the model that this one was made from")
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"cannot read {folder / 'tokenizer.json'} ({error}); {_REMEDY}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class _Stored(NamedTuple):
    file: Path
    dtype: str
    shape: list[int]
    start: int  # bytes into the file
    end: int


def _contents(path: Path) -> dict[str, _Stored]:
    with safe_open(path, "pt") as checked, path.open("rb") as file:  # the library checks the header against the file
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entries, data = {name: header[name] for name in checked.keys()}, file.tell()  # noqa: SIM118
    return {
        name: _Stored(path, entry["dtype"], entry["shape"], *(data + offset for offset in entry["data_offsets"]))
        for name, entry in entries.items()
    }


def _shards(path: Path) -> list[Path]:
    index = path.with_name(f"{path.name}.index.json")
    names = set(read_json(index)["weight_map"].values()) if index.exists() and not path.exists() else {path.name}
    return [path.with_name(name) for name in sorted(names)]


class Checkpoint:
    """Every tensor must be taken or skipped by name, and have the shape that the config implies."""

    def __init__(self, path: Path) -> None:
        """path: a safetensors file, which may be stored as shards with an index beside them"""
        self._path = path
        self._files: dict[str, _Stored] = {}
        for file in _shards(path):
            try:
                self._files |= _contents(file)
            except OSError:
                raise ModelError(f"{file} is missing or unreadable; {_REMEDY}") from None
            except SafetensorError as error:
                raise ModelError(f"{file} is cut off or damaged ({error}); {_REMEDY}") from None
        self._names, self._unused = set(self._files), set(self._files)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def take(self, name: str, *shape: int) -> Tensor:
        """A view of the mapped file. Its pages leave memory with it, so copy what is kept."""
        if name not in self:
            raise ModelError(f"{self._path} lacks the tensor {name}; {_REMEDY}")
        tensor = self._read(name)
        if tensor.shape != shape:
            raise ModelError(f"{name} in {self._path} is {list(tensor.shape)}, not {list(shape)}; {_REMEDY}")
        if tensor.dtype not in _FLOATS.values():
            raise ModelError(f"{name} in {self._path} is {tensor.dtype}; use the model's unquantised release")
        self._unused.discard(name)
        return tensor

    def skip(self, *endings: str) -> None:
        self._unused = {name for name in self._unused if not name.endswith(endings)}

    def finish(self) -> None:
        if self._unused:
            names = ", ".join(sorted(self._unused)[:3])
            raise ModelError(f"{self._path} has {len(self._unused)} unknown tensors, such as {names}; {_REMEDY}")

    def _read(self, name: str) -> Tensor:
        """Each has a mapping of its own. The library would parse the whole header again to make one."""
        file, dtype, shape, start, end = self._files[name]
        if dtype not in _FLOATS or start == end or start % _FLOATS[dtype].itemsize:
            with safe_open(file, "pt") as tensors:
                return tensors.get_tensor(name)
        return torch.from_file(str(file), False, end, dtype=torch.uint8)[start:].view(_FLOATS[dtype]).view(shape)


class PickledCheckpoint(Checkpoint):
    """A file of `torch.save`. Only tensors and plain containers are read, so nothing in it can run."""

    def __init__(self, path: Path) -> None:
        self._tensors: dict[str, Tensor] = {}
        for file in _shards(path):
            try:
                content = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
                self._tensors |= {name: tensor.detach() for name, tensor in content.get("state_dict", content).items()}
            except FileNotFoundError:
                raise ModelError(f"{file} is missing; {_REMEDY}") from None
            except Exception:  # torch raises a dozen kinds, and its message advises turning the protection off
                raise ModelError(f"{file} is damaged, or holds more than tensors; {_REMEDY}") from None
        self._path, self._names, self._unused = path, set(self._tensors), set(self._tensors)

    def _read(self, name: str) -> Tensor:
        return self._tensors[name]


def transformers_checkpoint(folder: Path) -> Checkpoint:
    """In either of the formats that `transformers` has saved."""
    if any(folder.glob("pytorch_model.bin*")) and not any(folder.glob("model.safetensors*")):
        return PickledCheckpoint(folder / "pytorch_model.bin")
    return Checkpoint(folder / "model.safetensors")
