"""What every model in the registry must do, in float32."""

import gc
import tracemalloc

import pytest
import torch
from support.cases import CASES
from support.driver import Driver
from support.sound import babble
from support.targets import load_for

from antiphon import ModelError, registry
from antiphon.core.inputs import End
from antiphon.core.model import finished
from antiphon.core.settings import ModelSettings
from antiphon.kernels.target import Target
from antiphon.streaming import profiling

_LONG = {("whisper", "static"): pytest.mark.long}
# "static" is the GPU's padding, buckets and fixed buffers on the CPU, where a graph's replay is a call.
_PATHS = [pytest.param((family, "cpu"), id=family) for family in registry.FAMILIES] + [
    pytest.param((family, path), id=f"{family}-{path}", marks=_LONG.get((family, path), mark))
    for path, mark in (("static", pytest.mark.slow), ("cuda", pytest.mark.gpu))
    for family in registry.FAMILIES
    if family not in ("piper", "kokoro", "echo") and (family, path) != ("mimi", "static")  # these have no graphs
]


@pytest.fixture(scope="module", params=_PATHS)
def case(request, tmp_path_factory, steady_voice):
    family, path = request.param
    case = CASES[family](tmp_path_factory.mktemp(family), babble, steady_voice)
    located = registry.locate(str(case.path))
    assert located.family == family
    options = ModelSettings("cuda" if path == "cuda" else "cpu", "f32")
    # A model that has not warmed up has no graphs, so these are plain calls on fresh state.
    case.expected = [Driver(registry.load(located, options)).alone(case.options(n), case.items(n)) for n in range(3)]
    case.model = (
        load_for(Target(torch.device("cpu"), static=True), located, options)
        if path == "static"
        else registry.load(located, options)
    )
    case.model.warm_up()
    case.path_name = path
    if path != "cpu" and family != "mimi":
        assert all(step.buckets for step in case.model.graphs.steps)
        case.atol = 1e-3 if path == "cuda" else case.atol  # cuBLAS picks its order of summing by the batch's size
    return case


def test_the_outputs_compared_are_varied_and_depend_on_the_input(case):
    assert all(case.variety(events) >= 10 for events in case.expected)
    other_input = Driver(case.model).alone(case.options(0), case.items(1))
    assert case.output(other_input) != case.output(case.expected[0])


def test_any_chunking_equals_the_whole_input_at_once(case):
    driver = Driver(case.model)
    stream = driver.open(case.options(1))
    driver.push(stream, *case.items(1))
    case.assert_same(driver.finish(stream), case.expected[1])
    for size in case.chunk_sizes:
        case.assert_same(driver.alone(case.options(1), case.cut(case.items(1), size)), case.expected[1])


def test_a_batch_equals_each_stream_alone(case):
    driver = Driver(case.model)
    streams = [driver.open(case.options(n)) for n in range(3)]
    for n, stream in enumerate(streams):
        driver.push(stream, *case.items(n))
    for n, stream in enumerate(streams):
        case.assert_same(driver.finish(stream), case.expected[n])
    if case.batched_kind:
        assert max(step.streams for step in driver.steps if step.kind == case.batched_kind) == 3


def test_neighbours_join_fail_and_leave_unnoticed(case):
    driver = Driver(case.model)
    neighbours = [driver.open(case.options(1))]
    stream = driver.open(case.options(2))
    driver.push(stream, *case.items(2), End())
    ticks = 0
    while driver.tick():
        ticks += 1
        if len(neighbours) < 10 and ticks >= len(neighbours) ** 2:
            last = neighbours[-1]
            [lambda s: driver.push(s, object()), driver.close, driver.interrupt][len(neighbours) % 3](last)
            neighbours.append(driver.open(case.options(0)))
            driver.push(neighbours[-1], *case.items(0))
        for neighbour in neighbours[:-3]:
            driver.close(neighbour)
    case.assert_same(driver.events(stream)[:-1], case.expected[2])
    assert any(getattr(event, "error", None) for n in neighbours for event in driver.events(n))


def test_a_reused_slot_is_like_a_fresh_one(case):
    driver = Driver(case.model)
    abandoned = driver.open(case.options(2))
    driver.push(abandoned, *case.items(2))
    while not driver.events(abandoned):
        driver.tick()
    driver.close(abandoned)
    for n in (1, 0):
        case.assert_same(driver.alone(case.options(n), case.items(n)), case.expected[n])


def test_measuring_gives_rising_loads_and_leaves_no_trace(case, monkeypatch):
    monkeypatch.setattr(profiling, "_ROUNDS", 1)
    monkeypatch.setattr(profiling, "_LEAST_ROUNDS", 1)
    loads = case.model.measure().loads
    assert loads[0] > 0
    assert list(loads) == sorted(loads)
    assert len(loads) == case.model.info.slots or loads[-1] > 1
    case.assert_same(Driver(case.model).alone(case.options(1), case.items(1)), case.expected[1])


def test_a_restored_snapshot_continues_identically(case):
    stream = case.model.open(0, case.options(1))
    for item in case.items(1):
        stream.push(item, 0.0)
    if not case.has_snapshots:
        with pytest.raises(ModelError, match="no snapshots"):
            stream.snapshot()
        return
    events, snapshots, steps = [], [], 0
    while work := stream.next(0.0):
        events += finished(case.model.step(work.kind, [stream]))[0]
        steps += 1
        if steps in (2, 6, 12, 16, 20, 33):
            snapshots.append((len(events), stream.snapshot()))
    assert len(snapshots) >= 5
    driver = Driver(case.model)
    driver.open(case.options(0))  # so that they are restored into another slot
    for count, snapshot in [*snapshots, snapshots[2]]:
        restored = driver.open(case.options(1), snapshot=snapshot)
        case.assert_same(events[:count] + driver.finish(restored), case.expected[1])


@pytest.mark.slow
def test_memory_stays_flat_far_past_the_window(case):
    if case.path_name == "static":
        pytest.skip("its buffers are fixed by construction")

    def tensor_bytes():
        return sum(thing.nbytes for thing in gc.get_objects() if type(thing) is torch.Tensor)

    driver, sizes = Driver(case.model), []
    stream = driver.open(case.options(0))
    tracemalloc.start()
    for turn in range(2 * case.long_run_turns):
        driver.push(stream, *case.items(turn % 3))
        driver.run()
        assert case.variety(driver.events(stream)) > 1
        driver.outputs.clear()
        driver.steps.clear()
        if (turn + 1) % case.long_run_turns == 0:
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0] + tensor_bytes())
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 50_000
