"""A linear layer with everything around it fused: activation(norm(x) * gains @ weight.T + bias) + residual."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.core.settings import PRECISIONS
from antiphon.kernels import backend, target, weight_cache
from antiphon.kernels.backend import address_of
from antiphon.kernels.cpu.weights import PANEL, WORD_CHANNELS, Format, Packed, pack
from antiphon.kernels.cuda import gpu

Activation = Literal["gelu", "swiglu"] | None  # swiglu: the weight's first half gates its second
_CONSTANT_FIELDS = struct.Struct("64x13qf4xq")  # after those that each call brings
_FORMATS = *PRECISIONS, "int16"


@dataclass
class Norm:
    kind: Literal["rms", "layer"]
    eps: float
    weight: Tensor
    bias: Tensor | None = None

    def __post_init__(self) -> None:
        if self.bias is not None and self.bias.shape != self.weight.shape:
            raise ValueError(f"a norm of shape {tuple(self.weight.shape)} has a bias of {tuple(self.bias.shape)}")
        self.weight = _own_float32(self.weight)
        self.bias = None if self.bias is None else _own_float32(self.bias)

    def __call__(self, x: Tensor) -> Tensor:
        if self.kind == "rms":
            return F.rms_norm(x, self.weight.shape, self.weight, self.eps)
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class LeakyRelu(NamedTuple):
    slope: float


Pointwise = Literal["elu"] | LeakyRelu | None


class Taps(NamedTuple):
    """A convolution's row is steps of `channels` values. Its weights are for every `dilation`th of them."""

    channels: int
    dilation: int = 1


@dataclass(frozen=True)
class Deferred:
    """Weights that take work to arrange. That reads them, so it is left undone where they come from the cache."""

    shape: tuple[int, ...]
    make: Callable[[], Tensor]


def made(weight: Tensor | Deferred) -> Tensor:
    return weight.make() if isinstance(weight, Deferred) else weight


def stacked(parts: Sequence[Tensor], reorder: Callable[[Tensor], Tensor] | None = None) -> Deferred:
    """Matrices one above the other."""

    def join() -> Tensor:
        weight = parts[0] if len(parts) == 1 else torch.cat(list(parts))
        return reorder(weight) if reorder else weight

    return Deferred((sum(map(len, parts)), parts[0].shape[1]), join)


