"""A chat endpoint in the place of a chat model: it takes the engine's commands and gives the engine's reports."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Awaitable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Literal

from antiphon.core.errors import AntiphonError, as_antiphon_error
from antiphon.core.events import Closed, Event, Refused
from antiphon.core.inputs import Chat, ChatOptions, End
from antiphon.core.model import ModelInfo
from antiphon.engine.messages import Acknowledge, Close, Command, Fence, Interrupt, Open, Output, Push, size_bytes
from antiphon.frontend.endpoint.completions import Completions
from antiphon.frontend.endpoint.errors import OF_ONE_REQUEST, PASSING, EndpointError, Fault
from antiphon.frontend.endpoint.settings import ChatEndpoint
from antiphon.worker.host import Deliver

log = logging.getLogger(__name__)

_SLOTS = 64  # more than there are transcribers to feed them
_RECHECK_S = 30  # while it is down, so that its recovery shows without a caller


@dataclass
class _RemoteStream:
    options: ChatOptions
    context: Context = field(default_factory=copy_context)  # that of its opening, with the request's id
    task: asyncio.Task[None] | None = None  # the last input's; each waits for the one before
    waited_s: float = 0.0


class RemoteChat:
    """It only waits on sockets, so it runs beside the front end, on a thread of its own."""

    def __init__(self, endpoint: ChatEndpoint, context_tokens: int | None, deliver: Deliver) -> None:
        self.info = ModelInfo(endpoint.name, "llm", _SLOTS, "f32", is_remote=True)
        self._completions, self._deliver = Completions(endpoint, context_tokens), deliver
        self.state: Literal["starting", "ok"] | Fault = "starting"  # as the latest request found it
        self._streams: dict[int, _RemoteStream] = {}  # by incarnation
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop, self._closing = self._runner.get_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="antiphon-endpoint", daemon=True)
        self._thread.start()

    def send(self, command: Command) -> None:
        self._loop.call_soon_threadsafe(self._submit, command)

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is closed already
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        with self._runner as runner:
            runner.run(self._until_closed())
            runner.run(self._completions.close())

    async def _until_closed(self) -> None:
        warming = asyncio.create_task(self._warm_up())
        await self._closing.wait()
        warming.cancel()
        await asyncio.wait([warming])

    async def _warm_up(self) -> None:
        while True:
            if self.state in ("starting", *PASSING):
                await self._attempt("warming up the chat endpoint", self._completions.warm_up())
            await asyncio.sleep(_RECHECK_S)

    async def _attempt(self, what: str, request: Awaitable[None]) -> AntiphonError | None:
        try:
            await request
        except Exception as error:
            cause = str(error).partition(": ")[0]  # the rest is the endpoint's, and may quote the caller
            log.warning("%s failed: %s", what, cause, exc_info=not isinstance(error, AntiphonError))
            if isinstance(error, EndpointError) and not (error.fault in OF_ONE_REQUEST and self.state == "ok"):
                self.state = error.fault
            return as_antiphon_error(error)
        self.state = "ok"
        return None

    def _submit(self, command: Command) -> None:
        fence, stream = command.fence, self._streams.get(command.fence.incarnation)
        match command:
            case Open(options=ChatOptions() as options):
                self._streams[fence.incarnation] = _RemoteStream(options)
            case Push(item=item) if stream:
                self._deliver([Acknowledge(fence, size_bytes(item))])
                if isinstance(item, ChatOptions):
                    stream.options = item
                elif isinstance(item, Chat | End):
                    serving = self._serve(stream, fence, item, stream.options, stream.task)
                    stream.task = self._loop.create_task(serving, context=stream.context.copy())
            case Interrupt() | Close() if stream:
                if stream.task:
                    stream.task.cancel()
                stream.task = None
                if isinstance(command, Close):
                    del self._streams[fence.incarnation]

    async def _serve(
        self,
        stream: _RemoteStream,
        fence: Fence,
        item: Chat | End,
        options: ChatOptions,
        before: asyncio.Task[None] | None,
    ) -> None:
        def emit(event: Event) -> None:
            self._deliver([Output(fence, event)])

        if before:
            await before
        if isinstance(item, End):
            return emit(Closed(None, {"llm.endpoint": stream.waited_s}))
        started = time.monotonic()
        try:
            if error := await self._attempt("a reply", self._completions.reply(item, options, emit)):
                emit(Refused(error))
        finally:
            stream.waited_s += time.monotonic() - started
