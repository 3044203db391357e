"""The front end of the engine: numbers streams, fences their traffic and keeps both windows."""

import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from antiphon.core.errors import AntiphonError, BusyError, InputError, ModelError, as_antiphon_error
from antiphon.core.events import Closed, Event
from antiphon.core.inputs import (
    MAX_STYLE_CHARS,
    CodecOptions,
    DuplexOptions,
    Item,
    Options,
    SpeakOptions,
    TranscribeOptions,
    check_prompt,
)
from antiphon.core.languages import language_code
from antiphon.core.model import Loaded, ModelInfo, Role
from antiphon.core.settings import ModelSettings
from antiphon.engine import messages
from antiphon.engine.messages import Acknowledge, Command, Fence, Late, Output, Report, size_bytes
from antiphon.frontend.admission import Admission, Ticket
from antiphon.frontend.endpoint.remote import RemoteChat
from antiphon.frontend.endpoint.settings import ChatEndpoint
from antiphon.frontend.voices import VoiceStore
from antiphon.registry import JOBS, Located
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
        self, start: Callable[[Deliver, Fail], Backend], admission: Admission, voices: VoiceStore | None = None
    ) -> None:
        self.voices = voices or VoiceStore()
        self.has_leaked = False
        self._lock = threading.RLock()  # guards all front-end state; nothing waits or computes at length under it
        self.models: dict[str, ModelInfo] = {}  # by key; the first of a role is its default
        self.error: AntiphonError | None = None  # why the engine is gone
        self.admission = admission
        self._channels: dict[int, Channel] = {}
        self._incarnations = itertools.count()
        self._backend = start(self._deliver, self._fail)
        self._remote: RemoteChat | None = None

    def load(self, source: Located | ChatEndpoint, settings: ModelSettings, measure: bool = False) -> None:
        """A model is measured if admission needs that, or if asked."""
        if isinstance(source, ChatEndpoint):
            self._remote = RemoteChat(source, settings.context, self._deliver)
            info = self._remote.info
        else:
            measure = measure or not self.admission.allow_slow
            info, self.admission.free_bytes = self._backend.load(source, settings, measure)
        self.models = self.models | {info.key: info}  # other threads may be reading it

    @property
    def endpoint_state(self) -> str | None:
        """None unless the chat model is an endpoint."""
        return self._remote.state if self._remote else None

    def has(self, *roles: Role) -> bool:
        return {model.role for model in self.models.values()} >= set(roles)

    def model(self, role: Role) -> ModelInfo:
        if self.error:
            raise ModelError(str(self.error))
        for model in self.models.values():
            if model.role == role:
                return model
        raise InputError(f"there is no model to {JOBS[role]} with: {role} is switched off")

    def new_condition(self) -> threading.Condition:
        """For an owner's own state. While it holds this, no event is delivered."""
        return threading.Condition(self._lock)

    def open(self, owner: Owner, wanted: Sequence[tuple[Role, Options]], transport_cores: float = 0) -> list["Channel"]:
        """A channel for each role, or a `BusyError` and none."""
        with self._lock:
            models = [self.model(role) for role, _ in wanted]
            settings = [checked(options, model) for (_, options), model in zip(wanted, models, strict=True)]
            ticket = self.admission.reserve(models, getattr(settings[0], "live", True), transport_cores)
            channels = []
            for model, options in zip(models, settings, strict=True):
                number = next(number for number in itertools.count() if number not in self._channels)
                fence = Fence(number, next(self._incarnations))
                send = self._remote.send if self._remote and model is self._remote.info else self._backend.send
                self._channels[number] = Channel(self, send, owner, ticket, model, fence)
                send(messages.Open(fence, model.key, options))
                channels.append(self._channels[number])
            return channels

    def close(self) -> None:
        self._fail(ModelError("the engine is closed"))
        self._backend.close()
        if self._remote:
            self._remote.close()

    def _release(self, channel: "Channel") -> None:
        self.admission.release(channel.ticket, channel.model)
        del self._channels[channel.fence.stream]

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
                    log.exception("a stream failed in the front end")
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

    def __init__(
        self,
        client: EngineClient,
        send: Callable[[Command], None],
        owner: Owner,
        ticket: Ticket,
        model: ModelInfo,
        fence: Fence,
    ) -> None:
        self._client, self._send, self._owner = client, send, owner
        self.ticket, self.model = ticket, model
        self.fence = fence  # of the next input
        self.is_open = True
        self._sent_bytes = self._received_bytes = 0  # not acknowledged yet

    @property
    def has_room(self) -> bool:
        return self._sent_bytes < messages.INPUT_WINDOW_BYTES

    def push(self, item: Item) -> None:
        with self._client._lock:
            if self.is_open:
                item = checked(item, self.model) if isinstance(item, Options) else item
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
            self._send(messages.Close(self.fence))
            self._client._release(self)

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


def checked(options: Options, model: ModelInfo) -> Options:
    """The options in the model's own spelling, or an `InputError`."""
    if isinstance(options, TranscribeOptions):
        return replace(options, language=language_code(options.language, model.languages))
    if isinstance(options, SpeakOptions | DuplexOptions) and options.voice not in (None, *model.voices):
        own = "the saved ones, which `antiphon voices list` names" if model.clip_rate else "only its own"
        raise InputError(f"{model.name} has no voice {options.voice!r}; it has {', '.join(model.voices[:20]) or own}")
    if isinstance(options, SpeakOptions) and model.clip_rate:
        check_prompt("instructions", options.instructions, MAX_STYLE_CHARS)
    if isinstance(options, CodecOptions) and options.codebooks not in range(1, model.codebooks + 1):
        raise InputError(f"codebooks must be from 1 to {model.codebooks}, not {options.codebooks!r}")
    return options
