"""Keeps a worker process with warm models running, and maps the names that clients send onto those models."""

import asyncio
import contextlib
import gc
import logging
import re
import threading
from collections.abc import Callable

import psutil
from starlette.requests import HTTPConnection

from antiphon.core.errors import AntiphonError, BusyError, ModelError
from antiphon.core.inputs import SpeakOptions
from antiphon.core.model import ModelInfo, Role
from antiphon.frontend.client import EngineClient
from antiphon.frontend.endpoint.settings import ChatEndpoint
from antiphon.frontend.session import new_watcher
from antiphon.frontend.speech import with_name
from antiphon.frontend.voices import VoiceStore
from antiphon.registry import SHORT_NAMES, Located
from antiphon.server.errors import RequestError
from antiphon.server.metrics import Metrics
from antiphon.server.settings import ServerSettings
from antiphon.worker.host import Deliver, Fail
from antiphon.worker.process import Worker

log = logging.getLogger(__name__)

_OPENAI_MODEL = re.compile(r"whisper-1|tts-1.*|gpt-.*")
_OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()  # noqa: SIM905
_JOBS: dict[str, tuple[Role, ...]] = {
    "transcription": ("asr",),
    "speech": ("tts",),
    "conversation": ("asr", "llm", "tts"),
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
        self, settings: ServerSettings, voices: VoiceStore | None = None, metrics: Metrics | None = None
    ) -> None:
        """Downloads the models if need be."""
        self._models, self._options, self._new_admission = settings.models(), settings.options(), settings.admission
        self._voices = voices or VoiceStore(settings.voices_dir)
        self.limits, self.metrics = settings.limits(), metrics or Metrics()
        self.capacity: dict[str, int] = {}  # by job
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
            self._client = client = EngineClient(self._start_worker, self._new_admission(), self._voices)
            try:
                for located in self._models:
                    if not self._stopping.is_set():
                        client.load(located, self._options)
                self._silent_s, retry_s = 0, 1
                self._tell_capacity(client)
                if not gc.get_freeze_count():  # a full collection would walk every module in the middle of a call
                    gc.collect()
                    gc.freeze()
                self.ready.set()
                log.info("ready: %s", ", ".join(_label(source, client) for source in self._models))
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

    def client(self) -> EngineClient:
        client, status = self._client, self.status()
        if client is None or status != "ok":
            raise BusyError(_NOT_READY.get(status, _NOT_READY["loading"]))
        return client

    async def running_client(self) -> EngineClient:
        """For a caller who has been let in. They may finish during a drain, and they wait for a new worker."""
        for _ in range(1 + int(self.limits.queue_s / POLL_S)):
            client = self._client
            if self.ready.is_set() and client and not client.error:
                return client
            if self.is_draining:
                raise BusyError(_NOT_READY["draining"])
            await asyncio.sleep(POLL_S)
        raise BusyError(_NOT_READY["loading"])

    def room(self) -> dict[str, int]:
        """How many more live callers it would admit now, if all came for one job."""
        client = self.client()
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

    def _load(self) -> float:
        if self._client is None:
            return 0
        with self._client.lock:
            return max(self._client.admission.loads().values(), default=0)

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


def _by_job(client: EngineClient, count: Callable[[list[ModelInfo]], int]) -> dict[str, int]:
    with client.lock:
        jobs = {job: roles for job, roles in _JOBS.items() if client.models.keys() >= set(roles)}
        return {job: count([client.models[role] for role in roles]) for job, roles in jobs.items()}


def _label(source: Located | ChatEndpoint, client: EngineClient) -> str:
    if isinstance(source, ChatEndpoint):
        return f"{client.models['llm'].name} (at {source.host})"
    return f"{source.name} ({client.models[source.role].weights})"


def client_of(connection: HTTPConnection) -> EngineClient:
    service: Service = connection.app.state.service
    try:
        if refusal := connection.scope.get("refusal"):
            raise refusal
        return service.client()
    except BusyError as error:
        if connection.scope.get("method") != "GET":  # which opens no stream
            new_watcher.get()().on_refused(error)
        raise


async def running_client_of(connection: HTTPConnection) -> EngineClient:
    """After `client_of` and a wait for the caller, in which the worker may have been replaced."""
    service: Service = connection.app.state.service
    return await service.running_client()


def check_model(name: str | None, client: EngineClient, *roles: Role) -> None:
    """Any of OpenAI's names means the loaded model. Another model's name is refused, not silently replaced."""
    loaded = [info.name for role, info in client.models.items() if role in roles]
    if name and not _OPENAI_MODEL.fullmatch(name) and _source(name) not in map(_source, loaded):
        message = f"the model {name!r} is not loaded for this route; use {' or '.join(loaded) or 'another server'}"
        raise RequestError(message, "model_not_found", "model", 404)


def _source(name: str) -> str:
    return SHORT_NAMES[name][1] if name in SHORT_NAMES else name


def with_wire_voice(options: SpeakOptions, client: EngineClient, voice: str | dict[str, str] | None) -> SpeakOptions:
    """A saved voice may take one of OpenAI's names, since some clients allow no others."""
    model, name = client.model("tts"), voice.get("id", "") if isinstance(voice, dict) else voice
    if not (name and model.clip_rate and name in client.voices):
        name = None if name == "default" and name not in model.voices else voice_name(voice, model)
    elif options.reference:  # clients must name a voice, so the recording that they sent has the last word
        return options
    return with_name(options, client, name)


def voice_name(voice: str | dict[str, str] | None, model: ModelInfo) -> str | None:
    """OpenAI's voices all mean the model's default one."""
    name = voice.get("id", "") if isinstance(voice, dict) else voice
    name = name.removesuffix(".pt") if name else None  # PersonaPlex's clients name its presets by their files
    return None if name in _OPENAI_VOICES and name not in model.voices else name
