"""Estimates whether a model would keep up with one live stream, from its sizes and a few seconds of measuring."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import torch

from antiphon.core.settings import KVPrecision, Precision
from antiphon.kernels import target
from antiphon.kernels.linear import Linear
from antiphon.loading import memory
from antiphon.loading.synthetic import Shapes
from antiphon.models.mimi import layout as mimi_layout
from antiphon.models.mimi.config import FRAME_S, MimiConfig
from antiphon.models.moshi import budget
from antiphon.models.moshi import layout as moshi_layout
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.voxcpm import layout as voxcpm_layout
from antiphon.models.voxcpm import weights as voxcpm
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.models.voxtral import layout as voxtral_layout
from antiphon.models.voxtral import weights as voxtral
from antiphon.models.voxtral.config import ENCODER_FRAMES, POSITION_S, VoxtralConfig
from antiphon.models.whisper import weights as whisper
from antiphon.models.whisper.decoding import window_positions
from antiphon.models.whisper.spec import WindowSettings
from antiphon.streaming.profiling import fastest_s

_REACHED = 0.5  # of the measured rates: what whole models reach, less what admission keeps in hand
_ROWS, _SIDE = 512, 2048


class Rates(NamedTuple):
    bytes_s: float
    operations_s: float  # in the device's default precision
    float_operations_s: float


class Cost(NamedTuple):
    """Of each second of one live stream."""

    needs: memory.Needs
    read_bytes: float
    operations: float
    float_operations: float = 0

    def load(self, rates: Rates) -> float:
        work = self.read_bytes, self.operations, self.float_operations
        return sum(amount / rate for amount, rate in zip(work, rates, strict=True)) / _REACHED


class Setting(NamedTuple):
    weights: Precision
    kv: KVPrecision | None = None


def measure() -> Rates:
    """Of our own products on the current target."""
    is_host = target.current().is_host

    def seconds(outputs: int, rows: int, precision: Precision) -> float:
        layer = Linear(torch.ones(1, _SIDE).expand(outputs, -1), precision)
        x = target.place(torch.ones(rows, _SIDE))
        return fastest_s(lambda: layer(x)[0, 0].item())

    outputs, rows = ((1 << 15), _ROWS) if is_host else ((1 << 16), 16 * _ROWS)  # the first is larger than any cache
    precisions: tuple[Precision, ...] = ("int8" if is_host else "bf16", "f32")
    products = (2 * rows * _SIDE**2 / seconds(_SIDE, rows, precision) for precision in precisions)
    return Rates(4 * outputs * _SIDE / seconds(outputs, 1, "f32"), *products)


def settings() -> Iterator[Setting]:
    """The default, and then smaller and smaller ones."""
    if not target.current().is_host:
        yield Setting("bf16")
    yield from (Setting("int8"), Setting("int8", "int8"), Setting("int4", "int8"))


def _count(shapes: Shapes, *starts: str) -> int:
    """Of the weights that a step multiplies by."""
    return sum(
        math.prod(shape) for name, shape in shapes.items() if name.startswith(starts or "") and "emb" not in name
    )


def _whisper(dim: int, layers: int, decoder_layers: int, setting: Setting) -> Cost:
    """An update reads the window and 64 known tokens, and writes six. A sole stream needs one in 1.6 s."""
    config = {"d_model": dim, "encoder_layers": layers, "decoder_layers": decoder_layers, "num_mel_bins": 128}
    config |= {"encoder_ffn_dim": 4 * dim, "decoder_ffn_dim": 4 * dim, "vocab_size": 51_866}
    needs = whisper.needs(config | {"max_source_positions": 1500, "max_target_positions": 448}, setting.weights)
    positions = window_positions(8.5, 1500) if WindowSettings().window_for(layers) == "short" else 1500
    decoder = (14 * decoder_layers * dim + config["vocab_size"]) * dim
    products = 2 * positions * (12 * layers + 2 * decoder_layers) * dim**2 + 2 * 70 * decoder
    attention = 4 * positions * (positions * layers + 70 * decoder_layers) * dim
    return Cost(needs, 7 * memory.packed_bytes(decoder, setting.weights) / 1.6, products / 1.6, attention / 1.6)


def _voxtral(setting: Setting) -> Cost:
    config = VoxtralConfig().with_context(None)
    shapes, needs = voxtral_layout.tensor_shapes(config), voxtral.needs(config, setting.weights, *setting)
    encoder, rest = _count(shapes, "encoder"), _count(shapes, "adapter", "decoder")
    rest += config.vocabulary * config.decoder.stack.dim
    read = memory.packed_bytes(encoder + rest, setting.weights) + needs.stream_bytes
    return Cost(needs, read / POSITION_S, 2 * (ENCODER_FRAMES * encoder + rest) / POSITION_S)


def _moshi(setting: Setting) -> Cost:
    weights, needs = _count(moshi_layout.tensor_shapes(MoshiConfig())), budget.needs(MoshiConfig(), *setting)
    read = memory.packed_bytes(weights, setting.weights) + needs.stream_bytes
    return Cost(needs, read / FRAME_S, 2 * weights / FRAME_S)


def _voxcpm(setting: Setting) -> Cost:
    """A patch takes nine passes of the solver over 22 positions, and the VAE about 7 GFLOP."""
    config = VoxConfig()
    shapes, patch_s = voxcpm_layout.tensor_shapes(config), config.patch_samples / config.vae.out_sample_rate
    solver, once = _count(shapes, "feat_decoder"), _count(shapes, "base_lm", "residual_lm", "feat_encoder")
    read = memory.packed_bytes(9 * solver + once, setting.weights)
    return Cost(voxcpm.needs(config, *setting), read / patch_s, 2 * (9 * 22 * solver + once) / patch_s, 7e9 / patch_s)


def _small(weights: float, passes_s: float, rows: float, setting: Setting, table_bytes: float = 0) -> Cost:
    size = memory.packed_bytes(int(weights), setting.weights)
    return Cost(memory.Needs(2 * size, 50 << 20), (size + table_bytes) * passes_s, 2 * weights * rows * passes_s)


def _onnx(size: float, operations: float, setting: Setting) -> Cost:
    return Cost(memory.Needs(int(size), 0), 0, 0, operations)


COSTS: Mapping[str, Callable[[Setting], Cost]] = {
    "whisper-tiny": partial(_whisper, 384, 4, 4),
    "whisper-base": partial(_whisper, 512, 6, 6),
    "whisper-small": partial(_whisper, 768, 12, 12),
    "whisper-medium": partial(_whisper, 1024, 24, 24),
    "whisper-large-v3-turbo": partial(_whisper, 1280, 32, 4),
    "whisper-large-v3": partial(_whisper, 1280, 32, 32),
    "voxtral": _voxtral,
    "smollm2": partial(_small, 135e6, 5, 1),
    # Their graphs hide their operations, so these are their times as so much float32 work.
    "piper": partial(_onnx, 0.3e9, 3.5e9),
    "kokoro": partial(_onnx, 1e9, 50e9),
    "voxcpm2": _voxcpm,
    "moshiko": _moshi,
    "moshika": _moshi,
    "personaplex": _moshi,
    "mimi": partial(
        _small, _count(mimi_layout.tensor_shapes(MimiConfig()), "encoder", "down"), 1 / FRAME_S, 6, table_bytes=67e6
    ),
}
ON_CPU = ("piper", "kokoro")  # whatever the device
