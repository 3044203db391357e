"""The front end of the engine: numbers streams, fences their traffic and keeps both windows."""

import contextvars
import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

from antiphon.core.errors import AntiphonError, BusyError, InputError, ModelError, as_antiphon_error
from antiphon.core.events import Closed, Event
from antiphon.core.inputs import Item, Options
from antiphon.core.model import Loaded, ModelInfo, Role
from antiphon.core.settings import ModelSettings
from antiphon.engine import messages
from antiphon.engine.messages import Acknowledge, Command, Fence, Late, Output, Report, size_bytes
from antiphon.frontend.admission import Admission, Ticket
from antiphon.frontend.catalogue import Catalogue
from antiphon.frontend.endpoint.remote import RemoteChat
from antiphon.frontend.endpoint.settings import ChatEndpoint
from antiphon.frontend.voices import VoiceStore
from antiphon.frontend.waiting import Condition
from antiphon.registry import Located
from antiphon.worker.host import Deliver, Fail

log = logging.getLogger(__name__)


class Backend(Protocol):
    """A `Host` in this process, or a `Worker`."""

    def load(self, located: Located, settings: ModelSettings, measure: bool) -> Loaded: ...
    def send(self, command: Command) -> None: ...
    def close(self) -> None: ...


class Owner(Protocol):
    """Whoever opened a channel. Both calls come with the client's lock held."""

    def on_event(self, channel: "Channel", event: Event) -> None: ...
    def on_room(self) -> None: ...


class EngineClient:
    def __init__(
        self,
        start: Callable[[Deliver, Fail], Backend],
        admission: Admission,
        voices: VoiceStore | None = None,
        catalogue: Catalogue | None = None,
    ) -> None:
        self.voices = voices or VoiceStore()
        self.has_leaked = False
        self._lock = threading.RLock()  # guards all front-end state; nothing waits or computes at length under it
        self.catalogue = catalogue or Catalogue()
        self.error: AntiphonError | None = None  # why the engine is gone
        self.admission = admission
        self._channels: dict[int, Channel] = {}
        self._incarnations = itertools.count()
        self._backend = start(self._deliver, self._fail)
        self._remotes: dict[str, RemoteChat] = {}  # by key

    def load(self, source: Located | ChatEndpoint, settings: ModelSettings, measure: bool = False) -> None:
        """A model is measured if admission needs that, or if asked."""
        if isinstance(source, ChatEndpoint):
            remote = RemoteChat(source, settings.context, self._deliver)
            info, self._remotes = remote.info, self._remotes | {remote.info.key: remote}
        else:
            measure = measure or not self.admission.allow_slow
            info, self.admission.free_bytes = self._backend.load(source, settings, measure)
        self.catalogue.add(info)

    @property
    def models(self) -> dict[str, ModelInfo]:
        return self.catalogue.models

    @property
    def endpoint_state(self) -> str | None:
        """That of the first chat endpoint that is not ok, if there is one. None without an endpoint."""
        return min((remote.state for remote in self._remotes.values()), key=lambda state: state == "ok", default=None)

    def has(self, *roles: Role) -> bool:
        return {model.role for model in self.models.values()} >= set(roles)

    def model(self, role: Role, name: str | None = None) -> ModelInfo:
        self._check_running()
        return self.catalogue.model(role, name)

    def model_for(self, options: Options) -> ModelInfo:
        """Raises `InputError` if that model cannot take them."""
        self._check_running()
        return self.catalogue.settle(options)[0]

    def new_condition(self) -> Condition:
        """For an owner's own state. While it holds this, no event is delivered."""
        return Condition(self._lock)

    def open(self, owner: Owner, wanted: Sequence[tuple[Role, Options]], transport_cores: float = 0) -> list["Channel"]:
        """A channel for each role, or a `BusyError` and none."""
        with self._lock:
            self._check_running()
            settled = [self.catalogue.settle(options) for _, options in wanted]
            live = getattr(wanted[0][1], "live", True)
            ticket = self.admission.reserve([model for model, _ in settled], live, transport_cores)
            return [Channel(self, owner, ticket, model, options) for model, options in settled]

    def close(self) -> None:
        self._fail(ModelError("the engine is closed"))
        self._backend.close()
        for remote in self._remotes.values():
            remote.close()

    def _check_running(self) -> None:
        if self.error:
            raise ModelError(str(self.error))

    def _connect(self, channel: "Channel") -> tuple[Fence, Callable[[Command], None]]:
        number = next(number for number in itertools.count() if number not in self._channels)
        self._channels[number] = channel
        return Fence(number, next(self._incarnations)), self._remotes.get(channel.model.key, self._backend).send

    def _deliver(self, reports: list[Report]) -> None:
        with self._lock:
            for report in reports:
                if isinstance(report, Late):
                    self._shed(report)
                    continue
                channel = self._channels.get(report.fence.stream)
                if channel is None or channel.fence.incarnation != report.fence.incarnation:
                    continue
                try:
                    channel.receive(report)
                except Exception as error:
                    channel.context.copy().run(log.exception, "a stream failed in the front end")
                    channel.fail(as_antiphon_error(error))

    def _shed(self, late: Late) -> None:
        leaving = self.admission.shed(late.excess, late.models)
        cause = f"this machine has fallen {late.late_s:.1f} s behind real time"
        if leaving:
            log.warning("%s; closing the %d newest of its calls", cause, len(leaving))
        for channel in [channel for channel in self._channels.values() if channel.ticket in leaving]:
            channel.fail(BusyError(f"{cause}, so its newest call is closed; try again shortly"))

    def _fail(self, error: AntiphonError) -> None:
        with self._lock:
            self.error = self.error or error
            for channel in list(self._channels.values()):
                channel.fail(self.error)


