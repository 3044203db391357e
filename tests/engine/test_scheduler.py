from collections import deque
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.driver import Driver
from support.sound import only

from antiphon import BusyError, InputError, ModelError, TextDelta
from antiphon.core.events import Closed, Refused
from antiphon.core.inputs import End
from antiphon.core.model import ModelInfo, Pending, Work, each
from antiphon.engine.messages import OUTPUT_WINDOW_BYTES, Acknowledge, Fence, Open, Push


class EchoStream:
    """Each pushed text is one step's work, due `budget_s` after it came."""

    def __init__(self, budget_s):
        self.budget_s, self.queue = budget_s, deque()

    def wants_input(self):
        return len(self.queue) < 2

    def push(self, item, now):
        if not isinstance(item, End):
            self.queue.append((item, now))

    def next(self, now):
        if self.queue:
            due = None if self.budget_s is None else self.queue[0][1] + self.budget_s
            text = self.queue[0][0]
            return Work("echo", 1, due, is_optional=text == "optional", is_playing=text == "playing")

    def interrupt(self):
        self.queue.clear()

    def record(self):
        text, _ = self.queue.popleft()
        if text == "fail alone":
            raise RuntimeError("in this stream's part")
        return [TextDelta(text)]


class Echo:
    def __init__(self, name="echo", slots=8, base_s=0.001, each_s=0.0):
        self.info, self.base_s, self.each_s = ModelInfo(name, "tts", slots, "f32"), base_s, each_s

    def open(self, slot, options):
        return EchoStream(options)

    def step(self, kind, streams):
        self.driver.now += self.base_s + self.each_s * len(streams)
        if any(stream.queue[0][0] == "fail the batch" for stream in streams):
            raise RuntimeError("in the shared part")
        return each(EchoStream.record, streams)


def drive(*models):
    driver = Driver(*models)
    for model in models:
        model.driver = driver
    return driver


def texts(driver, stream):
    return [event.text for event in only(TextDelta, driver.events(stream))]


@pytest.mark.parametrize(("budget_s", "is_left_out"), [(0.5, True), (None, False)], ids=["calls", "files"])
def test_optional_work_waits_while_calls_keep_the_lane_busy(budget_s, is_left_out):
    driver = drive(Echo(base_s=0.1))
    other, own = driver.open(budget_s), driver.open(1.0)
    driver.push(other, *"a" * 30)
    driver.run()
    driver.push(own, "optional")
    driver.run()
    assert bool(texts(driver, own)) != is_left_out
    driver.now += 3
    driver.run()
    assert texts(driver, own) == ["optional"]


def test_the_earliest_deadline_goes_first_and_files_take_what_is_left():
    models = [Echo(name) for name in ("file", "relaxed", "urgent")]
    driver = drive(*models)
    for model, budget_s in zip(models, (None, 1.0, 0.1), strict=True):
        driver.push(driver.open(budget_s, model), "a", "b")
    driver.run()
    assert [step.model for step in driver.steps] == ["urgent", "urgent", "relaxed", "relaxed", "file", "file"]


@pytest.mark.parametrize(("in_hand_s", "is_first"), [(0.5, True), (2, False)])
def test_a_voice_that_is_about_to_run_dry_goes_before_one_that_has_yet_to_start(in_hand_s, is_first):
    model = Echo()
    model.info = replace(model.info, own_lane=True)
    driver = drive(model)
    starting, playing = driver.open(0.2), driver.open(in_hand_s)
    driver.push(starting, "starting")
    driver.push(playing, "playing")
    driver.tick()
    assert (bool(texts(driver, playing)), bool(texts(driver, starting))) == (is_first, not is_first)


def test_files_take_turns():
    models = Echo("first"), Echo("second")
    driver = drive(*models)
    for model in models:
        driver.push(driver.open(None, model), *"abc")
    driver.run()
    assert [step.model for step in driver.steps] == ["first", "second"] * 3


def test_streams_join_and_leave_a_batch_at_any_step():
    driver = drive(Echo())
    driver.push(driver.open(1.0), *"abcd")
    driver.tick()
    driver.push(driver.open(1.0), *"xy")
    driver.run()
    assert [step.streams for step in driver.steps] == [1, 2, 2, 1]


