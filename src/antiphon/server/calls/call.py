"""One call: joins a line to a conversation, and tells whoever is watching in Realtime's events."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import httpx

from antiphon.audio.jitter import LONGEST_GAP_S
from antiphon.audio.pcm import silence
from antiphon.core.errors import AntiphonError, as_antiphon_error
from antiphon.core.events import Audio, Samples
from antiphon.frontend.session import TimeSlice
from antiphon.server.calls.actions import Actions
from antiphon.server.calls.agent_file import Agent
from antiphon.server.calls.cascade import CascadeHandler
from antiphon.server.calls.duplex import DuplexHandler
from antiphon.server.calls.line import FRAME_S, Line
from antiphon.server.calls.playback import Playback, Stage, Utterance
from antiphon.server.calls.record import Record
from antiphon.server.calls.subscriber import Subscriber
from antiphon.server.errors import RequestError, describe
from antiphon.server.limits import Limits
from antiphon.server.metrics import log_event
from antiphon.server.protocol import Json, from_base64
from antiphon.server.tasks import first_of

log = logging.getLogger(__name__)

_MAX_UNPLAYED_S = 300
_WATCH_S = 0.25


class Call:
    def __init__(
        self,
        call_id: str,
        line: Line,
        handler: CascadeHandler | DuplexHandler,
        limits: Limits,
        on_end: Callable[[], object],
    ) -> None:
        self.id, self._line, self._handler, self._limits, self._on_end = call_id, line, handler, limits, on_end
        self.playback = Playback(line, self._on_playback, self._on_frame)
        self.outcome: str | None = None
        self._created_at, self._event_at = int(time.time()), time.monotonic()
        self._ended = asyncio.Event()
        self._subscribers: list[Subscriber] = []
        self._actions: Actions | None = None
        self._record: Record | None = None

    def act_as(self, agent: Agent, http: httpx.AsyncClient | None) -> None:
        if isinstance(self._handler, CascadeHandler):
            self._actions = Actions(self, self._handler, agent, http)

    def record_in(self, folder: Path) -> None:
        self._record = Record(folder, self.describe(), self._line.played_rate, self._handler.entry)

    def describe(self) -> Json:
        line = self._line
        about = {"way_in": line.way_in, "from": line.caller, "to": line.callee, "created_at": self._created_at}
        return {"id": self.id, "object": "realtime.call", **about}

    @property
    def has_subscribers(self) -> bool:
        return any(subscriber.is_open for subscriber in self._subscribers)

    def subscribe(self, is_caller: bool = False) -> Subscriber:
        subscriber = Subscriber(self.handle, is_caller)
        subscriber.tell(self._handler.describe("session.created"))
        self._subscribers = [*(own for own in self._subscribers if own.is_open), subscriber]
        return subscriber

    async def handle(self, event: Json) -> list[Json]:
        """A subscriber's event. Every subscriber is told what came of it, but only the sender of an error."""
        if event.get("type") == "output_audio_buffer.clear":
            self.stop_playback()
            return []
        if event.get("type") == "input_audio_buffer.append":
            raise RequestError("a call's audio comes from its line, and not in events", "unsupported_event", "type")
        answers = await self._handler.handle(event)
        for answer in answers:
            if answer["type"] != "error":
                self._tell(answer)
        return [answer for answer in answers if answer["type"] == "error"]

    def stop_playback(self) -> None:
        """The history keeps what was heard."""
        if isinstance(self._handler, DuplexHandler):
            return
        if self._record and self.playback.is_playing:
            self._record.take_back(self._line.unplayed_s())
        for utterance, heard_s in self.playback.clear():
            truncated = self._handler.cut(utterance.item_id or "", heard_s)
            self._on_playback("cleared", utterance)
            if truncated:
                self._tell(truncated)

    async def run(self, *reading: Awaitable[object]) -> None:
        """Until it is over. The caller has left once a loop in `reading` ends."""
        try:
            await first_of(*reading, self._retell(), self._converse(), self._until_silent(), self._ended.wait())
        except Exception as cause:
            if (error := as_antiphon_error(cause)) is not cause:
                log.exception("a call failed")
            self.end(describe(error)["code"], error)
        finally:
            self.end("caller_left")

    def end(self, outcome: str, error: AntiphonError | None = None) -> None:
        if self.outcome is None:
            self.outcome = outcome
            self.stop_playback()
            self._handler.close()
            self._on_end()
            self._ended.set()
            for subscriber in self._subscribers:
                subscriber.end(error)
            if self._record:
                self._record.close(outcome)
                self._record = None
            log_event("call_ended", call=self.id, way_in=self._line.way_in, outcome=outcome)

    async def _converse(self) -> None:
        await self._line.connected.wait()
        await first_of(self._listen(), self.playback.run(), *([self._act(self._actions)] if self._actions else []))

    async def _act(self, actions: Actions) -> None:
        await actions.run()
        self.end("agent_hung_up")

    async def _listen(self) -> None:
        """A line may send nothing while its caller is quiet, and then no turn would end."""
        line, time_slice = self._line, TimeSlice()
        due = time.monotonic() + LONGEST_GAP_S
        while self.outcome is None:
            try:
                async with asyncio.timeout(due - time.monotonic()):
                    item = await line.input.get()
                due = time.monotonic() + LONGEST_GAP_S if isinstance(item, Audio) else due
            except TimeoutError:
                if not line.input.empty():  # it was the event loop that was late
                    continue
                item, due = Audio(silence(2 * FRAME_S, line.heard_rate), line.heard_rate), due + 2 * FRAME_S
            time_slice.resume()
            if isinstance(item, str):
                self._press(item)
            elif self.outcome is None:
                if self._record:
                    self._record.hear(item)
                await self._handler.hear(item)
            await time_slice.share()

    def _press(self, key: str) -> None:
        self._tell({"type": "input_audio_buffer.dtmf_event_received", "event": key, "received_at": int(time.time())})
        if self._actions:
            self._actions.press(key)

    async def _retell(self) -> None:
        handler, time_slice = self._handler, TimeSlice()
        async for event in handler.output():
            time_slice.resume()
            if event["type"] == "response.output_audio.delta":
                self._play(event)
            elif event["type"] != "session.created":  # each subscriber gets that when it joins
                self._tell(event)
            if event["type"] == "response.done":
                self.playback.finish(event["response"]["id"])
            elif event["type"] == "input_audio_buffer.speech_started":
                assert isinstance(handler, CascadeHandler)
                if handler.is_interruptible:
                    self.stop_playback()
            await time_slice.share()
        self.end("agent_hung_up")  # a duplex model has reached its limit

    def _play(self, delta: Json) -> None:
        if self.playback.left_s > _MAX_UNPLAYED_S:
            raise RequestError(f"more than the limit of {_MAX_UNPLAYED_S} s of speech is waiting", "too_large")
        samples = self._handler.settings.audio.output.format.audio.decode(from_base64(delta["delta"]))
        self.playback.add(samples, Utterance(delta.get("response_id"), delta.get("item_id"), delta.get("timings_ms")))

    async def _until_silent(self) -> None:
        limits, line = self._limits, self._line
        while True:
            await asyncio.sleep(_WATCH_S)
            now = time.monotonic()
            if line.packet_at is not None and now - line.packet_at > limits.no_media_s:
                raise RequestError(f"no packet came for {limits.no_media_s:g} s, which is the limit", "no_media")
            if now - self._event_at > limits.idle_s:
                raise RequestError(f"nothing was said for {limits.idle_s:g} s, which is the limit", "idle_timeout")

    def _on_playback(self, stage: Stage, utterance: Utterance) -> None:
        if utterance.response_id:
            timings = {"timings_ms": utterance.timings_ms} if stage == "started" else {}
            self._tell({"type": f"output_audio_buffer.{stage}", "response_id": utterance.response_id, **timings})
            if self._record:
                self._record.note_playback(stage, utterance)

    def _on_frame(self, frame: Samples) -> None:
        if self._record:
            self._record.play(frame)

    def _tell(self, event: Json) -> None:
        self._event_at = time.monotonic()
        if self._actions:
            self._actions.note(event)
        if self._record:
            self._record.note(event)
        for subscriber in self._subscribers:
            if own := self._actions.for_caller(event) if self._actions and subscriber.is_caller else event:
                subscriber.tell(own)
