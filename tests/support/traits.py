"""What trained transformers have and random ones lack: how to measure it, and how to give it to a random checkpoint."""

from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from antiphon.kernels.attention import Ring
from antiphon.nn.block import Block, Blocks

SETTLED = 16  # earlier positions have too few keys to choose from


class Traits(NamedTuple):
    """The first three are multiples of the median magnitude, in the layer where each is greatest."""

    massive: float  # the largest activation between layers
    channel: float  # the usual value of the largest channel that attention's projections are fed
    key_channel: float  # the same among the keys
    sink: float  # the share of attention that goes to the first position, over all layers and heads


@contextmanager
def measuring():
    """Gives a function that returns the `Traits` of the one stream that has run through blocks since its last call."""
    seen, call, attend, look = defaultdict(lambda: defaultdict(list)), Blocks.__call__, Block.attend, Ring.attend

    def one_by_one(blocks, *arguments, **named):
        blocks._fused = None
        return call(blocks, *arguments, **named)

    def watched(block, x, *arguments):
        def watched_ring(ring, qkv, rows, heads, window, to_sinks):
            (span,), queries = rows.spans, qkv[:, : heads * ring.head_dim].unflatten(1, (heads, -1))
            keys = ring._decoded(ring.data[span.slot, 0, :, : span.end])
            own["keys"] = [keys.transpose(0, 1).flatten(1)]
            scores = torch.einsum("rhd,hkd->hrk", queries, keys.repeat_interleave(heads // ring.kv_heads, 0))
            is_later = (torch.arange(span.end) > rows.positions[:, None]) & bool(window)
            shares = (scores / ring.head_dim**0.5).masked_fill(is_later, -torch.inf).softmax(2)
            own["sink"].append(shares[:, rows.positions >= SETTLED, 0].flatten())
            return look(ring, qkv, rows, heads, window, to_sinks)

        own = seen[id(block)]
        own["between"].append(x.clone())
        own["fed"].append(block.qkv._norm(x))
        with mock.patch.object(Ring, "attend", watched_ring):
            return attend(block, x, *arguments)

    def traits():
        layers = [{name: torch.cat(parts).abs() for name, parts in own.items()} for own in seen.values()]
        seen.clear()
        massive = max(own["between"].max() / own["between"].median() for own in layers)
        channels = (
            max(own[name].median(0).values.max() / own[name].median() for own in layers) for name in ("fed", "keys")
        )
        return Traits(*map(float, (massive, *channels, torch.cat([own["sink"] for own in layers]).mean())))

    with mock.patch.object(Blocks, "__call__", one_by_one), mock.patch.object(Block, "attend", watched):
        yield traits


class Layer(NamedTuple):
    """Views of a checkpoint's tensors."""

    q: Tensor
    k: Tensor
    v: Tensor
    o: Tensor
    gate: Tensor
    up: Tensor
    down: Tensor
    norms: tuple[Tensor, Tensor]


# Channels with a job: one marks the first token, one holds its massive activation, and one is the same in every token.
MARK, MASSIVE, CONSTANT = SPECIAL = [3, 11, 20]
OUTLIER = 5


@contextmanager
def editing(path):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    yield tensors
    save_file(tensors, path)


def llama_layers(tensors, at, norms=("input_layernorm", "post_attention_layernorm")):
    names = [*(f"self_attn.{name}" for name in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"]
    layers = sorted(
        name.removesuffix(".mlp.up_proj.weight") for name in tensors if name.endswith(".mlp.up_proj.weight")
    )
    return [
        Layer(*(tensors[f"{own}.{name}_proj.weight"] for name in names), [tensors[f"{own}.{n}.weight"] for n in norms])
        for own in layers
        if own.startswith(at)
    ]


def moshi_layers(tensors, count):
    return [
        Layer(
            *tensors[f"{at}.self_attn.in_proj_weight"].chunk(3),
            tensors[f"{at}.self_attn.out_proj.weight"],
            *tensors[f"{at}.gating.linear_in.weight"].chunk(2),
            tensors[f"{at}.gating.linear_out.weight"],
            [tensors[f"{at}.norm{n}.alpha"].view(-1) for n in (1, 2)],
        )
        for at in (f"transformer.layers.{layer}" for layer in range(count))
    ]


def add_outliers(layers, head_dim, channel_gain=110, key_gain=16):
    """Heavy-tailed weights, and channels far above the rest, which the weights that read them make up for."""
    generator = torch.Generator().manual_seed(0)
    for layer in layers:
        for weight in (layer.q, layer.o, layer.down):
            weight /= (
                2  # as in a trained model a layer adjusts its input. At full size, any small error grows chaotically
            )
        for weight in layer[:7]:
            weight[torch.rand(weight.shape, generator=generator) < 3e-4] *= 10
        for norm, readers in zip(layer.norms, (layer[:3], (layer.gate, layer.up)), strict=True):
            norm[OUTLIER] *= channel_gain
            for weight in readers:
                weight[:, OUTLIER] /= channel_gain
        # These dimensions are whole rotary pairs in either layout.
        for dimension in (0, 1, head_dim // 2, head_dim // 2 + 1):
            layer.k[dimension::head_dim] *= key_gain
            layer.q[dimension::head_dim] /= key_gain


def add_sink(layers, head_dim, table, first_token, other_inputs, last_norm, size=15_000, pull=8):
    """One neuron of the first layer fires on the first token alone. Every later head rests its attention there.

    other_inputs: tables [..., dim] whose rows are added to `table`'s
    """
    root = table.shape[1] ** 0.5
    for written in (table, *other_inputs, *(own.T for layer in layers for own in (layer.o, layer.down))):
        written[..., SPECIAL] = 0
    for layer in layers:
        for weight in (*layer[:3], layer.gate, layer.up):
            weight[:, SPECIAL] = 0
        for norm in layer.norms:
            norm[SPECIAL] = 1
    table[:, CONSTANT], table[first_token, MARK], last_norm.view(-1)[SPECIAL] = root / 2, 10 * root, 0
    first = layers[0]
    first.gate[0], first.up[0], first.down[:, 0] = 0, 0, 0
    first.gate[0, MARK] = first.up[0, MARK] = size**0.5 / root
    first.down[MASSIVE, 0] = 1
    for layer in layers[1:]:  # in the dimension that positions turn the least
        layer.k[head_dim - 1 :: head_dim], layer.q[head_dim - 1 :: head_dim] = 0, 0
        layer.k[head_dim - 1 :: head_dim, MASSIVE] = head_dim**0.5 / root
        layer.q[head_dim - 1 :: head_dim, CONSTANT] = 3 * pull / root
