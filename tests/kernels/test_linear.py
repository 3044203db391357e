import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support.sound import FRANCE, wav

from antiphon.core.settings import PRECISIONS
from antiphon.kernels import backend
from antiphon.kernels.cpu import weights
from antiphon.kernels.cpu.weights import pack, unpack
from antiphon.kernels.linear import Linear, Norm

ERROR = {"f32": 2e-6, "bf16": 4e-3, "int8": 0.02, "int4": 0.2}


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_c_kernels_were_built():
    assert backend.AVAILABLE[0] != backend.PLAIN


@pytest.mark.parametrize("precision", PRECISIONS)
def test_odd_shapes_match_the_float_product(each_backend, precision):
    for inputs, outputs in [(1, 5), (63, 33), (65, 31), (200, 97), (1031, 130)]:
        weight = torch.randn(outputs, inputs)
        layer, stored = Linear(weight, precision), unpack(pack(weight, precision))[:outputs]
        assert relative_error(stored, weight) < ERROR[precision]
        for rows in (1, 2, 5, 7, 13, 101):
            x = torch.randn(rows, inputs)
            expected = x @ (weight if each_backend == backend.PLAIN else stored).T
            assert relative_error(layer(x), expected) < (0.02 if precision.startswith("int") else 2e-6)
        assert layer(x[:0]).shape == (0, outputs)


def test_each_row_has_its_own_gains_after_the_norm(each_backend):
    weight, norm = torch.randn(33, 70), Norm("rms", 1e-5, torch.rand(70))
    x, gains = torch.randn(101, 70), torch.randn(101, 70)
    assert relative_error(Linear(weight, "f32", norm=norm)(x, gains=gains), norm(x) * gains @ weight.T) < ERROR["f32"]


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_integer_sums_hold_at_the_extremes(each_backend, precision):
    """Rows that mixing turns into like levels throughout, or in a pair or a word, overflow 16 bits if anything can."""
    inputs = torch.arange(1536)
    places = [inputs >= 0, inputs < 2, inputs < 4, (inputs < 32) & (inputs % 4 < 2), (inputs < 32) & (inputs % 4 > 1)]
    places += [inputs < 32, (inputs >= 32) & (inputs < 64)]
    mixed = torch.cat([torch.stack(places).float(), torch.randn(15, 48).sign().repeat_interleave(32, 1)])
    mixed = torch.cat([mixed, -mixed])
    weight = weights._transformed(mixed) * weights._signs(1536) / 512
    torch.testing.assert_close(Linear(weight, precision)(weight), mixed @ mixed.T / 512, atol=1e-5, rtol=0.01)


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("inputs", [64, 128, 200, 576, 1536])
def test_instruction_sets_give_the_same_integer_product_to_the_bit(precision, inputs):
    """Except that those with no dot product of bytes round the activations more coarsely for int8."""
    weight, x, firsts = torch.randn(70, inputs), torch.randn(300, inputs), {}
    try:
        for name in backend.AVAILABLE[:-1]:
            backend.select(name)
            layer = Linear(weight, precision)
            result = torch.cat([layer(x[:rows]) for rows in (1, 3, 16, 17, 33, 300)])
            assert torch.equal(result, firsts.setdefault(precision == "int8" and backend.sums_in_words(), result))
    finally:
        backend.select()


def test_a_layer_keeps_the_kernels_that_its_weights_were_laid_out_for():
    layer, x = Linear(torch.randn(70, 128), "int4"), torch.randn(5, 128)
    expected = layer(x)
    try:
        for name in backend.AVAILABLE:
            backend.select(name)
            assert torch.equal(layer(x), expected)
    finally:
        backend.select()


def test_sums_of_words_hold_at_the_extremes_and_carry_nan(each_backend):
    """A row that equals its weights has the largest sum that their lengths allow."""
    weight = torch.cat([torch.ones(1, 2048), torch.eye(1, 2048), torch.randn(3, 2048), torch.zeros(1, 2048)])
    x = torch.cat([weight, -weight, torch.eye(1, 2048).neg().sqrt()])
    torch.testing.assert_close(Linear(weight, "int16")(x), x @ weight.T, atol=0.1, rtol=1e-3, equal_nan=True)


