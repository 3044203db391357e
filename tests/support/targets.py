"""The GPU path without a GPU."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from antiphon import registry
from antiphon.core.settings import ModelSettings
from antiphon.kernels.cuda import gpu, self_check
from antiphon.kernels.rows import Layout, Rows
from antiphon.kernels.target import Target
from antiphon.loading import memory

META = Target(torch.device("meta"), attention_kernels=True, matmul_kernel=True, static=True)


def load_for(target, located, options, card_gb=4):
    card = (card_gb << 30, card_gb << 30, 0) if target.device.type == "meta" else None
    with (
        mock.patch.object(self_check, "find", lambda _: target),
        mock.patch.object(memory, "gpu_bytes", (lambda: card) if card else memory.gpu_bytes),
    ):
        return registry.load(located, options)


@contextmanager
def gpu_arithmetic():
    """A target on the CPU whose products round as a GPU's do. Torch stands in for the interpreter, which is slow."""

    def low_bit_matmul(name, grid, x, levels, scales, out, rows, INT4, **_):
        for own_levels, own_scales, own_out in zip(
            levels.split(256), scales.split(256), out.split(256, 1), strict=True
        ):
            whole = own_levels.unflatten(1, (-1, 32 if INT4 else 64))
            whole = torch.stack([whole & 15, whole >> 4], dim=2).flatten(1, 2) if INT4 else whole
            weight = whole.float().sub_(8 if INT4 else 128).mul_(own_scales[:, :, None]).flatten(1)
            own_out.copy_(x.float() @ weight.T)

    def linear(x, weight):
        """Sums in float32, as tensor cores do. Most processors take ten times as long in bfloat16."""
        return torch.cat([x.float() @ own.float().T for own in weight.split(256)], dim=1).to(x.dtype)

    functional = SimpleNamespace(linear=linear, pad=torch.nn.functional.pad)
    with mock.patch.multiple(gpu, launch=low_bit_matmul, F=functional):
        yield Target(torch.device("cpu"), matmul_kernel=True)


class ZerosBack(TorchDispatchMode):
    """Loading and plain calls may copy results to the host, and meta tensors have none."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._to_copy.default and args[0].is_meta and kwargs.get("device") == torch.device("cpu"):
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        if op is torch.ops.aten.copy_.default and args[1].is_meta and not args[0].is_meta:
            return args[0].zero_()
        return op(*args, **(kwargs or {}))


class Captured(TorchDispatchMode):
    """What capturing forbids beyond reading values, which meta tensors refuse anyway: any tensor on the host."""

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        for tensor in tree_leaves((args, kwargs, result)):
            assert not isinstance(tensor, torch.Tensor) or tensor.is_meta or not tensor.ndim, f"{op} uses the host"
        self.count += 1
        return result


class NoLists(TorchFunctionMode):
    """A list becomes a tensor by a copy from the host, which on the meta device never reaches the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("tensor", "new_tensor", "as_tensor"), "a tensor is made from the host's values"
        if function.__name__ in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            assert not any(isinstance(part, list | range) for part in index), "an index is the host's"
        return function(*args, **(kwargs or {}))


def run_captured(step, streams):
    """Runs a step on meta tensors as it is captured, after one plain call. Returns how many operations it took."""

    def call(inputs):
        pairs = zip(inputs, step.padding, strict=True)
        step.function(*(Layout(x, streams * one.total, one.total) if isinstance(one, Rows) else x for x, one in pairs))

    inputs = [torch.cat([getattr(one, "table", one)] * streams).to("meta") for one in step.padding]
    call(inputs)
    with NoLists(), Captured() as mode:
        call(inputs)
    return mode.count


def launches_of(folder, streams=(1, 24), card_gb=4, **options):
    """Every kernel launch of a model's captured steps, as (name, arguments, settings)."""
    launches = []

    def launch(name, grid, *arguments, **settings):
        assert all(isinstance(size, int) and size > 0 for size in grid)
        launches.append((name, arguments, settings))

    with mock.patch.object(gpu, "launch", launch):
        with ZerosBack():
            model = load_for(META, registry.locate(str(folder)), ModelSettings(**options), card_gb)
        for step in model.graphs.steps:
            for count in streams:
                assert run_captured(step, min(count, model.info.slots)) > 10
    return launches
