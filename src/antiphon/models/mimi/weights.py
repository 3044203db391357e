"""Builds Mimi from either of its published files."""

from pathlib import Path

import torch
from torch import Tensor

from antiphon.core.settings import Precision
from antiphon.kernels import target, weight_cache
from antiphon.kernels.cpu.weights import Format
from antiphon.kernels.linear import Linear, Norm, Pointwise, stacked
from antiphon.models.mimi.config import FRAME_POSITIONS, FRAME_SAMPLES, MimiConfig
from antiphon.models.mimi.layout import codebook_name, tensor_shapes
from antiphon.models.mimi.net import Half, MimiNet, Quantiser
from antiphon.models.mimi.projections import attention_weights, for_rope
from antiphon.models.mimi.transformers_layout import open_checkpoint
from antiphon.nn import rope
from antiphon.nn.block import Block, Blocks
from antiphon.nn.cache import storage_dtype
from antiphon.nn.chain import Chain, Residual
from antiphon.nn.conv import Conv

# The convolutions next to the waveform write their rounding straight into it, so they keep sixteen bits.
_FINE_WEIGHTS = 100_000


def load_net(path: Path, config: MimiConfig, precision: Precision, codebooks: int | None = None) -> MimiNet:
    return _Loader(path, config, precision).net(codebooks or config.codebooks)


class _Loader:
    def __init__(self, path: Path, config: MimiConfig, precision: Precision) -> None:
        self.file, self.config, self.precision = open_checkpoint(path, config.heads), config, precision
        self.fine: Format = "f32" if precision == "f32" else "int16"
        self.shapes = tensor_shapes(config)

    def net(self, codebooks: int) -> MimiNet:
        config, last = self.config, 3 * len(self.config.ratios) + 2
        down: list[Conv | Residual] = [self.conv("encoder.model.0", first=None)]
        up: list[Conv | Residual] = [self.conv("decoder.model.0", first=None)]
        for stage in range(len(config.ratios)):
            down += [
                self.residual(f"encoder.model.{3 * stage + 1}"),
                self.conv(f"encoder.model.{3 * stage + 3}", config.ratios[-1 - stage]),
            ]
            up += [
                self.transposed(f"decoder.model.{3 * stage + 2}", config.ratios[stage]),
                self.residual(f"decoder.model.{3 * stage + 3}"),
            ]
        downsample = Conv(self.take("downsample.conv.conv.conv.weight"), None, self.precision, FRAME_POSITIONS)
        depthwise = self.take("upsample.convtr.convtr.convtr.weight")[:, 0].T.diag_embed().permute(1, 2, 0)
        net = MimiNet(
            config,
            storage_dtype(self.precision),
            target.place(rope.frequencies(config.dim // config.heads, config.theta)),
            Half(Chain([*down, self.conv(f"encoder.model.{last}")]), self.blocks("encoder"), Chain([downsample])),
            self.quantiser(codebooks),
            Half(
                Chain([*up, self.to_audio(f"decoder.model.{last}")]),
                self.blocks("decoder"),
                Chain([Conv.transposed(depthwise, None, self.precision, FRAME_POSITIONS)]),
            ),
        )
        self.file.finish()
        return net

    def conv(self, at: str, stride: int = 1, first: Pointwise = "elu") -> Conv:
        weight = self.take(f"{at}.conv.conv.weight")
        return Conv(weight, self.take(f"{at}.conv.conv.bias"), self.precision_for(weight), stride, first=first)

    def to_audio(self, at: str) -> Conv:
        weight, bias = (self.take(f"{at}.conv.conv.{name}") for name in ("weight", "bias"))
        return Conv.to_mono(weight, bias, self.fine, FRAME_SAMPLES, "elu")

    def transposed(self, at: str, stride: int) -> Conv:
        weight = self.take(f"{at}.convtr.convtr.weight")
        return Conv.transposed(weight, self.take(f"{at}.convtr.convtr.bias"), self.precision_for(weight), stride, "elu")

    def residual(self, at: str) -> Residual:
        return Residual([self.conv(f"{at}.block.1")], self.conv(f"{at}.block.3"))

    def blocks(self, side: str) -> Blocks:
        return Blocks([self.block(f"{side}_transformer.transformer.layers.{n}") for n in range(self.config.layers)])

    def block(self, at: str) -> Block:
        config, precision = self.config, self.precision
        ((qkv, out),) = attention_weights(self.file, f"{at}.self_attn", config.dim)
        norms = [
            Norm("layer", 1e-5, self.take(f"{at}.norm{n}.weight"), self.take(f"{at}.norm{n}.bias")) for n in (1, 2)
        ]
        scales = [self.take(f"{at}.layer_scale_{n}.scale").float()[:, None] for n in (1, 2)]  # folded into the weights
        return Block(
            heads=config.heads,
            window=config.window,
            qkv=Linear(for_rope(qkv, config.heads), precision, norm=norms[0]),
            out=Linear(stacked([out], scales[0].mul), precision),
            up=Linear(self.take(f"{at}.linear1.weight"), precision, norm=norms[1], activation="gelu"),
            down=Linear(stacked([self.take(f"{at}.linear2.weight")], scales[1].mul), precision),
        )

    def quantiser(self, codebooks: int) -> Quantiser:
        """In sixteen bits or more: its choices are discrete, so a small error is a different code."""
        books = [self.codebook(number) for number in range(self.config.codebooks)][:codebooks]

        def make() -> tuple[Tensor, Tensor]:
            means = torch.stack([sums.float() / usage.float().clamp(min=1e-5)[:, None] for sums, usage in books])
            return means, means.square().sum(2) / -2

        entries, biases = weight_cache.kept(make)
        into, out_of = (
            [self.take(f"quantizer.{group}.{end}_proj.weight")[:, :, 0] for group in ("rvq_first", "rvq_rest")]
            for end in ("input", "output")
        )
        nearness = [Linear(book, self.fine, bias) for book, bias in zip(entries, biases, strict=True)]
        return Quantiser(
            Linear(torch.cat(into), "f32"),
            nearness,
            entries.to(target.current().device),
            Linear(torch.cat(out_of, dim=1), "f32"),
        )

    def codebook(self, number: int) -> tuple[Tensor, Tensor]:
        at = codebook_name(number)
        self.file.skip(f"{at}._initialized")  # a flag for training
        return self.take(f"{at}.embedding_sum"), self.take(f"{at}.cluster_usage")

    def precision_for(self, weight: Tensor) -> Format:
        return self.fine if weight.numel() <= _FINE_WEIGHTS else self.precision

    def take(self, name: str) -> Tensor:
        return self.file.take(name, *self.shapes[name])
