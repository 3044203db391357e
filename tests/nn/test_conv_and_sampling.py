import pytest
import torch
import torch.nn.functional as F

from antiphon.kernels.linear import LeakyRelu
from antiphon.nn.chain import Chain, Residual, new_tails
from antiphon.nn.conv import Conv, Depthwise
from antiphon.nn.sampling import Draw, as_rows, sample


def streamed(layers, x, sizes):
    chain = Chain(layers if isinstance(layers, list) else [layers])
    tails = new_tails(len(x), chain.tail_values + 3)[:, 3:]
    return torch.cat([chain(chunk, tails) for chunk in x.split(sizes, dim=1)], dim=1)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (8, 4), (1, 1)])
def test_a_streamed_convolution_equals_torch_on_the_whole_signal(each_backend, kernel, stride):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(7, 5, kernel), torch.randn(7), torch.randn(2, 220 * stride, 5)
    actual = streamed(
        Conv(weight, bias, "f32", stride, first="elu"), x, [stride, 6 * stride, 13 * stride, 200 * stride]
    )
    expected = F.conv1d(F.pad(F.elu(x).mT, (kernel - stride, 0)), weight, bias, stride).mT
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("kernel", "stride"), [(10, 5), (6, 2)])
def test_a_streamed_transposed_convolution_equals_torch(each_backend, kernel, stride):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(5, 7, kernel), torch.randn(7), torch.randn(2, 120, 5)
    actual = streamed(Conv.transposed(weight, bias, "f32", stride), x, [1, 6, 13, 100])
    torch.testing.assert_close(
        actual, F.conv_transpose1d(x.mT, weight, bias, stride).mT[:, : 120 * stride], atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(("channels", "kernel", "stride"), [(16, 7, 1), (48, 8, 4), (256, 1, 1)])
def test_a_convolution_in_words_is_close_to_torch_and_the_same_in_any_chunks(each_backend, channels, kernel, stride):
    torch.manual_seed(0)
    weight, bias = torch.randn(37, channels, kernel), torch.zeros(37)
    x = torch.randn(2, 220 * stride, channels) * torch.logspace(-4, 2, 220 * stride)[:, None]  # soft steps count too
    conv = Conv(weight, bias, "int16", stride, first=LeakyRelu(0.1))
    actual = streamed(conv, x, [stride, 6 * stride, 13 * stride, 200 * stride])
    expected = F.conv1d(F.pad(F.leaky_relu(x, 0.1).mT, (kernel - stride, 0)), weight, bias, stride).mT
    assert ((actual - expected).norm(dim=2) / expected.norm(dim=2)).max() < 4e-4
    assert each_backend == "plain" or torch.equal(actual, streamed(conv, x, [220 * stride]))


@pytest.mark.parametrize("precision", ["f32", "int16"])
@pytest.mark.parametrize("steps", [40, 300])
def test_a_dilated_convolution_equals_torch(each_backend, precision, steps):
    torch.manual_seed(0)
    weight, x = torch.randn(5, 32, 5) / 10, torch.randn(2, steps, 32)
    expected = F.conv1d(x.mT, weight, dilation=6).mT
    torch.testing.assert_close(Conv(weight, None, precision, dilation=6)(x), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("steps", [1, 24, 96])
def test_a_convolution_to_mono_equals_torch(each_backend, steps):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(1, 5, 7), torch.randn(1), torch.randn(2, 4 * steps, 5)
    actual = streamed(Conv.to_mono(weight, bias, "f32", steps), x, [steps, 3 * steps])
    torch.testing.assert_close(actual, F.conv1d(F.pad(x.mT, (6, 0)), weight, bias).mT, atol=1e-5, rtol=0)


def test_a_stream_may_have_chunks_shorter_than_its_tail_or_longer_than_a_task(each_backend):
    torch.manual_seed(0)
    weight, x = torch.randn(3, 16, 7) / 4, torch.randn(3, 2510, 16)
    actual = streamed(Conv(weight, None, "f32"), x, [1, 2, 2500, 1, 6])
    torch.testing.assert_close(actual, F.conv1d(F.pad(x.mT, (6, 0)), weight).mT, atol=1e-5, rtol=0)


@pytest.mark.parametrize("has_snake", [False, True])
@pytest.mark.parametrize(("channels", "dilation"), [(48, 1), (16, 9), (5, 3)])
def test_a_streamed_depthwise_convolution_and_its_snake_equal_torch(each_backend, channels, dilation, has_snake):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(channels, 1, 7), torch.randn(channels), torch.randn(2, 700, channels)
    alpha = torch.logspace(-2, 2, channels)
    actual = streamed(Depthwise(weight, bias, dilation, alpha if has_snake else None), x, [1, 99, 600])
    y = F.conv1d(F.pad(x.mT, (6 * dilation, 0)), weight, bias, dilation=dilation, groups=channels).mT
    torch.testing.assert_close(actual, y + has_snake * (alpha * y).sin() ** 2 / alpha, atol=2e-5, rtol=0)


def test_a_chain_with_residuals_equals_torch(each_backend):
    torch.manual_seed(0)
    shapes = [(16, 3, 4), (8, 16, 3), (16, 8, 1), (16, 1, 5), (16, 16, 1), (16, 16, 2), (16, 2, 6)]
    w, x, bias = [torch.randn(shape) / 4 for shape in shapes], torch.randn(3, 900, 3), torch.randn(16)
    layers = [
        Conv(w[0], bias, "f32", stride=2),
        Residual([Conv(w[1], None, "f32", first="elu")], Conv(w[2], bias, "f32", first="elu")),
        Residual([Depthwise(w[3], bias), Conv(w[4], None, "f32")], Conv(w[5], None, "f32")),
        Conv.transposed(w[6], None, "f32", stride=3),
    ]

    def causal(y, weight, bias=None, stride=1, groups=1):
        return F.conv1d(F.pad(y, (weight.shape[2] - stride, 0)), weight, bias, stride, groups=groups)

    y = causal(x.mT, w[0], bias, stride=2)
    y = y + causal(F.elu(causal(F.elu(y), w[1])), w[2], bias)
    y = y + causal(causal(causal(y, w[3], bias, groups=16), w[4]), w[5])
    expected = F.conv_transpose1d(y, w[6], stride=3).mT[:, :1350]
    torch.testing.assert_close(streamed(layers, x, [2, 4, 800, 94]), expected, atol=5e-5, rtol=0)


def test_wrong_shapes_never_reach_the_chains_kernel():
    halving, same = (Conv(torch.ones(4, 4, 4), None, "f32", stride) for stride in (2, 1))
    for call, message in [
        (lambda: Chain([halving])(torch.ones(1, 3, 4), new_tails(1, 8)), "a multiple of 8"),
        (lambda: Chain([halving])(torch.ones(1, 2, 8), new_tails(1, 8)), "expected 4 channels"),
        (lambda: Chain([halving])(torch.ones(2, 2, 4), new_tails(1, 8)), "expected 2 float32 tails of 8"),
        (lambda: Chain([Residual([same], halving)]), "does not fit its chain"),
        (lambda: Chain([same, Conv(torch.ones(4, 5, 1), None, "f32")]), "do not make a chain"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_each_row_samples_as_it_would_alone():
    logits = torch.randn(40, 300, generator=torch.Generator().manual_seed(0))
    draws = [Draw([0, 0.5, 1.5][row % 3], [0, 1, 20, 999][row % 4], seed=row // 8, counter=row) for row in range(40)]
    together = sample(logits, as_rows(draws)).tolist()
    assert together == [int(sample(logits[row : row + 1], as_rows([draw]))) for row, draw in enumerate(draws)]
    assert together[::3] == logits[::3].argmax(1).tolist()
    assert together != logits.argmax(1).tolist()


def test_samples_follow_the_tempered_top_k_distribution():
    logits = torch.tensor([0.0, 2.0, -torch.inf, 1.0, -0.5])
    tokens = sample(logits.expand(20_000, -1), as_rows([Draw(2.0, 3, 7, counter) for counter in range(20_000)]))
    expected = (logits / 2).masked_fill(logits < 0, -torch.inf).softmax(0)
    torch.testing.assert_close(tokens.bincount(minlength=5) / 20_000, expected, atol=0.012, rtol=0)
    assert set(tokens.tolist()) == {0, 1, 3}