class Linear:
    """Takes and gives float32 rows, each independent of its neighbours. An activation may stand in the norm's place.

    int16 is as good as float32 to the ear, and twice as fast. Where no kernel takes it, the layer is in float32.
    """

    def __init__(
        self,
        weight: Tensor | Deferred,  # [outputs, inputs]
        precision: Format,
        bias: Tensor | None = None,
        norm: Norm | Pointwise = None,
        activation: Activation = None,
        taps: Taps | None = None,
    ) -> None:
        self._taps = channels, dilation = taps or Taps(weight.shape[1])
        self.inputs = (weight.shape[1] - channels) * dilation + channels
        self.outputs = weight.shape[0] // (2 if activation == "swiglu" else 1)
        self.weight_count = weight.shape[0] * weight.shape[1]
        self._norm, self._activation = norm, activation
        if isinstance(norm, Norm) and norm.weight.shape != (self.inputs,):
            raise ValueError(f"a norm of shape {tuple(norm.weight.shape)} cannot feed {self.inputs} inputs")
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ValueError(f"a bias of shape {tuple(bias.shape)} does not fit {weight.shape[0]} outputs")
        self.address = 0  # of its `Linear` in csrc/kernels.h, where the C kernels run it
        on_host = target.current().is_host and not target.current().matmul_kernel
        if precision == "int16" and (channels % WORD_CHANNELS or isinstance(norm, Norm)):
            precision = "f32"
        if on_host and backend.is_native() and (dilation == 1 or precision == "int16"):
            self._pack(weight, precision, bias)
        else:
            # torch has no fast low-bit product for every CPU, so there the plain path keeps to float32.
            self._product = gpu.Product(made(weight), "f32" if on_host or precision == "int16" else precision)
            self._bias = None if bias is None else _own_float32(bias)

    def __call__(self, x: Tensor, residual: Tensor | None = None, gains: Tensor | None = None) -> Tensor:
        """x: [rows, inputs], or [segments, rows in each, inputs], whose rows may overlap

        residual: [rows, outputs]; gains: [rows, inputs]
        """
        if not self.address:
            return self._plain(x.flatten(0, -2), residual, gains)
        shape, strides = x.shape, x.stride()
        if shape[-1] != self.inputs or x.dtype != torch.float32 or len(shape) > 3:
            raise ValueError(f"expected float32 rows of {self.inputs}, not {x.dtype} {tuple(shape)}")
        if strides[-1] != 1:
            strides = (x := x.contiguous()).stride()
        rows = shape[0] if len(shape) == 2 else shape[0] * shape[1]
        out = x.new_empty((rows, self.outputs))
        if residual is not None:
            if residual.shape != out.shape or residual.dtype != torch.float32:
                raise ValueError(f"expected a float32 residual of {tuple(out.shape)}, not {tuple(residual.shape)}")
            residual = residual.contiguous()
        if gains is not None:
            self.check_gains(gains := gains.contiguous(), rows)
        backend.native.linear(
            self.address, x.data_ptr(), rows, strides[-2], shape[-2], strides[0], out.data_ptr(), address_of(residual),
            address_of(gains),
        )  # fmt: skip
        return out

    def check_gains(self, gains: Tensor, *rows: int) -> None:
        if (gains.shape, gains.dtype) != ((*rows, self.inputs), torch.float32) or not isinstance(self._norm, Norm):
            raise ValueError(f"expected float32 gains of {(*rows, self.inputs)} after a norm, not {tuple(gains.shape)}")

    def _plain(self, x: Tensor, residual: Tensor | None, gains: Tensor | None) -> Tensor:
        if self._taps.dilation > 1:
            x = x.unflatten(1, (-1, self._taps.channels))[:, :: self._taps.dilation].flatten(1)
        if isinstance(self._norm, LeakyRelu):
            x = F.leaky_relu(x, self._norm.slope)
        elif self._norm:
            x = F.elu(x) if self._norm == "elu" else self._norm(x)
        if gains is not None:
            x = x * gains
        out = self._product(x) if self._bias is None else self._product(x).add_(self._bias)
        if self._activation == "gelu":
            out = F.gelu(out)
        elif self._activation == "swiglu":
            out = F.silu(out[:, : self.outputs]) * out[:, self.outputs :]
        return out if residual is None else out + residual

    def _pack(self, weight: Tensor | Deferred, precision: Format, bias: Tensor | None) -> None:
        is_interleaved = backend.sums_in_words()

        def make() -> list[Tensor]:
            matrix = _pair_gates(made(weight)) if self._activation == "swiglu" else made(weight)
            own = pack(matrix, precision, self._taps.channels, is_interleaved)
            return [own.data] if own.scales is None else [own.data, own.scales]

        if self._activation == "swiglu" and bias is not None:
            bias = _pair_gates(bias[:, None])[:, 0]
        self._packed = packed = Packed(precision, weight.shape[1], *weight_cache.kept(make))
        self._bias = None if bias is None else F.pad(_own_float32(bias), (0, -len(bias) % PANEL))
        self._fields = (
            *(self.inputs, packed.padded_inputs, self.outputs, len(packed.data), _FORMATS.index(precision)),
            self._taps.channels,
            *(address_of(packed.data), address_of(packed.scales), address_of(self._bias)),
            (None, "gelu", "swiglu").index(self._activation),
            *_norm_fields(self._norm),
        )
        self._struct = np.frombuffer(_CONSTANT_FIELDS.pack(*self._fields, backend.address), np.int64).copy()
        self.address = self._struct.ctypes.data


def _norm_fields(norm: Norm | Pointwise) -> tuple[float, ...]:
    if isinstance(norm, LeakyRelu):
        return 4, 0, 0, float(norm.slope)
    if not isinstance(norm, Norm):
        return 3 if norm else 0, 0, 0, 0.0
    return 1 if norm.kind == "rms" else 2, address_of(norm.weight), address_of(norm.bias), float(norm.eps)


def _pair_gates(weight: Tensor) -> Tensor:
    """Reorders [gates; values] so that each panel holds 16 gates and their 16 values."""
    halves = weight.unflatten(0, (2, -1))
    if missing := -halves.shape[1] % (PANEL // 2):
        halves = F.pad(halves, (0, 0, 0, missing))
    return halves.unflatten(1, (-1, PANEL // 2)).transpose(0, 1).flatten(0, 2)


def _own_float32(tensor: Tensor) -> Tensor:
    return target.place(tensor, torch.float32)