@pytest.mark.parametrize(("base_s", "each_s", "largest"), [(0.0, 0.015, range(1, 4)), (0.1, 0.001, [8])])
def test_a_batch_grows_only_while_the_step_stays_short_or_the_growth_is_nearly_free(base_s, each_s, largest):
    driver = drive(Echo(base_s=base_s, each_s=each_s))
    for _ in range(8):
        driver.push(driver.open(None), *"a" * 40)
    driver.run()
    assert max(step.streams for step in driver.steps[15:]) in largest


def test_streams_that_are_all_late_share_a_step():
    driver = drive(Echo(slots=32, base_s=0.001, each_s=0.0005))
    streams = [driver.open(0.02) for _ in range(32)]
    for count, stall_s in ((1, 0), (2, 0), (4, 0), (8, 0), (16, 0), (32, 0), (32, 0.05)):
        for stream in streams[:count]:
            driver.push(stream, "a", "b")
        driver.tick()
        driver.now += stall_s
        driver.run()
    assert driver.steps[-1].streams == 32


def test_a_batch_shrinks_to_the_slack_of_other_work():
    sizes = {}
    for other_budget_s in (0.006, 1.0):
        wide, other = Echo("wide", base_s=0, each_s=0.004), Echo("other")
        driver = drive(wide, other)
        streams = [driver.open(0.005 if other_budget_s < 1 else 0.5, wide) for _ in range(8)]
        for count in (1, 2, 4, 8):  # it learns the costs
            for stream in streams[:count]:
                driver.push(stream, "a")
            driver.run()
        for stream in streams:
            driver.push(stream, "a")
        driver.push(driver.open(other_budget_s, other), "b")
        driver.tick()
        sizes[other_budget_s] = driver.steps[-1].streams
    assert sizes[0.006] == 1
    assert sizes[1.0] >= 7


@pytest.mark.parametrize("fault", ["fail alone", "fail the batch"])
def test_an_exception_ends_only_its_own_stream(fault):
    driver = drive(Echo())
    before, bad, after = (driver.open(1.0) for _ in range(3))
    for stream in (before, bad, after):
        driver.push(stream, "a", fault if stream == bad else "b", "c")
    driver.run()
    assert texts(driver, before) == texts(driver, after) == ["a", "b", "c"]
    assert texts(driver, bad) == ["a"]
    assert isinstance(driver.events(bad)[-1].error, ModelError)
    assert len(driver.scheduler.free_slots("tts:echo")) == 6


def test_a_repeated_input_is_ignored_and_a_stale_one_refused():
    driver = drive(Echo())
    stream = driver.open(1.0)
    first = driver.fences[stream]
    driver.push(stream, "once")
    driver.scheduler.submit(Push(first, "once"))
    driver.run()
    driver.push(stream, "dropped", "dropped", "dropped")
    driver.interrupt(stream)
    driver.push(stream, "new")
    driver.scheduler.submit(Push(first._replace(sequence=99), "stale"))
    driver.run()
    assert [
        (fence.epoch, event.text) for fence, event, _ in driver.outputs[stream] if isinstance(event, TextDelta)
    ] == [(0, "once"), (1, "new")]
    assert "stale" in str(only(Refused, driver.events(stream))[0].error)
    assert [fence.sequence for fence, _, _ in driver.outputs[stream]] == [0, 1, 2]


def test_traffic_for_an_earlier_incarnation_does_not_reach_the_new_one():
    driver = drive(Echo())
    for incarnation in (1, 2):
        driver.scheduler.submit(Open(Fence(0, incarnation), "tts:echo", 1.0))
    driver.scheduler.submit(Push(Fence(0, 1), "old"))
    driver.scheduler.submit(Push(Fence(0, 2), "new"))
    driver.run()
    assert texts(driver, 0) == ["new"]


