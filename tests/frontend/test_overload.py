"""Front end and scheduler together on a fake clock, with a model whose frames take a stated time."""

from collections import deque

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from antiphon import BusyError, TextDelta
from antiphon.core.inputs import DuplexOptions, End
from antiphon.core.model import CostProfile, Loaded, ModelInfo, Work
from antiphon.core.settings import ModelSettings
from antiphon.engine.scheduler import Scheduler
from antiphon.frontend.admission import Admission
from antiphon.frontend.client import EngineClient
from antiphon.frontend.session import Session
from antiphon.registry import Located

FRAME_S = 0.08
SLOTS = 8


class FrameStream:
    """A frame's samples are its label, and how many steps it takes."""

    def __init__(self, options):
        self.live, self.frames, self.steps = options.live, deque(), 0

    def wants_input(self):
        return len(self.frames) < 25

    def push(self, item, now):
        if not isinstance(item, End):
            self.frames.append((item, now))

    def next(self, now):
        if self.frames:
            frame, arrived = self.frames[0]
            return Work("frame" if frame[1] == 1 else "hard", 1, arrived + FRAME_S if self.live else None)

    def interrupt(self):
        self.frames, self.steps = deque(), 0

    def record(self):
        self.steps += 1
        if self.steps < self.frames[0][0][1]:
            return []
        self.steps = 0
        return [TextDelta(str(int(self.frames.popleft()[0][0])))]


class Machine:
    """The model and the backend. Each stream's frame was measured at 16 ms, and takes `each_s`."""

    def __init__(self, each_s=0.016, **admission):
        self.info = ModelInfo(
            "frames", "duplex", SLOTS, "f32", 25, FRAME_S, costs=CostProfile((0.24, 0.48, 0.72, 0.96))
        )
        self.now, self.each_s, self.callers = 0.0, each_s, []
        self.scheduler = Scheduler(lambda: self.now)
        self.client = EngineClient(self.start, Admission(**admission, clock=lambda: self.now))
        self.client.load(Located("frames", "moshi", None), ModelSettings())

    def start(self, deliver, _):
        self.deliver, self.send = deliver, self.scheduler.submit
        return self

    def load(self, *_):
        self.scheduler.add_model(self)
        return Loaded(self.info, 10**12)

    def open(self, slot, options):
        return FrameStream(options)

    def step(self, kind, streams):
        self.now += self.each_s * len(streams)
        return [stream.record() for stream in streams]

    def call(self, live=True, paced=True):
        self.callers.append(Caller(self, live, paced))
        return self.callers[-1]

    def run(self, seconds):
        until = self.now + seconds
        while self.now < until:
            for caller in self.callers:
                caller.speak()
            if not self.scheduler.tick(self.now):
                self.now += 0.004
            self.deliver(self.scheduler.take_reports())


class Caller(Session):
    def __init__(self, machine, live, paced):
        self.machine, self.paced, self.next_at = machine, paced, machine.now
        self.sent_at, self.heard, self.lags_s = [], [], []
        super().__init__(machine.client, [("duplex", DuplexOptions(live))])

    def say(self, steps=1):
        self.send(np.array([len(self.sent_at), steps], np.float32))
        self.sent_at.append(min(self.next_at, self.machine.now) if self.paced else self.machine.now)

    def speak(self):
        while self.paced and not self.closed and self.next_at <= self.machine.now:
            self.say()
            self.next_at += FRAME_S

    def handle(self, channel, event):
        self.heard.append(int(event.text))
        self.lags_s.append(self.machine.now - self.sent_at[self.heard[-1]])


def test_the_admitted_calls_hold_beside_a_file_which_takes_what_is_left():
    machine = Machine()
    file, calls = machine.call(live=False, paced=False), [machine.call() for _ in range(4)]
    with pytest.raises(BusyError):
        machine.call()
    for _ in range(2000):
        file.say()
    machine.run(20)
    assert max(lag for call in calls for lag in call.lags_s) < 1.5 * FRAME_S
    assert len(file.heard) == pytest.approx(20 * (1 - 4 * 0.2) / 0.016, rel=0.05)


def test_a_call_whose_frames_take_100_ms_is_told_and_closed_before_it_is_3_s_behind():
    machine = Machine(each_s=0.1)
    call = machine.call()
    machine.run(15)
    assert isinstance(call.closed.error, BusyError)
    assert "behind real time" in str(call.closed.error)
    assert max(call.lags_s) < 3
    assert call.heard == list(range(len(call.heard)))
    with pytest.raises(BusyError, match="just been late"):
        machine.call()


