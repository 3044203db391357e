"""What a client would do, where there is none: greet, run tools, pass on keys, apologise and hang up."""

import asyncio
import contextlib
import time
from functools import partial
from typing import TYPE_CHECKING

import httpx

from antiphon.agent.tools import ToolError, run_tool
from antiphon.core.errors import InputError
from antiphon.server.calls.agent_file import END_CALL, Agent
from antiphon.server.calls.cascade import SCRIPTED, CascadeHandler
from antiphon.server.calls.line import FRAME_S
from antiphon.server.calls.tools import post
from antiphon.server.metrics import log_event
from antiphon.server.protocol import Json
from antiphon.server.tasks import first_of

if TYPE_CHECKING:
    from antiphon.server.calls.call import Call

_KEY_PAUSE_S, _MAX_KEYS = 1.5, 64
_LATE_PLAYBACK_S = 3


class Actions:
    def __init__(self, call: "Call", handler: CascadeHandler, agent: Agent, http: httpx.AsyncClient | None) -> None:
        self._call, self._handler, self._agent, self._http = call, handler, agent, http
        self._done: asyncio.Queue[Json] = asyncio.Queue()  # responses
        self._keys: asyncio.Queue[str] = asyncio.Queue(4 * _MAX_KEYS)
        self._rounds = 0
        self._served_ids: set[str] = set()

    def note(self, event: Json) -> None:
        match event:
            case {"type": "response.done", "response": {"conversation_id": str()} as response}:
                self._done.put_nowait(response)
            case {"type": "conversation.item.added", "item": {"role": "user"}}:
                self._rounds = 0
            case {"type": "response.output_item.added", "item": {"name": name, "call_id": call_id}}:
                # With no client to run it, a name that the chat model made up is ours to refuse.
                if any(name == tool.name for tool in self._agent.functions) or not self._call.has_subscribers:
                    self._served_ids.add(call_id)

    def for_caller(self, event: Json) -> Json | None:
        """Without the tools that are run here. The caller's client would try to run them too."""
        if self._is_served(event.get("item", event)):
            return None
        if event["type"] == "response.done":
            output = [item for item in event["response"]["output"] if not self._is_served(item)]
            return event | {"response": event["response"] | {"output": output}}
        return event

    def press(self, key: str) -> None:
        if self._handler.is_interruptible:
            self._handler.stop_reply()
            self._call.stop_playback()
        with contextlib.suppress(asyncio.QueueFull):
            self._keys.put_nowait(key)

    async def run(self) -> None:
        """Until the agent hangs up."""
        self._handler.say(self._agent.greeting)
        await first_of(self._act(), self._pass_on_keys())

    def _is_served(self, item: Json) -> bool:
        return item.get("call_id") in self._served_ids

    async def _act(self) -> None:
        while True:
            response = await self._done.get()
            calls = [item for item in response["output"] if item["type"] == "function_call"]
            if response["status"] == "failed" and response["metadata"] != SCRIPTED:
                self._handler.say(self._agent.apology)
            if not (served := [item for item in calls if self._is_served(item)]):
                continue
            self._rounds += 1
            endings = [item for item in served if item["name"] == END_CALL.name and self._agent.end_call]
            clears = self._call.playback.clears
            succeeded = await asyncio.gather(*(self._run(item) for item in served if item not in endings))
            if endings and all(succeeded) and await self._is_heard_out(clears):
                return
            for item in endings:
                await self._add_result(item, "The call goes on, since the caller may need more.")
            if not all(succeeded):
                self._handler.say(self._agent.apology)
            elif len(served) == len(calls) and not endings:  # or else the client asks, once it has run its own
                self._handler.reply()

    async def _run(self, item: Json) -> bool:
        tool = next((tool for tool in self._agent.tools if tool.name == item["name"]), None)
        runner = partial(post, self._http, tool, self._call.describe()) if tool and self._http else None
        try:
            result = await run_tool(runner, item["arguments"], self._rounds, tool.timeout_s if tool else None)
            await self._add_result(item, result)
        except ToolError as error:
            log_event("tool_failed", call=self._call.id, tool=tool and tool.name, cause=str(error))
            await self._add_result(item, error.result)
            return False
        return True

    async def _is_heard_out(self, clears: int) -> bool:
        """False if the caller spoke over the goodbye."""
        playback = self._call.playback
        deadline = time.monotonic() + playback.left_s + _LATE_PLAYBACK_S
        while playback.is_playing and playback.clears == clears and time.monotonic() < deadline:
            await asyncio.sleep(FRAME_S)
        return playback.clears == clears

    async def _pass_on_keys(self) -> None:
        """A number comes as one message, at its # or after a pause."""
        while True:
            keys = await self._keys.get()
            with contextlib.suppress(TimeoutError):
                while not keys.endswith("#") and len(keys) < _MAX_KEYS:
                    keys += await asyncio.wait_for(self._keys.get(), _KEY_PAUSE_S)
            content = [{"type": "input_text", "text": f"(The caller pressed these keys: {keys})"}]
            await self._add({"type": "message", "role": "user", "content": content})
            vad = self._handler.settings.audio.input.turn_detection
            if vad and vad.create_response:
                self._handler.reply()

    async def _add_result(self, item: Json, output: str) -> None:
        await self._add({"type": "function_call_output", "call_id": item["call_id"], "output": output})

    async def _add(self, item: Json) -> None:
        with contextlib.suppress(InputError):  # a client has deleted the call that it answers
            await self._call.handle({"type": "conversation.item.create", "item": item})