def test_a_stream_that_is_not_read_pauses_and_the_others_go_on():
    driver = drive(Echo())
    driver.reading = False
    unread, other = driver.open(1.0), driver.open(1.0)
    for _ in range(7):
        driver.push(unread, "x" * (OUTPUT_WINDOW_BYTES // 4))
        driver.run()
    driver.push(other, "hello")
    driver.run()
    assert (len(texts(driver, unread)), texts(driver, other)) == (4, ["hello"])
    driver.scheduler.submit(Acknowledge(driver.fences[unread], OUTPUT_WINDOW_BYTES))
    driver.run()
    assert len(texts(driver, unread)) == 7


def test_input_beyond_the_window_ends_the_stream_with_an_error():
    driver = drive(Echo())
    stream = driver.open(1.0)
    driver.push(stream, *["x" * 1_000_000] * 8)
    driver.run()
    assert isinstance(driver.events(stream)[-1].error, InputError)


def test_slots_run_out_and_come_back():
    driver = drive(Echo(slots=1))
    first, second = driver.open(1.0), driver.open(1.0)
    driver.close(first)
    assert driver.alone(1.0, ["third"]) == [TextDelta("third")]
    assert isinstance(driver.events(second)[0].error, BusyError)


def test_a_batch_shares_its_time_among_its_streams():
    driver = drive(Echo(base_s=0.01))
    streams = [driver.open(1.0) for _ in range(2)]
    for stream in streams:
        driver.push(stream, "a", "b", End())
    driver.run()
    assert [driver.events(stream)[-1].timings_s for stream in streams] == [{"tts.echo": pytest.approx(0.01)}] * 2


@given(
    st.lists(
        st.tuples(st.sampled_from(["push", "push", "tick", "interrupt", "close", "open"]), st.integers(0, 9)),
        max_size=80,
    )
)
def test_any_sequence_keeps_order_leaks_nothing_and_puts_out_nothing_stale(actions):
    driver = drive(Echo(slots=3))
    streams = [driver.open(1.0)]
    for number, (action, pick) in enumerate(actions):
        stream = streams[pick % len(streams)]
        if action == "push":
            driver.push(stream, f"{stream} {driver.fences[stream].epoch} {number:03}")
        elif action == "open":
            streams.append(driver.open([0.1, None][pick % 2]))
        else:
            driver.tick() if action == "tick" else getattr(driver, action)(stream)
    for stream in streams:
        driver.push(stream, End())
    driver.run()
    assert len(driver.scheduler.free_slots("tts:echo")) == 3
    for stream in streams:
        assert only(Closed, driver.events(stream)) == driver.events(stream)[-1:]
        echoes = [(fence, event.text.split()) for fence, event, _ in driver.outputs[stream][:-1]]
        assert all((fence.stream, fence.epoch) == (int(text[0]), int(text[1])) for fence, text in echoes)
        assert [text[2] for _, text in echoes] == sorted({text[2] for _, text in echoes})


class OnADevice(Echo):
    """Its results are not there until they are waited for."""

    def __init__(self, name, log):
        super().__init__(name)
        self.log = log

    def step(self, kind, streams):
        self.log.append(f"start {self.info.name} {len(streams)}")

        def finish():
            self.log.append(f"finish {self.info.name}")
            return Echo.step(self, kind, streams)

        return Pending(lambda: False, finish)


def test_another_models_step_starts_while_a_result_is_on_its_way_and_the_same_kind_waits():
    log = []
    first, second = OnADevice("a", log), OnADevice("b", log)
    driver = drive(first, second)
    streams = [driver.open(0.1, first), driver.open(0.2, second), driver.open(0.3, second)]
    driver.push(streams[0], "x")
    driver.push(streams[1], "y", "y")
    for _ in range(2):
        driver.tick()
    driver.push(streams[2], "z")
    driver.run()
    assert log == ["start a 1", "start b 1", "finish a", "finish b", "start b 2", "finish b"]
    assert [len(driver.events(stream)) for stream in streams] == [1, 2, 1]


def test_a_slot_is_not_freed_while_a_device_is_working_on_it():
    log = []
    driver = drive(OnADevice("a", log))
    stream = driver.open(0.1)
    driver.push(stream, "x")
    driver.tick()
    driver.close(stream)
    assert log == ["start a 1", "finish a"]
    assert not driver.tick()
    assert isinstance(driver.events(stream)[-1], Closed)
