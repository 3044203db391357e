import pytest
import torch
import torch.nn.functional as F

from antiphon.nn.conv import Conv
from antiphon.nn.sampling import Draw, sample


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (8, 4), (1, 1)])
def test_a_streamed_convolution_equals_torch_on_the_whole_signal(each_backend, kernel, stride):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(7, 5, kernel), torch.randn(7), torch.randn(2, 20 * stride, 5)
    conv = Conv(weight, bias, "f32", stride)
    tails, slots = conv.new_tails(4), torch.tensor([3, 1])
    streamed = [conv.stream(chunk, tails, slots) for chunk in x.split([stride, 6 * stride, 13 * stride], dim=1)]
    expected = F.conv1d(F.pad(x.mT, (kernel - stride, 0)), weight, bias, stride).mT
    torch.testing.assert_close(torch.cat(streamed, dim=1), expected, atol=1e-5, rtol=0)
    assert not tails[[0, 2]].any()


def test_each_row_samples_as_it_would_alone():
    logits = torch.randn(40, 300, generator=torch.Generator().manual_seed(0))
    draws = [Draw([0, 0.5, 1.5][row % 3], [0, 1, 20, 999][row % 4], seed=row // 8, counter=row) for row in range(40)]
    together = sample(logits, draws).tolist()
    assert together == [int(sample(logits[row : row + 1], [draw])) for row, draw in enumerate(draws)]
    assert together[::3] == logits[::3].argmax(1).tolist()
    assert together != logits.argmax(1).tolist()


def test_samples_follow_the_tempered_top_k_distribution():
    logits = torch.tensor([0.0, 2.0, -torch.inf, 1.0, -0.5])
    tokens = sample(logits.expand(20_000, -1), [Draw(2.0, 3, 7, counter) for counter in range(20_000)])
    expected = (logits / 2).masked_fill(logits < 0, -torch.inf).softmax(0)
    torch.testing.assert_close(tokens.bincount(minlength=5) / 20_000, expected, atol=0.012, rtol=0)
    assert set(tokens.tolist()) == {0, 1, 3}