def test_gelu_is_exact_from_end_to_end(each_backend):
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e30, -1e4, 1e4, 1e30, torch.nan])])[:, None]
    out = Linear(torch.ones(1, 1), "f32", activation="gelu")(x)
    torch.testing.assert_close(out, F.gelu(x.double()).float(), atol=1.5e-6, rtol=1e-7, equal_nan=True)


def test_neither_one_large_input_nor_a_common_offset_drowns_the_rest(each_backend):
    weight, x = torch.randn(64, 512), torch.randn(8, 512)
    weight[:, 7] = 0
    weight -= weight.mean(1, keepdim=True) * (torch.arange(512) != 7) * 512 / 511
    layer = Linear(weight, "int8")
    # Unmixed, the first would be 23% off; mixed without the signs, the second 15%.
    assert relative_error(layer(x + 100 * (torch.arange(512) == 7)), x @ weight.T) < 0.05
    assert relative_error(layer(x + 3), x @ weight.T) < 0.05


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_weights_of_zero_stay_zero(each_backend, precision):
    weight = torch.randn(4, 128)
    weight[1] = 0
    out = Linear(weight, precision)(torch.randn(5, 128))
    assert out.isfinite().all()
    assert not out[:, 1].any()


@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_fused_norm_bias_activation_and_residual(each_backend, precision):
    for kind, activation in itertools.product(["rms", "layer"], [None, "gelu", "swiglu"]):
        x, weight, bias = 3 * torch.randn(9, 77) + 1, torch.randn(90, 77) / 4, torch.randn(90)
        gain, shift = torch.randn(77), torch.randn(77) if kind == "layer" else None
        normed = F.layer_norm(x, [77], gain, shift, 1e-3) if kind == "layer" else F.rms_norm(x, [77], gain, 1e-3)
        y = normed @ weight.T + bias
        y = {None: y, "gelu": F.gelu(y), "swiglu": F.silu(y[:, :45]) * y[:, 45:]}[activation]
        residual = torch.randn_like(y)
        layer = Linear(weight, precision, bias, Norm(kind, 1e-3, gain, shift), activation)
        assert relative_error(layer(x, residual), y + residual) < ERROR[precision]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_row_is_the_same_beside_any_neighbours(each_backend, precision):
    layer, x = Linear(torch.randn(70, 130), precision), torch.randn(120, 130)
    x[3] *= 1e6
    x[4, 7], x[5] = torch.nan, 0
    together = layer(x)
    assert together[4].isnan().all()
    tolerance = 1e-4 if each_backend == backend.PLAIN else 0
    for row in (0, 2, 5, 6, 119):
        torch.testing.assert_close(layer(x[row : row + 1])[0], together[row], atol=tolerance, rtol=0)


def test_several_threads_may_call_at_once():
    layer, inputs = Linear(torch.randn(512, 256), "int8"), [torch.randn(rows, 256) for rows in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, list(pool.map(layer, inputs)), map(layer, inputs)))


def test_wrong_shapes_never_reach_the_kernel():
    layer = Linear(torch.randn(8, 16), "int8")
    for arguments in [(torch.zeros(2, 15),), (torch.zeros(2, 16).half(),), (torch.zeros(2, 16), torch.zeros(1, 8))]:
        with pytest.raises(ValueError, match="expected"):
            layer(*arguments)


def test_a_bias_of_the_wrong_length_never_reaches_the_kernel():
    for length in (7, 40):
        with pytest.raises(ValueError, match="bias"):
            Linear(torch.randn(8, 16), "int8", torch.zeros(length))
        with pytest.raises(ValueError, match="bias"):
            Norm("layer", 1e-5, torch.ones(16), torch.zeros(length))


def test_without_the_kernels_it_transcribes_and_says_why_it_is_slower(say, tmp_path):
    (tmp_path / "q.wav").write_bytes(wav(say(FRANCE)))
    program = "import sys; sys.modules['antiphon.kernels._native'] = None; from antiphon.cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "transcribe", tmp_path / "q.wav"], capture_output=True, text=True
    )
    assert result.stdout.strip() == FRANCE
    assert "slower" in result.stderr
    assert "C compiler" in result.stderr
