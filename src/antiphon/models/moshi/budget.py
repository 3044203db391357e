"""What Moshi needs in memory, checked before anything is loaded."""

import math
from dataclasses import replace

from antiphon.core.errors import ModelError
from antiphon.core.model import KVWidth, Width
from antiphon.kernels import backend
from antiphon.models import memory
from antiphon.models.mimi import layout as mimi_layout
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.moshi.layout import tensor_shapes
from antiphon.nn.cache import cache_dtype, slot_bytes, storage_dtype

MAX_SLOTS = 16
_BYTES_PER_WEIGHT: dict[Width, float] = {"f32": 4, "bf16": 2, "int8": 1 + 2 / 64, "int4": 0.5 + 2 / 32}
_SCRATCH_SHARE = 0.1  # of the weights: copies while loading, and then the cached prompts
_SHORT_CONTEXTS = (1500, 750, 375)


def weight_bytes(config: MoshiConfig, width: Width) -> int:
    width = "f32" if backend.name == backend.PLAIN else width
    shapes = tensor_shapes(replace(config, stored_depth_steps=config.codebooks))
    each = {name: storage_dtype(width).itemsize if "emb" in name else _BYTES_PER_WEIGHT[width] for name in shapes}
    codec = sum(map(math.prod, mimi_layout.tensor_shapes(config.codec).values())) * max(1.5, _BYTES_PER_WEIGHT[width])
    return int(codec + sum(math.prod(shape) * each[name] for name, shape in shapes.items()))


def scratch_bytes(config: MoshiConfig, width: Width) -> int:
    return int(_SCRATCH_SHARE * weight_bytes(config, width))


def call_bytes(config: MoshiConfig, width: Width, kv: KVWidth | None) -> int:
    """With a full window."""
    codec = config.codec
    own = slot_bytes(config.layers, config.heads, config.context, config.dim // config.heads, cache_dtype(width, kv))
    return own + 2 * slot_bytes(codec.layers, codec.heads, codec.window, codec.dim // codec.heads, storage_dtype(width))


def slots_that_fit(name: str, config: MoshiConfig, width: Width, kv: KVWidth | None) -> int:
    """At least one, or a `ModelError` that names a setting which does fit."""
    free = memory.free_bytes()

    def needed(config: MoshiConfig, width: Width, kv: KVWidth | None) -> int:
        return weight_bytes(config, width) + scratch_bytes(config, width) + call_bytes(config, width, kv)

    if (spare := free - needed(config, width, kv)) >= 0:
        return min(MAX_SLOTS, 1 + spare // call_bytes(config, width, kv))
    widths: tuple[Width, ...] = ("bf16", "int8", "int4")
    settings: list[tuple[Width, int]] = [(w, config.context) for w in widths]
    settings += [("int4", context) for context in _SHORT_CONTEXTS if context < config.context]
    for smaller, context in settings:
        if (size := needed(replace(config, context=context), smaller, "int8")) <= free:
            advice = f"--weights {smaller} --kv int8 --context {context} fits, in {size / 1e9:.1f} GB"
            break
    else:
        advice = f"even its smallest setting needs {size / 1e9:.1f} GB; without it, the cascade holds a call in 2 GB"
    raise ModelError(
        f"{name} needs {needed(config, width, kv) / 1e9:.1f} GB for its {width} weights and one call, "
        f"but {free / 1e9:.1f} GB of memory is free; {advice}"
    )
