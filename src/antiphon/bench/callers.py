"""A caller for each way in. It talks and listens in real time, as the far end of that protocol does."""

import asyncio
import contextlib
import json
import random
import struct
import time
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Self

import httpx
import numpy as np
from aiortc import RTCSessionDescription
from aiortc.rtp import RtpPacket
from aiosipua import SipMessage, SipRequest
from aiosipua.sdp import build_sdp, parse_sdp, serialize_sdp
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from antiphon.audio import g711
from antiphon.audio.format import AudioFormat
from antiphon.audio.packets import OPUS_RATE
from antiphon.audio.pcm import EMPTY
from antiphon.audio.playout import Playout
from antiphon.core.errors import BusyError
from antiphon.core.events import Samples
from antiphon.server.calls.line import FRAME_S
from antiphon.server.lines.peer import Peer
from antiphon.server.network import Network
from antiphon.server.protocol import Json, from_base64, to_base64

HOST = "127.0.0.1"


@dataclass
class BadNetwork:
    loss: float = 0.05
    jitter_s: float = 0.08  # each packet is delayed by up to this, which also reorders them
    dice: random.Random = field(default_factory=lambda: random.Random(0))

    def delay_s(self) -> float | None:
        """None for a packet that is lost."""
        return None if self.dice.random() < self.loss else self.dice.uniform(0, self.jitter_s)


class FarEnd:
    said_rate = heard_rate = g711.SAMPLE_RATE

    def __init__(self, port: int, api_key: str | None = None) -> None:
        self._port, self._headers = port, {"authorization": f"Bearer {api_key}"} if api_key else {}
        self.heard: list[tuple[float, Samples]] = []  # with the time at which each starts to play
        self.playout, self.ended, self.is_silent = Playout(), asyncio.Event(), False
        self._unsaid, self._exits = EMPTY, contextlib.AsyncExitStack()
        self.said_until = 0.0  # when the last frame was sent

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self._exits.aclose()
            raise
        self._spawn(self._talk())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()
        await asyncio.sleep(0)  # asyncio closes sockets in its next round

    def say(self, samples: Samples) -> None:
        self._unsaid = np.concatenate([self._unsaid, samples])

    async def _open(self) -> None:
        raise NotImplementedError

    async def _send(self, frame: Samples) -> None:
        raise NotImplementedError

    def _hear(self, samples: Samples) -> None:
        self.heard.append((max(self.playout.runs_dry, time.monotonic()), samples))
        self.playout.add(samples.size / self.heard_rate, time.monotonic())

    def _spawn(self, loop: Coroutine[None, None, None]) -> None:
        async def until_closed() -> None:
            with contextlib.suppress(ConnectionClosed, asyncio.IncompleteReadError, OSError):
                await loop
            self.ended.set()

        self._exits.callback(asyncio.create_task(until_closed()).cancel)

    async def _talk(self) -> None:
        size, due = round(FRAME_S * self.said_rate), time.monotonic()
        while True:
            frame, self._unsaid = self._unsaid[:size], self._unsaid[size:]
            if frame.size:
                self.said_until = time.monotonic()
            if frame.size or not self.is_silent:
                await self._send(np.pad(frame, (0, size - frame.size)))
            due += FRAME_S
            await asyncio.sleep(due - time.monotonic())


class OnSocket(FarEnd):
    async def _connect(self, path: str, on_message: Callable[[Json], None]) -> None:
        url = f"ws://{HOST}:{self._port}{path}"
        self._socket = await connect(url, additional_headers=self._headers, compression=None, proxy=None)
        self._exits.push_async_callback(self._socket.close)

        async def read() -> None:
            async for message in self._socket:
                on_message(json.loads(message))

        self._spawn(read())

    async def send(self, message: Json) -> None:
        await self._socket.send(json.dumps(message))


class SocketCaller(OnSocket):
    """OpenAI's Live protocol, as the baseline."""

    said_rate = heard_rate = 24_000
    _format = AudioFormat(said_rate)

    async def _open(self) -> None:
        await self._connect("/v1/live/sessions", self._on_message)
        await self.send({"type": "session.start", "session": {}})

    async def _send(self, frame: Samples) -> None:
        await self.send({"type": "session.input_audio.append", "audio": to_base64(self._format.encode(frame))})

    def _on_message(self, event: Json) -> None:
        if event["type"] == "session.output_audio.delta":
            self._hear(self._format.decode(from_base64(event["delta"])))


