"""/v1/phone/*: a telephone provider's webhook, and the socket that then carries its call."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode
from xml.etree.ElementTree import Element, SubElement, tostring

from fastapi import Request, Response
from pydantic import AliasChoices, AliasPath, BaseModel, Field

from antiphon.audio import g711
from antiphon.audio.jitter import JitterBuffer
from antiphon.audio.packets import G711Decoder
from antiphon.audio.playout import Playout
from antiphon.core.errors import AntiphonError, BusyError
from antiphon.core.events import Audio, Samples
from antiphon.frontend.session import new_watcher
from antiphon.server.calls.call import Call
from antiphon.server.calls.line import FRAME_S, KEYS, Line
from antiphon.server.errors import RequestError
from antiphon.server.lines.providers import TWILIO, Provider
from antiphon.server.protocol import Caller, Frame, Json, caller_of, from_base64, to_base64

log = logging.getLogger(__name__)

_MARK_EVERY_S = 0.5
_MAX_UNSENT = 3000  # messages
_MAX_NUMBER_CHARS = 200
_LAWS = {"audio/x-mulaw": g711.MU_LAW, "pcmu": g711.MU_LAW, "audio/x-alaw": g711.A_LAW, "pcma": g711.A_LAW}


def _named(*paths: str, default: object = None) -> Any:
    choices = AliasChoices(*(AliasPath(*path.split(".")) for path in paths))
    return Field(default, validation_alias=choices)


class _Start(BaseModel):
    stream: str = _named("start.streamSid", "streamSid", "start.streamId", "stream_id", default="")
    encoding: str = _named("start.mediaFormat.encoding", "start.media_format.encoding", default="pcmu")
    rate: int = _named("start.mediaFormat.sampleRate", "start.media_format.sample_rate", default=g711.SAMPLE_RATE)
    caller: str | None = _named("start.customParameters.from", "start.from")
    callee: str | None = _named("start.customParameters.to", "start.to")


class _Media(BaseModel):
    payload: str
    track: str = "inbound"
    chunk: int | None = None


class MediaStream(Line):
    """The provider queues our audio, and returns each mark once what came before it has been played."""

    cores, lead_s = 0.03, 0.2

    def __init__(self, provider: Provider, caller: Caller) -> None:
        super().__init__()
        self.way_in, self._provider, self._caller = provider.name, provider, caller
        self._unsent: asyncio.Queue[str | None] = asyncio.Queue()
        self._call: Call | None = None
        self._running: asyncio.Task[None] | None = None
        self._stream: Json = {}
        self._decoder = G711Decoder(g711.MU_LAW)
        self._jitter = JitterBuffer(self._decoder)
        self._clock, self._sent_s, self._marked_s = Playout(), 0.0, 0.0
        self._marks: dict[str, float] = {}  # that have not come back, with the audio sent before each
        self._returns_marks = False

    async def handle(self, event: Json) -> list[Json]:
        match event:
            case {"event": "start"} if self._call is None:
                await self._start(_Start.model_validate(event))
            case {"event": "media", "media": media} if self._call:
                await self._hear(_Media.model_validate(media))
            case {"event": "dtmf", "dtmf": {"digit": str(key)}} if self._call and key in set(KEYS):
                await self.put(key)
            case {"event": "mark", "mark": {"name": str(name)}} | {"event": "playedStream", "name": str(name)}:
                self._on_mark(name)
            case {"event": "stop"}:
                self._unsent.put_nowait(None)
        return []

    async def output(self) -> AsyncIterator[Frame]:
        while (message := await self._unsent.get()) is not None:
            yield message
        if self._running and self._running.done():
            self._running.result()

    def close(self) -> None:
        if self._call:
            self._call.end("caller_left")

    def play(self, frame: Samples) -> None:
        if self._unsent.qsize() > _MAX_UNSENT:
            raise RequestError("the provider has stopped reading", "idle_timeout")
        self._send(self._provider.media(to_base64(g711.MU_LAW.encode(frame))))
        self._clock.add(FRAME_S, time.monotonic())
        self._sent_s += FRAME_S
        if self._sent_s - self._marked_s >= _MARK_EVERY_S:
            self.mark()

    def mark(self) -> None:
        if self._sent_s > self._marked_s:
            self._marked_s = self._marks[name := str(round(1000 * self._sent_s))] = self._sent_s
            self._send(self._provider.mark(name))

    def clear(self) -> None:
        self._send({"event": self._provider.clear})
        self._marks.clear()  # they come back too, unplayed
        self._clock.stop(time.monotonic())

    def unplayed_s(self) -> float:
        awaited_s = next(iter(self._marks.values()), None) if self._returns_marks else None
        return max(self._clock.ahead_s(time.monotonic()), self._sent_s - awaited_s + FRAME_S if awaited_s else 0)

    async def _start(self, start: _Start) -> None:
        law = _LAWS.get(start.encoding.lower())
        if law is None or start.rate != g711.SAMPLE_RATE:
            self._unsent.put_nowait(None)
            return log.warning("a %s call was refused, since its audio is not G.711 at 8 kHz", self.way_in)
        self._decoder.law, query = law, self._caller.query
        self._stream = {self._provider.stream_key: start.stream} if self._provider.stream_key else {}
        numbers = start.caller or query.get("from"), start.callee or query.get("to")
        self.caller, self.callee = (number and number[:_MAX_NUMBER_CHARS] for number in numbers)
        self._call = await self._caller.service.calls.open(self._caller.sessions(), self)
        self.packet_at = time.monotonic()
        self.connected.set()
        self._running = asyncio.create_task(self._call.run())
        self._running.add_done_callback(lambda _: self._unsent.put_nowait(None))

    async def _hear(self, media: _Media) -> None:
        if media.track.startswith("outbound"):
            return
        payload = from_base64(media.payload)
        if self._provider.reorders and media.chunk is not None:
            samples = self._jitter.put(media.chunk * len(payload) % 2**32, payload)
        else:
            samples = self._decoder.law.decode(payload)
        if samples.size:
            await self.put(Audio(samples, self.heard_rate))

    def _on_mark(self, name: str) -> None:
        if (played_s := self._marks.get(name)) is not None:
            self._marks = {own: at_s for own, at_s in self._marks.items() if at_s > played_s}
            self._clock, self._returns_marks = Playout(time.monotonic() + self._sent_s - played_s), True

    def _send(self, message: Json) -> None:
        self._unsent.put_nowait(json.dumps(message | self._stream))


def socket_of(provider: Provider) -> Callable[[Caller], Awaitable[MediaStream]]:
    async def start(caller: Caller) -> MediaStream:
        caller.service.calls.has_room(caller.sessions())  # a server that takes no calls says so at once
        return MediaStream(provider, caller)

    return start


def no_error_message(error: AntiphonError, event_id: str | None) -> Frame:
    """A provider takes any message that it does not know for a fault."""
    return ""


def webhook_of(provider: Provider) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        caller, response = caller_of(request), Element("Response")
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        numbers = {name.lower(): _printable(form[name]) for name in ("From", "To") if form.get(name)}
        url = request.app.state.access.public_url(request, "ws")
        if provider is not TWILIO:
            key = {"key": caller.query["key"]} if "key" in caller.query else {}
            url = f"{url}?{urlencode(key | numbers)}".removesuffix("?")
        try:
            if not caller.service.calls.has_room(caller.sessions()):
                new_watcher.get()().on_refused(error := BusyError("there is no room for another call"))
                raise error
            provider.connect(response, url, numbers)
        except BusyError:
            SubElement(response, provider.busy_verb, reason="busy")
        return Response(tostring(response, "UTF-8", xml_declaration=True), media_type="text/xml")

    return answer


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text[:_MAX_NUMBER_CHARS]))
