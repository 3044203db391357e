"""What an operator sees: Prometheus metrics, and a log line for each stream. Neither holds what anyone said."""

import bisect
import contextvars
import logging
import secrets
import time
from collections import deque
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from antiphon.core import events
from antiphon.core.errors import AntiphonError
from antiphon.core.inputs import Item
from antiphon.engine.scheduler import Step
from antiphon.frontend.client import Channel
from antiphon.frontend.endpoint.errors import EndpointError
from antiphon.frontend.session import Watcher
from antiphon.server.errors import describe

log = logging.getLogger(__name__)

_STEP_S = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56)
_WAIT_S = (0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30)
_REMEMBERED = 4096  # packets, and deltas; words older than that are left out of the lag


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(name, help, labels, "antiphon", registry=registry)

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(name, help, labels, "antiphon", registry=registry)

        def histogram(name: str, help: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(name, help, labels, "antiphon", registry=registry, buckets=buckets)

        gauge("info", "Always 1.", "version").labels(version("antiphon")).set(1)
        self.live = gauge("streams_live", "Open streams.", "model")
        self.capacity = gauge("capacity", "Live streams of this kind that would be admitted with no others.", "job")
        self.load = gauge("load", "The share of the busiest device's time that live streams have been promised.")
        self.admitted = counter("streams_admitted", "Streams that were opened.", "model")
        self.refused = counter("streams_refused", "Callers turned away for lack of room.")
        self.failed = counter("streams_failed", "Admitted callers whose stream ended in an error.", "code")
        self.replies_failed = counter("replies_failed", "Replies of a conversation that failed.", "cause")
        self.files_waiting = gauge("files_waiting", "Uploads and whole speech requests that wait for a slot.")
        self.step_s = histogram("step_seconds", "The time of one step.", _STEP_S, "model", "stage")
        self.batch = histogram("batch_size", "Streams in one step.", [2**n for n in range(8)], "model", "stage")
        self.missed = counter("deadlines_missed", "Streams that were due before their step ended.", "model", "stage")
        self.word_lag_s = histogram("word_lag_seconds", "From a live word's last audio to its text.", _WAIT_S, "model")
        self.first_audio_s = histogram("first_audio_seconds", "From text or a turn's end to audio.", _WAIT_S, "route")
        self.memory = gauge("memory_bytes", "Resident memory.", "process")
        self.connections = gauge("connections", "Requests, sockets and calls that wait to be resumed.")
        self.restarts = counter("worker_restarts", "Workers that died or hung.")
        self._of_stage: dict[tuple[str, str], tuple[Histogram, Histogram, Counter]] = {}  # `labels` is slow

    async def page(self) -> bytes:
        return generate_latest(self.registry)

    def on_step(self, step: Step) -> None:
        if (key := (step.model, step.kind)) not in self._of_stage:
            self._of_stage[key] = self.step_s.labels(*key), self.batch.labels(*key), self.missed.labels(*key)
        step_s, batch, missed = self._of_stage[key]
        step_s.observe(step.seconds)
        batch.observe(step.streams)
        if step.missed:
            missed.inc(step.missed)


class StreamWatcher(Watcher):
    def __init__(self, metrics: Metrics, route: str) -> None:
        self._metrics, self._route, self._id = metrics, route, f"stream_{secrets.token_hex(6)}"
        self._started, self._context = time.monotonic(), contextvars.copy_context()  # it logs from other threads too
        self._channels: Sequence[Channel] = ()
        self._is_live = self._is_speaking = False
        self._asked: float | None = None  # when the audio that is awaited was asked for
        self._heard_s, self._letters, self._failed_replies = 0.0, 0, 0
        self._arrivals: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)  # seconds of audio so far, and when
        self._deltas: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED)  # letters of the turn so far, and when

    def on_refused(self, error: AntiphonError) -> None:
        self._metrics.refused.inc()
        self._log("refused", reason=str(error))

    def on_open(self, channels: Sequence[Channel], live: bool) -> None:
        self._channels, self._is_live, models = channels, live, [channel.model for channel in channels]
        for model in models:
            self._metrics.admitted.labels(model.name).inc()
        self._log("opened", models=",".join(model.name for model in models))

    def on_input(self, item: Item) -> None:
        if isinstance(item, str):
            self._ask()
        elif isinstance(item, np.ndarray):
            self._heard_s += item.size / self._channels[0].model.sample_rate
            self._arrivals.append((self._heard_s, time.monotonic()))

    def on_output(self, event: events.Event) -> None:
        match event:
            case events.Audio() if self._asked is None:  # nearly all, so it comes first
                return
            case events.TextDelta(text):
                self._letters += _letters(text)
                self._deltas.append((self._letters, time.monotonic()))
            case events.Transcript():
                if self._is_live:
                    self._observe_lags(event)
                self._letters = 0
                self._deltas.clear()
            case events.TurnEnded():
                self._asked = time.monotonic()
            case events.ReplyStarted():
                self._ask()
            case events.Audio() if self._asked is not None:
                self._metrics.first_audio_s.labels(self._route).observe(time.monotonic() - self._asked)
                self._asked, self._is_speaking = None, True
            case events.OutputEnded() | events.ReplyEnded() | events.Restarted():
                self._asked, self._is_speaking = None, False
        if isinstance(event, events.ReplyEnded) and event.error:
            cause = event.error.fault if isinstance(event.error, EndpointError) else describe(event.error)["code"]
            self._failed_replies += 1
            self._metrics.replies_failed.labels(cause).inc()
            self._log("reply_failed", cause=cause)

    def on_end(self, error: AntiphonError | None) -> None:
        outcome = "reply_failed" if self._failed_replies else "ok"
        if error:
            outcome = describe(error)["code"]  # not the message, which may quote the caller
            self._metrics.failed.labels(outcome).inc()
        seconds = round(time.monotonic() - self._started, 3)
        self._log("closed", outcome=outcome, seconds=seconds, audio_in_s=round(self._heard_s, 3))

    def _ask(self) -> None:
        if self._asked is None and not self._is_speaking:
            self._asked = time.monotonic()

    def _observe_lags(self, transcript: events.Transcript) -> None:
        """Only the final transcript has the words' times, so each is matched with the delta that completed it."""
        arrivals, deltas, letters = list(self._arrivals), list(self._deltas), 0
        for word in transcript.words if arrivals and deltas else ():
            letters += _letters(word.text)
            heard, told = bisect.bisect_left(arrivals, (word.end_s,)), bisect.bisect_left(deltas, (letters,))
            if heard or len(arrivals) < _REMEMBERED:
                lag_s = deltas[min(told, len(deltas) - 1)][1] - arrivals[min(heard, len(arrivals) - 1)][1]
                self._metrics.word_lag_s.labels(self._channels[0].model.name).observe(max(0, lag_s))

    def _log(self, event: str, **fields: object) -> None:
        self._context.copy().run(log_event, event, stream=self._id, route=self._route, **fields)


def log_event(event: str, **fields: object) -> None:
    """The log writes it as JSON."""
    is_trouble = event.endswith(("refused", "failed")) or fields.get("outcome") in ("model_error", "server_busy")
    log.log(logging.WARNING if is_trouble else logging.INFO, {"event": event, **fields})


def _letters(text: str) -> int:
    return len("".join(text.split()))
