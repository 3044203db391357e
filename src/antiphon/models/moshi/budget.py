"""What Moshi needs in memory."""

import math
from dataclasses import replace

from antiphon.core.settings import KVPrecision, Precision
from antiphon.loading import memory
from antiphon.models.mimi import layout as mimi_layout
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.moshi.layout import tensor_shapes
from antiphon.nn.cache import cache_dtype, slot_bytes, storage_dtype

_SHORT_CONTEXTS = (1500, 750, 375)
_UNHEARD = ", but nobody has heard how so short a context sounds"


def needs(config: MoshiConfig, precision: Precision, kv: KVPrecision | None) -> memory.Needs:
    shapes, codec, dtype = (
        tensor_shapes(replace(config, stored_depth_steps=config.codebooks)),
        config.codec,
        storage_dtype(precision),
    )
    tables = sum(math.prod(shape) for name, shape in shapes.items() if "emb" in name)
    weights = tables * dtype.itemsize + memory.packed_bytes(sum(map(math.prod, shapes.values())) - tables, precision)
    codec_weights = sum(map(math.prod, mimi_layout.tensor_shapes(codec).values()))
    weights += max(
        codec_weights * 3 // 2, memory.packed_bytes(codec_weights, precision)
    )  # its codebooks stay in float32
    own = slot_bytes(
        config.layers, config.heads, config.context, config.dim // config.heads, cache_dtype(precision, kv)
    )
    return memory.Needs(
        weights, own + 2 * slot_bytes(codec.layers, codec.heads, codec.window, codec.dim // codec.heads, dtype)
    )


def slots_that_fit(name: str, config: MoshiConfig, precision: Precision, kv: KVPrecision | None) -> int:
    precisions: tuple[Precision, ...] = ("bf16", "int8", "int4")
    settings: list[tuple[Precision, int]] = [(w, config.context) for w in precisions]
    settings += [("int4", context) for context in _SHORT_CONTEXTS if context < config.context]
    smaller = {
        f"--weights {w} --kv int8 --context {context}{_UNHEARD * (context < config.context)}": needs(
            replace(config, context=context), w, "int8"
        )
        for w, context in settings
    }
    return memory.slots_that_fit(
        name, precision, needs(config, precision, kv), smaller, "without it, the cascade holds a call in 2 GB"
    )
