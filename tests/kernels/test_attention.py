import psutil
import pytest
import torch

from antiphon.kernels.attention import Ring
from antiphon.kernels.rows import Rows, Span
from antiphon.nn import rope
from antiphon.nn.cache import KVCache


def reference(x, heads, kv_heads, head_dim, window, frequencies):
    """A whole sequence at once, in float64. x: [positions, (heads + 2 * kv_heads) * head_dim]"""
    queries, keys, values = x.double().view(len(x), -1, head_dim).transpose(0, 1).split([heads, kv_heads, kv_heads])
    turn = torch.polar(torch.ones(()).double(), torch.arange(len(x))[:, None] * frequencies)
    queries, keys = (torch.complex(*part.chunk(2, dim=2)) * turn for part in (queries, keys))
    group = heads // kv_heads
    scores = (queries @ keys.repeat_interleave(group, 0).conj().mT).real / head_dim**0.5
    if window:
        age = torch.arange(len(x))[:, None] - torch.arange(len(x))
        scores = scores.masked_fill((age < 0) | (age >= window), -torch.inf)
    return (scores.softmax(2) @ values.repeat_interleave(group, 0)).transpose(0, 1).flatten(1).float()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03), (torch.int8, 0.05)])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_dim"), [(2, 2, 64), (6, 2, 16), (4, 1, 128), (1, 1, 80), (2, 2, 10)]
)
def test_ragged_chunks_over_wrapping_rings(each_backend, heads, kv_heads, head_dim, dtype, tolerance):
    torch.manual_seed(0)
    window, frequencies = 70, rope.frequencies(head_dim, 10_000)
    # NaN stands for whatever the slots held before.
    ring = KVCache(4, 1, kv_heads, window + 39, head_dim, dtype).rings[0]
    ring.data.fill_(-1 if dtype == torch.int8 else torch.nan)
    chunks = {3: [1, 1, 40, 3, 40, 40, 1, 37, 40, 1], 0: [40, 9, 1, 1, 17, 40, 33, 2, 40, 40]}
    inputs = {slot: torch.randn(sum(sizes), (heads + 2 * kv_heads) * head_dim) for slot, sizes in chunks.items()}
    outputs = {slot: [] for slot in chunks}
    for step in range(10):
        rows = Rows([Span(slot, sizes[step], sum(sizes[: step + 1])) for slot, sizes in chunks.items()])
        x = torch.cat([inputs[span.slot][span.end - span.count : span.end] for span in rows.spans])
        ring.store(x, rows, heads, rope.rotation(frequencies, rows.positions))
        out = ring.attend(x, rows, heads, window)
        for span, own in rows.slices():
            outputs[span.slot].append(out[own])
    for slot in chunks:
        expected = reference(inputs[slot], heads, kv_heads, head_dim, window, frequencies)
        torch.testing.assert_close(torch.cat(outputs[slot]), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("positions", [1, 7, 33, 131])
def test_attention_in_both_directions(each_backend, positions):
    x, rows = torch.randn(positions, 3 * 64), Rows([Span(1, positions, positions)])
    ring = Ring(torch.full((2, 2, 2, 140, 32), torch.nan))
    ring.store(x, rows, 2)
    expected = reference(x, 2, 2, 32, None, torch.zeros(16).double())
    torch.testing.assert_close(ring.attend(x, rows, 2, None), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("window", [None, 200])
@pytest.mark.parametrize("head_dim", [32, 64, 256])
def test_many_blocks_of_narrow_keys_with_sharp_scores(each_backend, head_dim, window):
    torch.manual_seed(0)
    x, rows = (2 * torch.randn(301, 3 * head_dim)).bfloat16().float(), Rows([Span(0, 301, 301)])
    ring = Ring(torch.full((1, 2, 1, 301, head_dim), torch.nan, dtype=torch.bfloat16))
    ring.store(x, rows, 1)
    expected = reference(x, 1, 1, head_dim, window, torch.zeros(head_dim // 2).double())
    x[5, 0] = expected[5] = torch.nan
    torch.testing.assert_close(ring.attend(x, rows, 1, window), expected, atol=0.02, rtol=0, equal_nan=True)


@pytest.mark.parametrize("sharpness", [0, 1])
def test_a_streaming_encoders_long_window_over_a_wrapping_ring(each_backend, sharpness):
    """With flat scores, only the mask keeps a key out."""
    torch.manual_seed(0)
    ring, sizes = KVCache(2, 1, 2, 363, 64, torch.bfloat16).rings[0], [64] * 4 + [12, 17, 64, 4, 33, 64, 16, 50] * 2
    ring.data.fill_(torch.nan)
    x, outputs = torch.randn(sum(sizes), 6 * 64).bfloat16().float(), []
    x[:, : 2 * 64] *= sharpness
    for step, own in enumerate(x.split(sizes)):
        rows, both = Rows([Span(slot, len(own), sum(sizes[: step + 1])) for slot in (1, 0)]), torch.cat([-own, own])
        ring.store(both, rows, 2)
        outputs.append(ring.attend(both, rows, 2, 300)[len(own) :])
    expected = reference(x, 2, 2, 64, 300, torch.zeros(32).double())
    torch.testing.assert_close(torch.cat(outputs)[256:], expected[256:], atol=0.008 if sharpness else 0.001, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize(("queries", "keys"), [(1, 150), (5, 20), (40, 151), (150, 150), (151, 151)])
def test_merged_keys_weigh_as_much_as_their_copies(each_backend, queries, keys, dtype, tolerance):
    torch.manual_seed(0)
    x = torch.randn(keys, 3 * 64).bfloat16().float()
    copied = torch.cat([x, *[x[-20:]] * 6])
    ring = KVCache(1, 1, 1, len(copied), 64, dtype, merged=20).rings[0]
    ring.store(x, Rows([Span(0, keys, keys)]), 1)
    expected = reference(copied, 1, 1, 64, None, torch.zeros(32).double())[:queries]
    actual = ring.attend(x[:queries], Rows([Span(0, queries, keys)]), 1, None)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("case", ["usual", "alike", "one peak", "silent"])
def test_an_encoders_attention_holds_at_the_extremes(each_backend, case):
    """Where its sums are in integers, like keys and values make the largest, and a peak could round the rest away."""
    torch.manual_seed(0)
    x, rows = torch.randn(389, 8 * 48), Rows([Span(1, 389, 389)])
    if case == "one peak":
        x[:, : 4 * 48], x[:, 4 * 48 : 6 * 48], x[0, 4 * 48 : 6 * 48], x[1:, 6 * 48 :] = 1, 0, 1.5, 4
    x = {"alike": torch.full_like(x, -3), "silent": 0 * x}.get(case, x).bfloat16().float()
    ring = Ring(torch.full((2, 2, 2, 400, 48), torch.nan, dtype=torch.bfloat16))
    ring.store(x, rows, 4)
    expected = reference(x, 4, 2, 48, None, torch.zeros(24).double())
    # The peak's own block may lose 127 halves of one part in 8190, here of values that lie about 5 from its own.
    torch.testing.assert_close(ring.attend(x, rows, 4, None), expected, atol=0.04, rtol=0)


@pytest.mark.parametrize("column", [64, 128], ids=["key", "value"])
def test_an_encoders_attention_passes_on_a_nan(each_backend, column):
    x, rows = torch.randn(200, 3 * 64), Rows([Span(0, 200, 200)])
    ring = Ring(torch.zeros(1, 2, 1, 200, 64, dtype=torch.bfloat16))
    x[7, column] = torch.nan
    ring.store(x, rows, 1)
    assert ring.attend(x, rows, 1, None)[:, 0].isnan().all()


@pytest.mark.parametrize(("chunk", "heads"), [(1, 2), (12, 2), (1, 6), (12, 6), (12, 8)])
def test_sinks_positions_stay_in_view_as_if_just_before_the_rolling_ones(each_backend, chunk, heads):
    torch.manual_seed(0)
    x, frequencies, window, sinks = torch.randn(360, (heads + 4) * 32), rope.frequencies(32, 100), 90, 70
    ring = Ring(torch.full((1, 2, 2, window + chunk - 1, 32), torch.nan))
    for end in range(chunk, len(x) + 1, chunk):
        rows, own = Rows([Span(0, chunk, end, sinks)]), x[end - chunk : end].clone()
        ring.store(own, rows, heads, rope.rotation(frequencies, rows.positions))
        out = ring.attend(own, rows, heads, window, rope.to_sinks(frequencies, rows.positions, window))
        seen = torch.cat([x[: min(sinks, end)], x[max(sinks, end - window + sinks) : end]])
        torch.testing.assert_close(out[-1], reference(seen, heads, 2, 32, window, frequencies)[-1], atol=1e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize(("heads", "sinks"), [(1, 0), (4, 0), (4, 9), (20, 9)])
def test_a_row_with_an_offset_is_an_alternative_to_the_one_in_its_place(each_backend, heads, sinks, dtype):
    torch.manual_seed(0)
    cache, window = KVCache(3, 1, 1, 73, 32, dtype), 70
    ring = cache.rings[0]

    def step(x, *spans):
        ring.store(x, Rows(spans), heads)
        return ring.attend(x, Rows(spans), heads, window)

    # Slot 0 gets both rows and keeps the second. Slot 1 gets only that, and slot 2 the first before the second.
    for end in range(1, 160):
        x, branch = torch.randn(2, (heads + 2) * 32), Span(0, 1, end, sinks, offset=3 if end > sinks else 0)
        both = step(x, Span(0, 1, end, sinks), branch) if branch.offset else step(x[1:], branch)
        cache.keep(branch)
        torch.testing.assert_close(both[-1:], step(x[1:], Span(1, 1, end, sinks)), atol=0.02 * (heads > 4), rtol=0)
        first, _ = (step(row[None], Span(2, 1, end, sinks)) for row in x)
        assert not branch.offset or torch.equal(both[:1], first)


@pytest.mark.parametrize(
    ("span", "window"), [(Span(0, 2, 9, 0, 1), 8), (Span(0, 1, 9, 0, 3), 8), (Span(0, 1, 9, 0, 1), None)]
)
def test_an_offset_needs_a_sole_row_and_room_beside_the_window(span, window):
    with pytest.raises(ValueError, match="offset"):
        Ring(torch.zeros(1, 2, 1, 10, 32)).attend(torch.zeros(span.count, 32), Rows([span]), 1, window)


def test_positions_stay_exact_after_days(each_backend):
    x, frequencies, outputs = torch.randn(20, 3 * 64), rope.frequencies(64, 10_000), []
    for start in (0, 5_000_000_000):
        ring, rows, own = Ring(torch.zeros(1, 2, 1, 32, 64)), Rows([Span(0, 20, start + 20)]), x.clone()
        ring.store(own, rows, 1, rope.rotation(frequencies, rows.positions))
        outputs.append(ring.attend(own, rows, 1, window=8)[8:])
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


def test_rows_that_would_leave_the_ring_are_refused():
    ring, x = Ring(torch.zeros(2, 2, 1, 8, 16)), torch.zeros(4, 48)
    with pytest.raises(ValueError, match="slots"):
        ring.store(x, Rows([Span(2, 4, 4)]), 1)
    with pytest.raises(ValueError, match="do not fit"):
        ring.store(x, Rows([Span(0, 5, 5)]), 1)
    with pytest.raises(ValueError, match="lost positions"):
        ring.attend(x, Rows([Span(0, 4, 20)]), 1, window=8)


@pytest.mark.parametrize("rotation", [torch.zeros(4, 2, 8).half(), torch.zeros(1, 2, 8).expand(4, 2, 8)])
def test_a_rotation_that_the_kernel_would_misread_is_refused(rotation):
    ring, x, rows = Ring(torch.zeros(2, 2, 1, 8, 16)), torch.zeros(4, 48), Rows([Span(0, 4, 4)])
    with pytest.raises(ValueError, match="contiguous float32 rotation"):
        ring.store(x, rows, 1, rotation)
    with pytest.raises(ValueError, match="contiguous float32 rotation"):
        ring.attend(x, rows, 1, 8, rotation)


def test_untouched_slots_are_not_resident():
    before = psutil.Process().memory_info().rss
    cache = KVCache(64, 16, 8, 1024, 64, torch.bfloat16)  # 2 GiB
    cache.rings[0].store(torch.ones(4, 2 * 8 * 64), Rows([Span(0, 4, 4)]), heads=0)
    assert psutil.Process().memory_info().rss - before < 64 << 20
