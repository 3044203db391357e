"""Keeps a worker process with warm models running."""

import asyncio
import contextlib
import gc
import logging
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import psutil

from antiphon.core.errors import AntiphonError, BusyError, ModelError
from antiphon.core.model import ModelInfo, Role
from antiphon.core.request_id import identified, request_id
from antiphon.frontend.admission import Admission
from antiphon.frontend.catalogue import Catalogue
from antiphon.frontend.client import EngineClient
from antiphon.frontend.endpoint.settings import ChatEndpoint
from antiphon.frontend.session import new_watcher
from antiphon.frontend.voices import VoiceStore
from antiphon.server.calls.directory import Directory
from antiphon.server.metrics import Metrics, StreamWatcher
from antiphon.server.settings import ServerSettings
from antiphon.sessions import CASCADE, Sessions
from antiphon.sessions.config import ModelSource
from antiphon.text.language import identifier
from antiphon.worker.host import Deliver, Fail
from antiphon.worker.process import Worker

log = logging.getLogger(__name__)

Job = Literal["transcription", "speech", "conversation", "duplex"]
_JOBS: dict[Job, tuple[Role, ...]] = {
    "transcription": ("asr",),
    "speech": ("tts",),
    "conversation": CASCADE,
    "duplex": ("duplex",),
}
POLL_S = 0.02  # of a request that waits for a worker or a slot
_WATCH_S = 0.1
_STALLED = 0.25  # of the time after which a worker counts as hung
_MAX_RETRY_S = 30
_NOT_READY = {
    "loading": "the models are loading; try again shortly",
    "stalled": "the engine is not answering; try again shortly",
    "draining": "the server is shutting down; connect again",
}