@pytest.mark.parametrize(("each_s", "staying"), [(0.019, 4), (0.023, 3), (0.035, 2), (0.06, 1)])
def test_when_the_machine_slows_down_the_newest_calls_go_and_the_rest_catch_up(each_s, staying):
    machine = Machine(each_s)
    calls = [machine.call() for _ in range(4)]
    machine.run(90)
    assert [call.closed is None for call in calls] == [number < staying for number in range(4)]
    assert all(call.lags_s[-1] < 2 * FRAME_S and max(call.lags_s) < 6 for call in calls[:staying])


def test_with_allow_slow_nobody_is_closed():
    machine = Machine(each_s=0.1, allow_slow=True)
    call = machine.call()
    machine.run(30)
    assert (call.closed, call.lags_s[-1] > 5) == (None, True)


def test_a_stall_closes_no_call():
    machine = Machine()
    calls = [machine.call() for _ in range(4)]
    machine.run(3)
    machine.each_s = 2
    machine.run(0.1)
    machine.each_s = 0.016
    machine.run(60)
    assert all(call.closed is None and max(call.lags_s) > 2 and call.lags_s[-1] < 2 * FRAME_S for call in calls)


@pytest.mark.parametrize("steps", [[1] * 1000, [1000]], ids=["sends at once", "needs far more work"])
def test_a_caller_who_asks_for_more_than_real_time_loses_nothing_and_holds_nobody_up_for_long(steps):
    machine = Machine()
    greedy, calls = machine.call(paced=False), [machine.call() for _ in range(3)]
    for count in steps:
        greedy.say(count)
    machine.run(60)
    assert greedy.heard == list(range(len(steps)))
    assert all(call.closed is None and max(call.lags_s) < 1.2 for call in calls)
    assert np.median([lag for call in calls for lag in call.lags_s[:250]]) < 3 * FRAME_S


def test_a_replacement_gets_its_predecessors_share_and_a_refused_one_leaves_it_alone():
    machine = Machine(max_streams=1)
    first = machine.call()
    second = first.replace_with(machine.call)
    machine.client.admission.free_bytes = 0
    with pytest.raises(BusyError):
        second.replace_with(machine.call)
    assert (first.closed is None, second.closed is None) == (False, True)
    assert machine.client.admission.loads() == {"cpu": 0.24}


class Traffic(RuleBasedStateMachine):
    """Whatever callers do, none hears a stale frame or misses one, each is served, and every slot returns."""

    def __init__(self):
        super().__init__()
        self.machine = Machine()
        self.dropped = {}  # by caller: the labels that it has interrupted

    def pick(self, number):
        callers = [caller for caller in self.machine.callers if not caller.closed]
        return callers[number % len(callers) :][:1] if callers else []

    @rule(live=st.booleans(), paced=st.booleans())
    def join(self, live, paced):
        try:
            self.dropped[self.machine.call(live, paced)] = set()
        except BusyError:
            assert self.machine.callers

    @rule(number=st.integers(0, 9), frames=st.integers(1, 60), steps=st.sampled_from([1, 1, 1, 3]))
    def burst(self, number, frames, steps):
        for caller in self.pick(number) * frames:
            caller.say(steps)

    @rule(number=st.integers(0, 9))
    def interrupt(self, number):
        for caller in self.pick(number):
            caller.channels[0].interrupt()
            self.dropped[caller] |= set(range(len(caller.sent_at))) - set(caller.heard)

    @rule(number=st.integers(0, 9))
    def cancel(self, number):
        for caller in self.pick(number):
            caller.cancel()

    @rule(seconds=st.sampled_from([0.001, 0.1, 1, 5]), each_s=st.sampled_from([0.016, 0.016, 0.1]))
    def wait(self, seconds, each_s):
        self.machine.each_s = each_s
        self.machine.run(seconds)

    @invariant()
    def frames_come_in_order_and_only_interrupted_ones_are_missing(self):
        for caller, dropped in self.dropped.items():
            owed = [label for label in range(len(caller.sent_at)) if label not in dropped]
            assert caller.heard == owed[: len(caller.heard)]

    @invariant()
    def both_sides_count_the_same_slots(self):
        taken = self.machine.client.admission.taken["duplex:frames"]
        assert taken == SLOTS - len(self.machine.scheduler.free_slots("duplex:frames"))
        assert taken == sum(not caller.closed for caller in self.machine.callers)

    def teardown(self):
        self.machine.each_s = 0.001
        staying = [caller for caller in self.machine.callers if not caller.closed]
        for caller in staying:
            caller.paced = False
            caller.finish()
        for _ in range(100):
            self.machine.run(0 if all(caller.closed for caller in staying) else 0.5)
        for caller in staying:
            assert caller.closed.error or len(caller.heard) + len(self.dropped[caller]) == len(caller.sent_at)
        assert (self.machine.client.admission.taken, len(self.machine.scheduler.free_slots("duplex:frames"))) == (
            {},
            SLOTS,
        )


TestTraffic = Traffic.TestCase
TestTraffic.settings = settings(max_examples=30, stateful_step_count=30)
