"""Writes random checkpoints of any size without holding one in memory."""

import json
import math
import os
import struct
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

Shapes = Mapping[str, tuple[int, ...]]

_POOL = 4_194_301  # numbers drawn; larger tensors repeat them, with a prime period so that no two rows agree


def write_random(path: Path, shapes: Shapes, dtype: torch.dtype, shape_values: Callable[[str, Tensor], Tensor]) -> None:
    """A safetensors file. `shape_values` turns a tensor's name and standard normal noise into its values."""
    header, offset = {}, 0
    for name, shape in shapes.items():
        size = math.prod(shape) * dtype.itemsize
        kind = "F32" if dtype == torch.float32 else "BF16"
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": (offset, offset + size)}
        offset += size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, shape in shapes.items():
            count, generator = math.prod(shape), torch.Generator().manual_seed(zlib.crc32(name.encode()))
            pool = torch.randn(min(count, _POOL), generator=generator).to(dtype)
            values = shape_values(name, pool.repeat(-(-count // _POOL))[:count].view(shape))
            file.write(values.flatten().view(torch.uint8).numpy().data)
        file.flush()
        os.fsync(file.fileno())  # or the write-back would run beside whatever is timed next
