"""A conversation with the cascade: a stream that can also be steered, and that runs the agent's tools."""

import asyncio
import functools
import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from antiphon.agent.agenda import Cue
from antiphon.agent.cascade import Cascade
from antiphon.agent.history import Entry
from antiphon.agent.responder import CallAdded
from antiphon.agent.tools import ToolError, run_tool
from antiphon.core.errors import InputError
from antiphon.core.events import Event, Internal, ToolCall
from antiphon.core.inputs import check_prompt, check_range
from antiphon.library.functions import Function, functions_of, offered
from antiphon.library.messages import described
from antiphon.library.stream import Stream

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ToolResult(Event):
    """A tool has been run. A reply follows once all that were called together have."""

    name: str
    arguments: str  # JSON, as the chat model wrote it
    result: str  # what the chat model is told
    error: BaseException | None = None  # why it failed


class Conversation(Stream):
    """Made by `Engine.open_conversation`. Any thread or task may steer it, and none of these methods waits."""

    _session: Cascade

    def __init__(self, session: Cascade, functions: dict[str, Function], tool_timeout_s: float) -> None:
        super().__init__(session)
        self._functions, self._tool_timeout_s = functions, tool_timeout_s
        self._running: set[Future[str]] = set()

    @property
    def history(self) -> list[dict[str, Any]]:
        """What has been said so far, as `open_conversation` takes it."""
        return [described(message) for message in self._session.history.paired() if message.content or message.call]

    def say(self, text: str) -> None:
        """The agent says exactly this, once nobody is speaking."""
        self._session.cue(Cue(script=checked_text("the text to say", text)))

    def send(self, text: str) -> None:
        """A typed message from the person. It is answered once nobody is speaking."""
        self._session.check_open()
        self._session.cue(Cue(message=Entry("user", checked_text("the message", text))))

    def update(self, *, prompt: str | None = None, tools: Iterable[Callable[..., object]] | None = None) -> None:
        """From the next reply on. What is left out stays as it is."""
        functions = self._functions if tools is None else functions_of(tools)
        options = self._session.options
        instructions = options.reply.instructions if prompt is None else prompt
        reply = replace(options.reply, instructions=instructions, tools=offered(functions))
        self._functions = functions
        self._session.configure(replace(options, reply=reply))

    def interrupt(self, played_s: float | None = None) -> None:
        """Stops the reply under way. With `played_s`, the history keeps only so much of the latest reply."""
        if played_s is None:
            self._session.cancel_reply()
        else:
            check_range("played_s", played_s, 0, float("inf"))
            self._session.played(played_s)

    def cancel(self) -> None:
        super().cancel()
        for running in self._running.copy():
            running.cancel()

    def _note(self, event: Internal, loop: asyncio.AbstractEventLoop | None) -> None:
        if isinstance(event, CallAdded) and (call := event.entry.call):
            run = run_tool(self._functions.get(call.name), call.arguments, self._session.rounds, self._tool_timeout_s)
            self._running.add(running := asyncio.run_coroutine_threadsafe(run, loop or _shared_loop()))
            running.add_done_callback(functools.partial(self._report, call))

    def _report(self, call: ToolCall, running: Future[str]) -> None:
        self._running.discard(running)
        if self._session.closed:
            return
        cause: BaseException | None = None
        try:
            result = running.result()
        except Exception as error:
            failure = error if isinstance(error, ToolError) else ToolError("the tool was cancelled")
            result, cause = failure.result, failure.__cause__ or failure
            log.warning("the tool %.64r failed: %s", call.name, failure, exc_info=failure.__cause__)
        self._session.add_result(Entry("tool", result, call), ToolResult(call.name, call.arguments, result, cause))


def checked_text(name: str, text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{name} must be a string that is not empty")
    check_prompt(name, text)
    return text


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """For readers that have none. It stays, since an async tool may keep connections that are bound to it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="antiphon-tools", daemon=True).start()
    return loop