class Service:
    def __init__(
        self,
        settings: ServerSettings,
        voices: VoiceStore | None = None,
        metrics: Metrics | None = None,
        replica: str = "",
        relay_cores: float = 0,
    ) -> None:
        """Downloads the models if need be. Each live call takes `relay_cores` to get to a replica."""
        self._behind_ray: dict[str, Any] = {"cores": settings.threads, "relay_cores": relay_cores} if replica else {}
        self.calls = Directory(settings, replica)
        self._settings, self._models = settings, {model: settings.source(*model) for model in settings.models}
        settings.warn_of_unused(self._models.values())
        self._naming = settings.catalogue()  # read once, so that a changed file cannot keep a new worker out
        self._voices = voices or VoiceStore(settings.voices_dir)
        self.limits, self.metrics = settings.limits(), metrics or Metrics()
        self.capacity: dict[Job, int] = {}
        self.connections = 0
        self.is_draining = False
        self._client: EngineClient | None = None
        self._worker: Worker | None = None
        self._silent_s = 0.0
        self._stopping = threading.Event()
        self.ready = threading.Event()
        self.metrics.connections.set_function(lambda: self.connections)
        self.metrics.load.set_function(self._load)
        self.metrics.memory.labels("server").set_function(lambda: psutil.Process().memory_info().rss)
        self.metrics.memory.labels("worker").set_function(self._worker_bytes)

    def supervise(self) -> None:
        """Starts a worker, and a new one whenever it dies or hangs, until `stop`. Raises if the first cannot load."""
        retry_s = 0
        while not self._stopping.is_set():
            admission = Admission(
                self._settings.allow_slow, self._settings.max_streams, expects_calls=True, **self._behind_ray
            )
            self._client = client = EngineClient(
                self._start_worker,
                admission,
                self._voices,
                Catalogue(self._naming.aliases, self._naming.pronunciations),
            )
            try:
                for model, source in self._models.items():
                    if not self._stopping.is_set():
                        client.load(source, self._settings.settings(*model))
                if not retry_s:  # only at start-up: a voice that is deleted later must not keep a new worker out
                    client.catalogue.check_aliases(self._voices)
                    if len(client.catalogue.languages_spoken()) > 1:
                        identifier()  # which takes too long for a request to wait for
                    asyncio.run(self.calls.check(Sessions(client)))
                self._silent_s, retry_s = 0, 1
                self._tell_capacity(client)
                if not gc.get_freeze_count():  # a full collection would walk every module in the middle of a call
                    gc.collect()
                    gc.freeze()
                self.ready.set()
                log.info("ready: %s", ", ".join(_label(source, client) for source in self._models.values()))
                self._watch(client)
            except AntiphonError as error:
                if self._stopping.is_set():
                    return
                if not retry_s:
                    raise
                log.error("%s; trying again in %d s", error, retry_s)  # whatever killed the last one may pass
                client.close()
                self._stopping.wait(retry_s)
                retry_s = min(2 * retry_s, _MAX_RETRY_S)
            finally:
                self.ready.clear()
                client.close()

    def stop(self) -> None:
        self.is_draining = True
        if self._worker:
            self._worker.kill(BusyError(_NOT_READY["draining"]))
        self._stopping.set()
        if self._client:
            self._client.close()

    def status(self) -> str:
        if self.is_draining:
            return "draining"
        if not self.ready.is_set() or self._client is None or self._client.error:
            return "loading"
        return "stalled" if self._silent_s > max(1, _STALLED * self.limits.hang_s) else "ok"

    def sessions(self) -> Sessions:
        client, status = self._client, self.status()
        if client is None or status != "ok":
            raise BusyError(_NOT_READY.get(status, _NOT_READY["loading"]))
        return Sessions(client)

    async def running_sessions(self) -> Sessions:
        """For a caller who has been let in. They may finish during a drain, and they wait for a new worker."""
        for _ in range(1 + int(self.limits.queue_s / POLL_S)):
            client = self._client
            if self.ready.is_set() and client and not client.error:
                return Sessions(client)
            if self.is_draining:
                raise BusyError(_NOT_READY["draining"])
            await asyncio.sleep(POLL_S)
        raise BusyError(_NOT_READY["loading"])

    @contextlib.contextmanager
    def counted(self, route: str) -> Iterator[BusyError | None]:
        """Around a connection, for its limit, the drain and the metrics. Gives the refusal if it is one too many."""
        limit, before = self.limits.connections, new_watcher.set(lambda: StreamWatcher(self.metrics, route))
        refusal = BusyError(f"the server has its limit of {limit} connections; try again shortly")
        self.connections += 1
        try:
            with contextlib.nullcontext() if request_id.get() else identified():
                yield refusal if self.connections > limit else None
        finally:
            self.connections -= 1
            new_watcher.reset(before)

    def room(self) -> dict[Job, int]:
        """How many more live callers it would admit now, if all came for one job."""
        client = self.sessions().client
        return _by_job(client, client.admission.room)

    def _start_worker(self, deliver: Deliver, fail: Fail) -> Worker:
        self._worker = Worker(deliver, fail, self.metrics.on_step)
        return self._worker

    def _tell_capacity(self, client: EngineClient) -> None:
        self.capacity = _by_job(client, client.admission.capacity)
        for job, count in self.capacity.items():
            self.metrics.capacity.labels(job).set(count)
        counts = ", ".join(f"{job} {count}" for job, count in self.capacity.items())
        log.info("room for live streams of one kind: %s", counts)
        for model in client.catalogue.of():
            self.metrics.live.labels(model.name).set_function(partial(_open_streams, client, model))
            if model.role in ("asr", "tts") and model is not client.model(model.role):
                log.info("room for live streams of %s: %d", model.name, client.admission.capacity([model]))

    def _load(self) -> float:
        return max(self._client.admission.loads().values(), default=0) if self._client else 0

    def _watch(self, client: EngineClient) -> None:
        """Silence is counted in rounds, so that a machine that was suspended does not seem to have hung."""
        assert self._worker is not None
        pulses = -1
        while not self._stopping.wait(_WATCH_S) and not client.error:
            self._silent_s = self._silent_s + _WATCH_S if pulses == self._worker.pulses else 0
            pulses = self._worker.pulses
            if self._silent_s > self.limits.hang_s:
                self._worker.kill(ModelError(f"the engine's process hung for {self.limits.hang_s:g} s and was ended"))
        if not self.is_draining:
            self.metrics.restarts.inc()
            log.error("%s; starting it again", client.error)
        else:
            self._stopping.wait()

    def _worker_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            if self._worker:
                worker = psutil.Process(self._worker.pid)
                return sum(process.memory_info().rss for process in (worker, *worker.children()))
        return 0


def _open_streams(client: EngineClient, model: ModelInfo) -> int:
    return client.admission.taken[model.key]


def _by_job(client: EngineClient, count: Callable[[list[ModelInfo]], int]) -> dict[Job, int]:
    return {job: count([client.model(role) for role in roles]) for job, roles in _JOBS.items() if client.has(*roles)}


def _label(source: ModelSource, client: EngineClient) -> str:
    model = client.model(source.role, source.name)
    return (
        f"{model.name} (at {source.host})" if isinstance(source, ChatEndpoint) else f"{source.name} ({model.weights})"
    )