class TwilioCaller(OnSocket):
    STREAM = "MZ0"
    delay_s = 0.0  # from a message's arrival to the caller's ear

    async def _open(self) -> None:
        self.messages: list[Json] = []
        self._marks: list[tuple[float, Json]] = []  # with the time at which each is reached
        await self._connect("/v1/phone/twilio", self._on_message)
        audio = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
        start = {"streamSid": self.STREAM, "mediaFormat": audio, "customParameters": {"from": "+15550100"}}
        await self.send({"event": "connected", "protocol": "Call", "version": "1.0.0"})
        await self.send({"event": "start", "streamSid": self.STREAM, "start": start})

    async def _send(self, frame: Samples) -> None:
        await self.send(
            {"event": "media", "media": {"track": "inbound", "payload": to_base64(g711.MU_LAW.encode(frame))}}
        )
        while self._marks and self._marks[0][0] <= time.monotonic():
            await self.send(self._marks.pop(0)[1])

    def _on_message(self, message: Json) -> None:
        self.messages.append(message)
        now = time.monotonic()
        if message["event"] == "media":
            self.playout.add(0, now + self.delay_s * (not self.playout.ahead_s(now)))
            self._hear(g711.MU_LAW.decode(from_base64(message["media"]["payload"])))
        elif message["event"] == "mark":
            self._marks.append((self.playout.runs_dry, message))
        elif message["event"] == "clear":
            self.heard, self._marks = (
                [own for own in self.heard if own[0] < now],
                [(now, own) for _, own in self._marks],
            )
            self.playout.stop(now)


class AudioSocketCaller(FarEnd):
    _format = AudioFormat(g711.SAMPLE_RATE)

    def send(self, kind: int, payload: bytes = b"") -> None:
        if not self.ended.is_set():
            self._writer.write(struct.pack(">BH", kind, len(payload)) + payload)

    async def _open(self) -> None:
        reader, self._writer = await asyncio.open_connection(HOST, self._port)
        self._exits.callback(self._writer.close)
        self.uuid, self.kinds = uuid.uuid4(), list[int]()
        self.send(0x01, self.uuid.bytes)
        self._spawn(self._read(reader))

    async def _send(self, frame: Samples) -> None:
        self.send(0x10, self._format.encode(frame))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        while self.kinds[-1:] != [0x00]:
            kind, length = struct.unpack(">BH", await reader.readexactly(3))
            self.kinds.append(kind)
            self._hear(self._format.decode(await reader.readexactly(length)))


class _Datagrams(asyncio.DatagramProtocol):
    def __init__(self, receive: Callable[[bytes], object]) -> None:
        self._receive = receive

    def datagram_received(self, data: bytes, source: Any) -> None:
        self._receive(data)


