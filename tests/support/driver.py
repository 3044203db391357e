"""Runs a scheduler on a fake clock, with no threads."""

import itertools
from collections import defaultdict

from antiphon.core.events import Closed
from antiphon.core.inputs import End
from antiphon.engine.messages import Acknowledge, Close, Fence, Interrupt, Open, Output, Push, size_bytes
from antiphon.engine.scheduler import Scheduler


class Driver:
    def __init__(self, *models):
        self.now = 0.0
        self.steps = []
        self.scheduler = Scheduler(lambda: self.now, self.steps.append)
        self.model = models[0]
        for model in models:
            self.scheduler.add_model(model)
        self.outputs = defaultdict(list)  # by stream: (fence, event, time)
        self.reading = True
        self.fences = {}
        self._numbers = itertools.count()

    def open(self, options, model=None, snapshot=None):
        stream = next(self._numbers)
        self.fences[stream] = Fence(stream, stream)
        self.scheduler.submit(Open(self.fences[stream], (model or self.model).info.key, options, snapshot))
        return stream

    def push(self, stream, *items):
        for item in items:
            fence = self.fences[stream]
            self.scheduler.submit(Push(fence, item))
            self.fences[stream] = fence._replace(sequence=fence.sequence + 1)

    def interrupt(self, stream):
        self.fences[stream] = self.fences[stream]._replace(epoch=self.fences[stream].epoch + 1)
        self.scheduler.submit(Interrupt(self.fences[stream]))

    def close(self, stream):
        self.scheduler.submit(Close(self.fences[stream]))

    def tick(self):
        busy = self.scheduler.tick(self.now)
        for report in self.scheduler.take_reports():
            if isinstance(report, Output):
                self.outputs[report.fence.stream].append((report.fence, report.event, self.now))
                if self.reading:
                    self.scheduler.submit(Acknowledge(report.fence, size_bytes(report.event)))
        return busy

    def run(self):
        while self.tick():
            pass

    def play(self, stream, samples, packet=1600):
        """16 kHz audio in real time, on a machine that takes no time to compute."""
        for at in range(0, len(samples), packet):
            self.now += len(samples[at : at + packet]) / 16_000
            self.push(stream, samples[at : at + packet])
            self.run()

    def events(self, stream):
        return [event for _, event, _ in self.outputs[stream]]

    def finish(self, stream):
        self.push(stream, End())
        self.run()
        *events, closed = self.events(stream)
        assert isinstance(closed, Closed)
        assert closed.error is None
        return events

    def alone(self, options, items):
        stream = self.open(options)
        for item in items:
            self.push(stream, item)
            self.run()
        return self.finish(stream)
