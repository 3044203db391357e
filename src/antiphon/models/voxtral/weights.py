"""Builds Voxtral from either published layout, quantising one tensor at a time."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.core.settings import KVPrecision, Precision
from antiphon.kernels.linear import Linear
from antiphon.kernels.target import place
from antiphon.loading import memory
from antiphon.loading.checkpoint import Checkpoint
from antiphon.models.voxtral.config import DELAYS, WEIGHTS_NAMES, VoxtralConfig
from antiphon.models.voxtral.layout import stored_name, tensor_shapes
from antiphon.models.voxtral.net import VoxtralNet
from antiphon.nn import rope
from antiphon.nn.cache import cache_dtype
from antiphon.nn.conv import Conv
from antiphon.nn.embedding import Embedding, table_dtype
from antiphon.nn.mel import Mel
from antiphon.nn.stack import Take


def load_net(folder: Path, config: VoxtralConfig, precision: Precision, encoder_precision: Precision) -> VoxtralNet:
    file, shapes = Checkpoint(folder / WEIGHTS_NAMES[config.layout]), tensor_shapes(config)
    encoder, decoder, pairs = config.encoder, config.decoder, config.layout == "mistral"

    def take(name: str) -> Tensor:
        return file.take(stored_name(name, config.layout), *shapes[name])

    # What all the audio passes through is a hundredth of the weights, so it never goes below eight bits.
    narrow: Precision = "int8" if encoder_precision == "int4" else encoder_precision
    first, second = (
        Conv(take(f"encoder.conv{n}.weight"), take(f"encoder.conv{n}.bias"), narrow, n, "gelu") for n in (1, 2)
    )
    # The largest tensor goes first, while its mapped pages still fit under the final size.
    net = VoxtralNet(
        config=config,
        embedding=Embedding(take("decoder.embed_tokens.weight"), precision),
        head=Linear(take("decoder.embed_tokens.weight"), precision, norm=decoder.stack.norm(take, "decoder.norm")),
        decoder_frequencies=place(rope.frequencies(decoder.stack.head_dim, decoder.theta)),
        decoder_blocks=decoder.stack.blocks(take, "decoder", precision, decoder.window, adjacent_pairs=pairs),
        delay_scales=place(_delay_scales(take, config)),
        mel=Mel(config.mels),
        stem=(first, second),
        encoder_frequencies=place(rope.frequencies(encoder.stack.head_dim, encoder.theta)),
        encoder_blocks=encoder.stack.blocks(take, "encoder", encoder_precision, encoder.window, adjacent_pairs=pairs),
        encoder_norm=encoder.stack.norm(take, "encoder.norm"),
        adapter=(Linear(take("adapter.1.weight"), narrow, activation="gelu"), Linear(take("adapter.2.weight"), narrow)),
    )
    file.finish()
    return net


def _delay_scales(take: Take, config: VoxtralConfig) -> Tensor:
    stack = config.decoder.stack
    angles = torch.arange(max(DELAYS) + 1)[:, None] * rope.frequencies(stack.dim, 10_000)
    waves, scales = torch.cat([angles.cos(), angles.sin()], dim=1).float(), []
    for layer in range(stack.layers):
        down, up = (take(f"decoder.layers.{layer}.ada_rms_norm.linear{n}.weight").float() for n in (1, 2))
        scales.append(1 + F.linear(F.gelu(F.linear(waves, down)), up))
    return torch.stack(scales)


def needs(
    config: VoxtralConfig, precision: Precision, encoder_precision: Precision, kv: KVPrecision | None
) -> memory.Needs:
    sizes = {name: math.prod(shape) for name, shape in tensor_shapes(config).items()}
    weights = sum(
        memory.packed_bytes(n, precision if name.startswith("decoder") else encoder_precision)
        for name, n in sizes.items()
    )
    table = sizes["decoder.embed_tokens.weight"] * table_dtype(precision).itemsize
    halves = zip((config.encoder, config.decoder), config.capacities, (encoder_precision, precision), strict=True)
    stream = sum(half.stack.slot_bytes(capacity, cache_dtype(own, kv)) for half, capacity, own in halves)
    return memory.Needs(weights + table, stream)