class SipCaller(FarEnd):
    payload_type, law = 0, g711.MU_LAW
    network: BadNetwork | None = None

    async def bind(self) -> None:
        self.received: asyncio.Queue[Any] = asyncio.Queue()
        self.call_id, self.to, self.sequence = uuid.uuid4().hex, f"<sip:agent@{HOST}>", 0
        self.packet, self.packets = RtpPacket(self.payload_type, ssrc=1), list[RtpPacket]()
        self.signalling, self.media = await self._endpoint(self._on_message), await self._endpoint(self._on_packet)

    def offer(self) -> str:
        name = "PCMA" if self.payload_type else "PCMU"
        return serialize_sdp(build_sdp(HOST, self.media.get_extra_info("sockname")[1], self.payload_type, name))

    def request(self, method: str, sdp: str = "", *headers: str) -> bytes:
        """Sends it, and returns it."""
        self.sequence += method not in ("ACK", "CANCEL")
        here = f"{HOST}:{self.signalling.get_extra_info('sockname')[1]}"
        lines = [
            f"{method} sip:agent@{HOST}:{self._port} SIP/2.0",
            f"Via: SIP/2.0/UDP {here};branch=z9hG4bK{self.call_id}{self.sequence};rport",
            *(f"From: <sip:caller@{HOST}>;tag=1", f"To: {self.to}", f"Contact: <sip:caller@{here}>"),
            *(f"Call-ID: {self.call_id}", f"CSeq: {self.sequence} {method}", "Max-Forwards: 70", *headers),
            *(["Content-Type: application/sdp"] if sdp else []),
            f"Content-Length: {len(sdp)}",
        ]
        self.signalling.sendto(message := "\r\n".join([*lines, "", sdp]).encode(), (HOST, self._port))
        return message

    async def response(self) -> Any:
        """The next final one."""
        while getattr(message := await asyncio.wait_for(self.received.get(), 30), "status_code", 0) < 200:
            pass
        return message

    async def invite(self, offer: str, *headers: str, answer: str = "") -> Any:
        self.request("INVITE", offer, *headers)
        response = await self.response()
        if response.status_code == 200:
            self.to, self.far_end = response.get_header("to"), parse_sdp(response.text).rtp_address
        self.request("ACK", answer)
        return response

    def send_packet(self, payload_type: int, payload: bytes) -> None:
        packet = self.packet
        packet.payload_type, packet.payload = payload_type, payload
        if (delay_s := self.network.delay_s() if self.network else 0) is not None:
            asyncio.get_running_loop().call_later(delay_s, self._send_datagram, packet.serialize())
        packet.sequence_number = (packet.sequence_number + 1) % 2**16

    async def _open(self) -> None:
        await self.bind()
        if (status := (await self.invite(self.offer())).status_code) != 200:
            raise BusyError(f"the call was refused with {status}")
        self._exits.callback(self.request, "BYE")

    async def _send(self, frame: Samples) -> None:
        self.send_packet(self.payload_type, self.law.encode(frame))
        self.packet.timestamp += frame.size

    async def _endpoint(self, receive: Callable[[bytes], object]) -> asyncio.DatagramTransport:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_datagram_endpoint(lambda: _Datagrams(receive), (HOST, 0))
        self._exits.callback(transport.close)
        return transport

    def _send_datagram(self, data: bytes) -> None:
        if not self.media.is_closing():
            self.media.sendto(data, self.far_end)

    def _on_message(self, data: bytes) -> None:
        self.received.put_nowait(message := SipMessage.parse(data))
        if isinstance(message, SipRequest) and message.method == "BYE":
            self.ended.set()

    def _on_packet(self, data: bytes) -> None:
        self.packets.append(packet := RtpPacket.parse(data))
        self._hear(self.law.decode(packet.payload))


class WebRtcCaller(FarEnd):
    said_rate, heard_rate = 24_000, OPUS_RATE

    def send(self, event: Json) -> None:
        self.channel.send(json.dumps(event))

    async def offer(self) -> str:
        self.events: list[Json] = []
        self.peer = Peer(Network(HOST, (), None, "41000-41999"), self.said_rate, self._hear)
        self._exits.push_async_callback(self.peer.connection.close)
        self.channel = self.peer.connection.createDataChannel("oai-events")
        self.channel.on("message", lambda message: self.events.append(json.loads(message)))
        self.channel.on("close", self.ended.set)
        return await self.peer.describe()

    async def post(self, offer: str) -> httpx.Response:
        async with httpx.AsyncClient(base_url=f"http://{HOST}:{self._port}", trust_env=False) as http:
            headers = self._headers | {"content-type": "application/sdp"}
            return await http.post("/v1/realtime/calls", content=offer, headers=headers, timeout=30)

    async def _open(self) -> None:
        if (answer := await self.post(await self.offer())).status_code != 201:
            raise BusyError(f"the call was refused: {answer.text}")
        self.id = answer.headers["location"].rpartition("/")[2]
        await self.peer.connection.setRemoteDescription(RTCSessionDescription(answer.text, "answer"))
        async with asyncio.timeout(30):
            while not self.events:
                await asyncio.sleep(FRAME_S)

    async def _send(self, frame: Samples) -> None:
        self.peer.track.play(frame)
