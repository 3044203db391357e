"""POST /v1/realtime/calls: OpenAI's Realtime protocol over WebRTC."""

import asyncio
import contextlib
import json

from aiortc import RTCDataChannel
from fastapi import Request, Response

from antiphon.audio.packets import OPUS_RATE
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Samples
from antiphon.server.calls.call import Call
from antiphon.server.calls.line import FRAME_S, Line
from antiphon.server.calls.subscriber import Subscriber
from antiphon.server.errors import RequestError
from antiphon.server.limits import Limits
from antiphon.server.lines.peer import Peer
from antiphon.server.network import Network
from antiphon.server.protocol import Frame, Json, Route, as_frame, caller_of, error_event
from antiphon.server.protocols.openai.realtime.settings import SAMPLE_RATE, Settings
from antiphon.server.service import Service
from antiphon.server.transport.exchange import DisconnectedError, Exchange

PATH = "/v1/realtime/calls"
_MAX_EVENT_BYTES = 256 << 10  # a browser closes the channel at a larger one
_MAX_WAITING_BYTES = 4 << 20  # each way
_OVERHEAD_BYTES = 64
_GOODBYE_S = 0.5

_running: set[asyncio.Task[None]] = set()


class _Channel:
    """The data channel as a `Transport`."""

    def __init__(self, channel: RTCDataChannel) -> None:
        self._channel, self._waiting_bytes = channel, 0
        self._waiting: asyncio.Queue[Frame | Exception] = asyncio.Queue()
        channel.on("message", self._on_message)
        channel.on("close", lambda: self._waiting.put_nowait(DisconnectedError()))

    async def receive(self) -> Frame:
        if isinstance(frame := await self._waiting.get(), Exception):
            raise frame
        self._waiting_bytes -= len(frame) + _OVERHEAD_BYTES
        return frame

    async def send(self, frame: Frame) -> None:
        await self._until_sent(_MAX_WAITING_BYTES)
        if self._channel.readyState != "open":
            raise DisconnectedError
        if len(frame) > _MAX_EVENT_BYTES:
            cause = f"a {json.loads(frame)['type']} event is larger than a channel's {_MAX_EVENT_BYTES} bytes"
            frame = as_frame(error_event(RequestError(cause, "too_large"), None))
        self._channel.send(frame)

    async def close(self, code: int, last: Frame | None = None) -> None:
        with contextlib.suppress(DisconnectedError, TimeoutError):
            async with asyncio.timeout(_GOODBYE_S):
                if last:
                    await self.send(last)
                await self._until_sent(0)
        self._channel.close()

    async def _until_sent(self, but_bytes: int) -> None:
        while self._channel.bufferedAmount > but_bytes and self._channel.readyState == "open":
            await asyncio.sleep(FRAME_S)

    def _on_message(self, frame: Frame) -> None:
        """A channel cannot hold its sender back."""
        if self._waiting_bytes <= _MAX_WAITING_BYTES:
            self._waiting_bytes += len(frame) + _OVERHEAD_BYTES
            self._waiting.put_nowait(frame)
            if self._waiting_bytes > _MAX_WAITING_BYTES:
                self._waiting.put_nowait(RequestError(f"over {_MAX_WAITING_BYTES} bytes of events wait", "too_large"))


class WebRtcLine(Line):
    way_in, cores, is_telephone = "webrtc", 0.06, False
    heard_rate, played_rate = OPUS_RATE, SAMPLE_RATE

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.peer = Peer(network, self.played_rate, lambda samples: self.offer(Audio(samples, self.heard_rate)))
        self._channel: asyncio.Future[_Channel] = asyncio.get_running_loop().create_future()
        self._left = asyncio.Event()
        self.peer.connection.on("datachannel", self._on_channel)
        self.peer.connection.on("connectionstatechange", self._on_state)

    def play(self, frame: Samples) -> None:
        self.peer.track.play(frame)

    async def carry(self, call: Call, service: Service, route: Route) -> None:
        with service.counted(PATH):
            events = asyncio.create_task(self._exchange(call.subscribe(is_caller=True), route, service.limits))
            try:
                await call.run(self._left.wait(), self._note_packets())
                if self._channel.done() and not self._left.is_set():
                    await asyncio.wait([events], timeout=_GOODBYE_S)  # for the reason to get through
            finally:
                events.cancel()
                await self.peer.connection.close()

    async def _exchange(self, subscriber: Subscriber, route: Route, limits: Limits) -> None:
        """The call goes on without a channel."""
        if self.peer.connection.sctp:
            await Exchange(await self._channel, subscriber, route, limits).run()
        subscriber.close()

    async def _note_packets(self) -> None:
        async for at in self.peer.signs_of_life():
            self.packet_at = at

    def _on_channel(self, channel: RTCDataChannel) -> None:
        """The first, which OpenAI's clients name oai-events."""
        channel.close() if self._channel.done() else self._channel.set_result(_Channel(channel))

    def _on_state(self) -> None:
        if self.peer.connection.connectionState == "connected":
            self.connected.set()
        elif self.peer.connection.connectionState in ("failed", "closed"):
            self._left.set()


async def create(request: Request) -> Response:
    caller, network = caller_of(request), request.app.state.network
    if network is None:
        raise InputError("WebRTC does not work behind Ray, which carries no UDP; use the socket at /v1/realtime")
    offer, session = await _offer_of(request, caller.limits)
    sessions, line = caller.sessions(), WebRtcLine(network)
    converses = caller.query.get("intent") != "transcription" and sessions.client.has("duplex")
    start = Settings.default(sessions, caller.query.get("intent"), caller.query.get("model"))
    start.type = "realtime" if converses else start.type
    try:
        await line.peer.take(offer)
        answer = await line.peer.describe()
        call = await caller.service.calls.open(sessions, line, start, caller.granted, session)
    except BaseException:
        await line.peer.connection.close()
        raise
    _running.add(task := asyncio.create_task(line.carry(call, caller.service, request.scope["row"])))
    task.add_done_callback(_running.discard)
    return Response(answer, 201, {"Location": f"{PATH}/{call.id}"}, "application/sdp")


async def _offer_of(request: Request, limits: Limits) -> tuple[str, Json]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return (await request.body()).decode(errors="replace"), {}
    try:
        async with request.form(max_files=2, max_fields=8) as form:
            parts = {name: own.encode() if isinstance(own, str) else await own.read() for name, own in form.items()}
    except ValueError as error:
        raise error if isinstance(error, RequestError) else RequestError("the form is malformed") from None
    if "sdp" not in parts:
        raise RequestError("send the offer as the multipart field 'sdp'", "missing_required_parameter", "sdp")
    return parts["sdp"].decode(errors="replace"), await limits.aparse(parts.get("session") or b"{}")
