"""The AudioVAE. It is causal, so with each convolution's tail carried, any chunking gives the same signal."""

import math
from pathlib import Path

import torch
from torch import Tensor

from antiphon.core.settings import Precision
from antiphon.kernels.cpu.weights import Format
from antiphon.loading.checkpoint import Checkpoint, PickledCheckpoint
from antiphon.models.voxcpm.config import VaeConfig
from antiphon.models.voxcpm.layout import BOUNDARIES, DILATIONS, vae_shapes
from antiphon.nn.chain import Chain, Layer, Residual
from antiphon.nn.conv import Conv, Depthwise


def load_vae(folder: Path, config: VaeConfig, precision: Precision) -> tuple[Chain, Chain]:
    """The encoder, and the decoder but for its last tanh. The reference keeps both in float32."""
    fine: Format = "f32" if precision == "f32" else "int16"
    plain = folder / "audiovae.safetensors"
    file = Checkpoint(plain) if plain.exists() else PickledCheckpoint(folder / "audiovae.pth")
    shapes = vae_shapes(config)

    def take(name: str) -> Tensor:
        return file.take(name, *shapes[name]).to(torch.float32, copy=True)

    def weights(at: str) -> tuple[Tensor, Tensor]:
        direction = take(f"{at}.weight_v")
        return direction.mul_(take(f"{at}.weight_g") / direction.norm(dim=(1, 2), keepdim=True)), take(f"{at}.bias")

    def snake(at: str, scale: Tensor | float = 1, bias: Tensor | float = 0) -> Depthwise:
        alpha = take(f"{at}.alpha").flatten()
        return Depthwise((scale * torch.ones(len(alpha))).view(-1, 1, 1), bias + torch.zeros(len(alpha)), snake=alpha)

    def unit(at: str, dilation: int) -> Residual:
        depthwise = Depthwise(*weights(f"{at}.1"), dilation, take(f"{at}.2.alpha").flatten())
        return Residual([snake(f"{at}.0"), depthwise], Conv(*weights(f"{at}.3"), fine))

    def units(at: str, first: int) -> list[Residual]:
        return [unit(f"{at}.block.{n}.block", dilation) for n, dilation in enumerate(DILATIONS, first)]

    encoder: list[Layer] = [Conv(*weights("encoder.block.0"), fine)]
    for n, stride in enumerate(config.encoder_rates, 1):
        at = f"encoder.block.{n}"
        encoder += [*units(at, 0), snake(f"{at}.block.3"), Conv(*weights(f"{at}.block.4"), fine, stride)]
    encoder.append(Conv(*weights("encoder.fc_mu"), fine))
    weights("encoder.fc_logvar")  # only training samples

    decoder: list[Layer] = [
        Depthwise(*weights("decoder.model.0")),
        Conv(*weights("decoder.model.1"), fine),
    ]
    rate_row = sum(boundary < config.out_sample_rate for boundary in config.sr_bin_boundaries)
    for n, stride in enumerate(config.decoder_rates, 2):
        scale, bias = (take(f"decoder.sr_cond_model.{n}.{name}_embed.weight")[rate_row] for name in ("scale", "bias"))
        at = f"decoder.model.{n}"
        widen = Conv.transposed(*weights(f"{at}.block.1"), fine, stride)
        decoder += [snake(f"{at}.block.0", scale, bias), widen, *units(at, 2)]
    last = len(config.decoder_rates) + 2
    to_audio = Conv.to_mono(*weights(f"decoder.model.{last + 1}"), fine, math.prod(config.decoder_rates))
    decoder += [snake(f"decoder.model.{last}"), to_audio]
    file.skip(BOUNDARIES)  # the config has them too
    file.finish()
    return Chain(encoder), Chain(decoder)