class Channel:
    """One stream on one model. All but `push` are for its owner, who calls them while holding its condition."""

    def __init__(self, client: EngineClient, owner: Owner, ticket: Ticket, model: ModelInfo, options: Options) -> None:
        self._client, self._owner, self.ticket = client, owner, ticket
        self.context = contextvars.copy_context()  # with the request's id, for work done on other threads
        self.is_open = True
        self._connect(model, options)

    def _connect(self, model: ModelInfo, options: Options) -> None:
        self.model, self._has_input = model, False
        self.fence, self._send = self._client._connect(self)  # the fence is that of the next input
        self._sent_bytes = self._received_bytes = 0  # not acknowledged yet
        self.context.copy().run(self._send, messages.Open(self.fence, model.key, options))

    @property
    def has_room(self) -> bool:
        return self._sent_bytes < messages.INPUT_WINDOW_BYTES

    def push(self, item: Item) -> None:
        """Options that mean another model move the stream to it, and drop what is under way; or raise `BusyError`."""
        with self._client._lock:
            if self.is_open:
                if isinstance(item, Options):
                    model, item = self._client.catalogue.settle(item)
                    if model is not self.model:
                        return self._move(model, item)
                else:
                    self._has_input = True
                self._send(messages.Push(self.fence, item))
                self._sent_bytes += size_bytes(item)
                self.fence = self.fence.next()

    def interrupt(self) -> None:
        """From this moment nothing that was under way gets through, though the engine hears of it a step later."""
        if self.is_open:
            self.fence = self.fence._replace(epoch=self.fence.epoch + 1)
            self._send(messages.Interrupt(self.fence))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._disconnect()
            self._client.admission.release(self.ticket, self.model)

    def fail(self, error: AntiphonError) -> None:
        if self.is_open:
            self.close()
            self._owner.on_event(self, Closed(error))

    def acknowledge(self) -> None:
        """The owner has room for more output."""
        if self.is_open and self._received_bytes >= messages.OUTPUT_WINDOW_BYTES // 4:
            self._send(Acknowledge(self.fence, self._received_bytes))
            self._received_bytes = 0

    def receive(self, report: Output | Acknowledge) -> None:
        if isinstance(report, Acknowledge):
            self._sent_bytes -= report.size_bytes
            return self._owner.on_room()
        self._received_bytes += size_bytes(report.event)
        if isinstance(report.event, Closed):
            self.close()
        elif report.fence.epoch != self.fence.epoch:
            return self._owner.on_room()  # stale; it still has to be acknowledged
        self._owner.on_event(self, report.event)

    def _disconnect(self) -> None:
        self._send(messages.Close(self.fence))
        del self._client._channels[self.fence.stream]

    def _move(self, model: ModelInfo, options: Options) -> None:
        if model.role == "asr" and self._has_input:
            raise InputError(f"{self.model.name} has begun to listen; choose {model.name} before sending audio")
        self._client.admission.exchange(self.ticket, self.model, model)
        self._disconnect()
        self._connect(model, options)
