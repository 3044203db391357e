"""Steps as graphs: that they can be captured, how batches are padded, and the fall-back."""

import pytest
import torch
from support import checkpoints
from support.targets import META, launches_of, run_captured

import antiphon
from antiphon.core.model import Pending, finished
from antiphon.core.settings import ModelSettings
from antiphon.kernels import target
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.loading import memory
from antiphon.models.moshi import budget
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.voxcpm import model as voxcpm
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.models.voxtral import model as voxtral
from antiphon.models.voxtral.config import VoxtralConfig
from antiphon.nn import graphs
from antiphon.nn.sampling import Draw, as_rows, sample

STATIC = target.Target(torch.device("cpu"), static=True)
WRITERS = {
    "whisper": checkpoints.tiny_whisper,
    "chat": checkpoints.tiny_chat,
    "moshi": checkpoints.tiny_moshi,
    "voxtral": checkpoints.tiny_voxtral,
    "voxcpm": checkpoints.tiny_voxcpm,
}


@pytest.mark.parametrize(
    "options", [{"weights": "bf16"}, pytest.param({"weights": "int8", "kv": "int8"}, marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("family", WRITERS)
def test_every_captured_step_runs_on_meta_tensors_and_touches_nothing_on_the_host(tmp_path, family, options):
    WRITERS[family](tmp_path)
    names = {name for name, *_ in launches_of(tmp_path, streams=(3,), **options)}
    assert names == {"store", "attend"} | ({"low_bit_matmul"} if options["weights"] == "int8" else set())


@pytest.mark.parametrize(
    "function",
    [lambda _, x: [x * x.sum().item()], lambda _, x: [x[x > 0]], lambda _, x: [x[[0, 0]]], lambda rows, _: [rows.host]],
    ids=["a value read back", "a shape from data", "an index from the host", "plain attention"],
)
def test_that_check_can_fail(function):
    with target.using(META):
        step = graphs.Graphs(2).add(function, Rows([Span(2, 1, 1)]), torch.zeros(1, 3))
    with pytest.raises((AssertionError, RuntimeError, NotImplementedError)):
        run_captured(step, 2)


def counter(slots, **limit):
    """A step that adds each row's input to its slot, and the shapes that it was called with."""
    sums, shapes = torch.zeros(slots + 1), []

    def add(rows, x, scale=1):
        shapes.append(len(x))
        sums[rows.slots] = sums[rows.slots].masked_fill(rows.is_fresh[:, 0], 0) + scale * x[rows.last]
        return sums[rows.slots], rows.positions

    with target.using(STATIC):
        owner = graphs.Graphs(slots)
    return owner, owner.add(add, Rows([Span(slots, 1, 1)]), torch.zeros(1), **limit), sums, shapes


def test_batches_are_padded_to_a_bucket_in_the_scratch_slot_and_results_are_copies():
    owner, step, sums, shapes = counter(11)
    owner.capture()
    assert [bucket.size for bucket in step.buckets] == [1, 2, 4, 8, 11]
    kept = []
    for turn, count in enumerate((7, 5, 9, 3), 1):
        rows = Rows([Span(slot, 1, 1 + turn) for slot in range(count)])
        result = step(rows, torch.ones(count), then=lambda *outputs: outputs)
        assert isinstance(result, Pending)
        kept.append(finished(result))
    assert shapes[-4:] == [8, 8, 11, 4]
    assert sums[:11].tolist() == [4, 4, 4, 3, 3, 2, 2, 1, 1, 0, 0]  # rows of an earlier, larger batch did not run again
    assert [output.tolist() for output in kept[0]] == [[1] * 7, [1] * 7]


def test_other_shapes_and_settings_are_plain_calls():
    owner, step, *_ = counter(4)
    owner.capture()
    assert step(Rows([Span(0, 2, 5), Span(1, 1, 1)]), torch.ones(3), then=lambda _, at: at.tolist()) == [3, 4, 0]
    assert step(Rows([Span(1, 1, 2)]), torch.ones(1), then=lambda own, _: own.tolist(), scale=5) == [6]


@pytest.mark.parametrize("fault", ["stale", "fails"])
def test_a_graph_that_fails_or_differs_is_logged_and_plain_calls_take_over(monkeypatch, caplog, fault):
    def run(bucket):
        if fault == "fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        for output in bucket.outputs.on_device:
            output.zero_()  # as if it had been captured with its inputs as constants

    monkeypatch.setattr(graphs.Bucket, "run", run)
    owner, step, *_ = counter(4)
    owner.capture()
    assert ("differs from a plain call" if fault == "stale" else "not permitted") in caplog.text
    assert step(Rows([Span(0, 1, 1)]), torch.ones(1), then=lambda own, _: own.tolist()) == [1]


@pytest.mark.parametrize("cause", ["capped", "no memory"])
def test_the_graphs_that_fit_are_kept_and_a_larger_batch_takes_several_replays(monkeypatch, cause):
    pools, run = [], graphs.Bucket.run

    def run_small(bucket):
        if bucket.size > 4:
            raise torch.OutOfMemoryError
        run(bucket)

    monkeypatch.setattr(graphs.Bucket, "run", run_small)
    monkeypatch.setattr(graphs, "_pool_and_stream", pools.append)
    owner, step, sums, shapes = counter(11, **{"most": 4} if cause == "capped" else {})
    owner.capture()
    assert [bucket.size for bucket in step.buckets] == [1, 2, 4]
    assert len(pools) == (1 if cause == "capped" else 3)  # a new one after each failure
    result = step(Rows([Span(slot, 1, 1) for slot in range(10)]), torch.arange(10.0), then=lambda own, _: own.tolist())
    assert finished(result) == sums[:10].tolist() == list(range(10))
    assert shapes[-3:] == [4, 4, 2]


def test_a_layout_on_a_device_numbers_its_rows_as_the_host_does():
    rows = Rows([Span(3, 4, 9), Span(0, 1, 1), Span(1, 2, 10**10)])
    layout = Layout(rows.table, rows.total, rows.longest)
    assert layout.positions.tolist() == rows.positions.tolist() == [5, 6, 7, 8, 0, 10**10 - 2, 10**10 - 1]
    assert (layout.owners.tolist(), layout.last.tolist()) == ([0, 0, 0, 0, 1, 2, 2], [3, 4, 6])


def test_sampling_without_a_look_at_the_settings_picks_the_same_tokens():
    class OnDevice(torch.Tensor):
        is_cpu = False

    logits = 3 * torch.randn(200, 50, generator=torch.Generator().manual_seed(0))
    draws = as_rows([Draw(n % 3 / 2, (0, 1, 5, 50, 10**30)[n % 5], 7, n) for n in range(200)])
    assert sample(logits.as_subclass(OnDevice), draws).tolist() == sample(logits, draws).tolist()


def test_slots_follow_from_a_gpus_free_memory(monkeypatch):
    def slots(free_gb, fit, *arguments):
        monkeypatch.setattr(memory, "gpu_bytes", lambda: (int(free_gb * 1e9), int(free_gb * 1e9), 0))
        with target.using(META):
            return fit("model", *arguments)

    h100, cuda = 84, ModelSettings("cuda")
    assert slots(h100, budget.slots_that_fit, MoshiConfig(), "bf16", "int8") >= 48
    assert slots(h100, voxtral.slots_that_fit, VoxtralConfig(), cuda) >= 160
    assert slots(h100, voxcpm.slots_that_fit, VoxConfig(), cuda) >= 128
    assert 1 <= slots(16, budget.slots_that_fit, MoshiConfig(), "int8", None) <= 4
    with pytest.raises(antiphon.ModelError, match=r"--weights int8 .* fits"):
        slots(16, budget.slots_that_fit, MoshiConfig(), "bf16", None)


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(antiphon.InputError, match="auto, cpu, cuda"):
        antiphon.Engine(device="tpu")
    with antiphon.Engine(device="cuda:99") as engine, pytest.raises(antiphon.InputError, match="use --device cpu"):
        engine.load()
