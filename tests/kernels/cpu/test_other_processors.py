"""The kernels that this processor lacks, emulated or encoded anew, against its own on the same tensors."""

import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import torch

from antiphon.core.settings import PRECISIONS
from antiphon.kernels import backend
from antiphon.kernels.filter import Filter
from antiphon.kernels.linear import LeakyRelu, Linear, Norm, Taps
from antiphon.kernels.rows import Rows, Span
from antiphon.nn import rope
from antiphon.nn.cache import KVCache

pytestmark = pytest.mark.slow
CSRC = Path(backend.__file__).parent / "cpu" / "csrc"


@pytest.fixture(autouse=True)
def without_amx():
    """Its attention rounds the queries."""
    backend.select(next(name for name in backend.AVAILABLE if name != "amx"))
    yield
    backend.select()


@pytest.fixture(scope="module", params=["neon", pytest.param("avxvnni", marks=pytest.mark.long)])
def emulate(request, tmp_path_factory):
    if request.param == "neon":
        if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
            pytest.skip("needs aarch64-linux-gnu-gcc and qemu-aarch64")
        compiler, emulator = (
            ["aarch64-linux-gnu-gcc", "-DIS_SUPPORTED=KERNELS.supported()"],
            ["qemu-aarch64", "-cpu", "max"],
        )
    else:
        if "avx512" not in backend.AVAILABLE or "avxvnni" in backend.AVAILABLE:
            pytest.skip("is for a processor that has VNNI only in AVX-512's encoding")
        compiler, emulator = ["gcc", "-DIS_SUPPORTED=1", '-DVNNI_ENCODING="%{evex%}"'], []
    folder = tmp_path_factory.mktemp(request.param)
    sources = [Path(__file__).with_name("runner.c"), *(CSRC / f"{name}.c" for name in (request.param, "pool", "signs"))]
    compiler += ["-O3", "-static", "-pthread", f"-I{CSRC}", f"-DKERNELS={request.param}_kernels"]
    subprocess.run([*compiler, *sources, "-lm", "-o", folder / "runner"], check=True)

    def run(calls, tensors, out):
        """calls: (kind, fields), where a field that is the address of one of `tensors` travels with it"""
        memory, offsets, words = bytearray(1024), {}, [len(calls)]
        for tensor in tensors:
            offsets[tensor.data_ptr()] = len(memory)
            memory += tensor.contiguous().view(torch.uint8).numpy().tobytes()
            memory += bytes(-len(memory) % 64)
        for kind, fields in calls:
            mask = sum(1 << number for number, field in enumerate(fields) if field in offsets)
            values = [int.from_bytes(struct.pack("<f", f), "little") if isinstance(f, float) else f for f in fields]
            words += [kind, mask, *(offsets.get(value, value) for value in values), *[0] * (22 - len(fields))]
        struct.pack_into(f"<{len(words)}q", memory, 0, *words)
        (folder / "calls").write_bytes(memory)
        subprocess.run([*emulator, folder / "runner", folder / "calls"], check=True)
        result = bytearray((folder / "calls").read_bytes())
        return torch.frombuffer(result, dtype=out.dtype, count=out.numel(), offset=offsets[out.data_ptr()]).view_as(out)

    return run


@pytest.mark.parametrize("activation", ["gelu", "swiglu"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_linear(emulate, precision, activation, monkeypatch):
    torch.manual_seed(0)
    norm, x = Norm("layer", 1e-5, torch.randn(131), torch.randn(131)), torch.randn(13, 131)
    parts = torch.randn(74, 131) / 10, precision, torch.randn(74), norm, activation
    own = Linear(*parts)
    tolerance = 0.1 if precision == "int8" and backend.sums_in_words() else 1e-4  # ours round coarsely
    monkeypatch.setattr(backend, "sums_in_words", lambda: False)  # the emulated ones never do
    layer = Linear(*parts)
    residual, gains, out = torch.randn(13, layer.outputs), torch.rand(13, 131), torch.zeros(13, layer.outputs)
    packed = [tensor for tensor in (layer._packed.data, layer._packed.scales) if tensor is not None]
    call = 0, (x.data_ptr(), 13, 131, 13, 0, out.data_ptr(), residual.data_ptr(), gains.data_ptr(), *layer._fields)
    emulated = emulate([call], [x, out, residual, gains, layer._bias, norm.weight, norm.bias, *packed], out)
    torch.testing.assert_close(emulated, own(x, residual, gains), atol=tolerance, rtol=tolerance)


def test_a_convolution_in_words(emulate):
    torch.manual_seed(0)
    layer = Linear(torch.randn(40, 3 * 32), "int16", torch.randn(40), LeakyRelu(0.1), taps=Taps(32, 2))
    x, out = torch.randn(104, 32), torch.zeros(100, 40)
    call = 0, (x.data_ptr(), 100, 32, 100, 0, out.data_ptr(), 0, 0, *layer._fields)
    emulated = emulate([call], [x, out, layer._bias, layer._packed.data, layer._packed.scales], out)
    torch.testing.assert_close(emulated, layer(x.as_strided((100, layer.inputs), (32, 1))), atol=2e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_attention(emulate, dtype):
    torch.manual_seed(0)
    ring, rows = KVCache(2, 1, 2, 100, 64, dtype).rings[0], Rows([Span(1, 1, 250, 9), Span(0, 19, 110)])
    ring.store(torch.randn(200, 4 * 64), Rows([Span(0, 100, 100), Span(1, 100, 100)]), heads=0)
    x, out, table = torch.randn(20, 8 * 64), torch.zeros(20, 4 * 64), rows.table
    rotation = rope.rotation(rope.frequencies(64, 10_000), rows.positions)
    common = x.data_ptr(), 8 * 64, 4, table.data_ptr(), 2, *ring._fields
    calls = [(1, (*common, rotation.data_ptr())), (2, (*common, 0, out.data_ptr(), 80))]
    emulated = emulate(calls, [x, out, table, rotation, ring.data], out)
    ring.store(x, rows, 4, rotation)
    torch.testing.assert_close(emulated, ring.attend(x, rows, 4, 80), atol=1e-3, rtol=0)


def test_an_encoders_attention(emulate):
    torch.manual_seed(0)
    ring, rows = KVCache(1, 1, 1, 400, 64, torch.bfloat16, merged=31).rings[0], Rows([Span(0, 131, 131)])
    x, out, table = torch.randn(131, 3 * 64), torch.zeros(131, 64), rows.table
    ring.store(x, rows, heads=1)
    call = 2, (x.data_ptr(), 3 * 64, 1, table.data_ptr(), 1, *ring._fields, 0, out.data_ptr(), 0)
    emulated = emulate([call], [x, out, table, ring.data], out)
    torch.testing.assert_close(emulated, ring.attend(x, rows, 1, None), atol=2e-3, rtol=0)


def test_filter(emulate):
    torch.manual_seed(0)
    layer, x = Filter(torch.randn(7, 32), torch.randn(32), 3, torch.rand(32) + 0.5), torch.randn(2, 40, 32)
    tensors = [x, torch.zeros(2, 22, 32), layer._taps, layer._bias, layer._alpha, layer._inverse]
    addresses = [tensor.data_ptr() for tensor in tensors]
    emulated = emulate([(3, (*addresses[:2], 2, 22, *addresses[2:], 32, 7, 3))], tensors, tensors[1])
    torch.testing.assert_close(emulated, layer(x), atol=1e-5, rtol=0)
