"""Reads published checkpoints strictly, one tensor at a time."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer
from torch import Tensor

from antiphon.core.errors import ModelError

_REMEDY = "download the model again, or check that its files belong together"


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
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"cannot read {folder / 'tokenizer.json'} ({error}); {_REMEDY}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class Checkpoint:
    """Every tensor must be taken or skipped by name, and have the shape that the config implies."""

    def __init__(self, path: Path) -> None:
        """path: a safetensors file, which may be stored as shards with an index beside them"""
        self._path = path
        index = path.with_name(f"{path.name}.index.json")
        shards = set(read_json(index)["weight_map"].values()) if index.exists() and not path.exists() else {path.name}
        self._files: dict[str, Path] = {}
        self.size = 0  # how many numbers it holds
        for file in (path.with_name(shard) for shard in shards):
            try:
                with safe_open(file, "pt") as tensors:
                    self._files |= dict.fromkeys(tensors.keys(), file)
                    self.size += sum(math.prod(tensors.get_slice(name).get_shape()) for name in tensors.keys())  # noqa: SIM118
            except OSError:
                raise ModelError(f"{file} is missing or unreadable; {_REMEDY}") from None
            except SafetensorError as error:
                raise ModelError(f"{file} is cut off or damaged ({error}); {_REMEDY}") from None
        self._unused = set(self._files)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def take(self, name: str, *shape: int) -> Tensor:
        """A view of the mapped file. Its pages leave memory with it, so copy what is kept."""
        if name not in self._files:
            raise ModelError(f"{self._path} lacks the tensor {name}; {_REMEDY}")
        tensor = self._read(name)
        if tensor.shape != shape:
            raise ModelError(f"{name} in {self._path} is {list(tensor.shape)}, not {list(shape)}; {_REMEDY}")
        if tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16):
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
        with safe_open(self._files[name], "pt") as tensors:
            return tensors.get_tensor(name)


class PickledCheckpoint(Checkpoint):
    """A file of `torch.save`. Only tensors and plain containers are read, so nothing in it can run."""

    def __init__(self, path: Path) -> None:
        try:
            content = torch.load(path, "cpu", weights_only=True)
            self._tensors = {name: tensor.detach() for name, tensor in content.get("state_dict", content).items()}
        except FileNotFoundError:
            raise ModelError(f"{path} is missing; {_REMEDY}") from None
        except Exception:  # torch raises a dozen kinds, and its message advises turning the protection off
            raise ModelError(f"{path} is damaged, or holds more than tensors; {_REMEDY}") from None
        self._path, self._files, self._unused = path, dict.fromkeys(self._tensors, path), set(self._tensors)

    def _read(self, name: str) -> Tensor:
        return self._tensors[name]
