"""Runs schedulers on threads: one lane for all models whose steps are short, and one for each whose steps are not."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from antiphon import registry
from antiphon.core.errors import AntiphonError, as_antiphon_error
from antiphon.core.model import Loaded, Model
from antiphon.core.settings import ModelSettings
from antiphon.engine.messages import Command, Open, Report
from antiphon.engine.scheduler import Scheduler, Step

log = logging.getLogger(__name__)

Deliver = Callable[[list[Report]], None]
Fail = Callable[[AntiphonError], None]


def all_of(waiting: "queue.SimpleQueue[Any]") -> list[Any]:
    """For its only reader."""
    return [waiting.get() for _ in range(waiting.qsize())]


class _Lane:
    def __init__(self, deliver: Deliver, fail: Fail, on_step: Callable[[Step], None] | None) -> None:
        from antiphon.kernels.cuda import devices

        self.inbox: queue.SimpleQueue[Command | tuple[Model, bool, Future[None]] | None] = queue.SimpleQueue()
        self._scheduler = Scheduler(time.monotonic, on_step, devices.check_alive)
        self._deliver, self._fail = deliver, fail
        self.has_moved = self.is_waiting = False
        self.thread = threading.Thread(target=self._run, name="antiphon-lane", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        from antiphon.kernels import backend

        try:
            backend.adopt_thread()
            busy = False
            while self._take_commands(wait=not busy):
                busy = self._scheduler.tick(time.monotonic())
                self.has_moved = True
                if reports := self._scheduler.take_reports():
                    self._deliver(reports)
        except Exception as error:
            log.exception("the engine stopped")
            self._fail(as_antiphon_error(error))

    def _take_commands(self, wait: bool) -> bool:
        """Those that came together with the one it waited for are taken too, so that they share a step."""
        self.is_waiting = wait
        messages = [self.inbox.get()] if wait else []
        self.is_waiting = False
        for message in messages + all_of(self.inbox):
            match message:
                case None:
                    return False
                case (model, measure, warm):
                    try:
                        model.warm_up()
                        if measure:
                            model.info = replace(model.info, costs=model.measure())
                        self._scheduler.add_model(model)
                        warm.set_result(None)
                    except Exception as error:
                        warm.set_exception(as_antiphon_error(error))
                case command:
                    self._scheduler.submit(command)
        return True


class Host:
    """`deliver` gets each step's reports, on that lane's thread. `fail` is told if a lane stops."""

    def __init__(self, deliver: Deliver, fail: Fail, on_step: Callable[[Step], None] | None = None) -> None:
        self._new_lane = lambda: _Lane(deliver, fail, on_step)
        self._shared_lane: _Lane | None = None
        self._model_lanes: dict[str, _Lane] = {}
        self._stream_lanes: dict[int, _Lane] = {}  # stream numbers are reused, so this stays small

    def load(self, located: registry.Located, settings: ModelSettings, measure: bool) -> Loaded:
        """Returns once the model is warm."""
        from antiphon.loading import memory

        model = registry.load(located, settings)
        if model.info.own_lane:
            lane = self._new_lane()
        else:
            lane = self._shared_lane = self._shared_lane or self._new_lane()
        self._model_lanes[model.info.key] = lane
        warm: Future[None] = Future()
        lane.inbox.put((model, measure, warm))
        warm.result()
        return Loaded(model.info, memory.free_host_bytes())

    def send(self, command: Command) -> None:
        if isinstance(command, Open):
            self._stream_lanes[command.fence.stream] = self._model_lanes[command.model]
        self._stream_lanes[command.fence.stream].inbox.put(command)

    def has_moved(self) -> bool:
        """Whether every lane is waiting for work, or has finished a step since this was last true."""
        lanes = list(self._model_lanes.values())
        if not all(lane.is_waiting or lane.has_moved for lane in lanes):
            return False
        for lane in lanes:
            lane.has_moved = False
        return True

    def close(self) -> None:
        lanes = set(self._model_lanes.values())
        for lane in lanes:
            lane.inbox.put(None)
        for lane in lanes:
            lane.thread.join()
        self._shared_lane, self._model_lanes, self._stream_lanes = None, {}, {}
