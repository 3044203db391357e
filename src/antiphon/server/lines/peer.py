"""A WebRTC peer on aiortc. Its version is pinned because receiving and gathering reach below its public API."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import av
from aioice import Candidate
from aioice.candidate import candidate_foundation, candidate_priority
from aioice.ice import StunProtocol
from aiortc import (
    MediaStreamTrack,
    RTCBundlePolicy,
    RTCConfiguration,
    RTCPeerConnection,
    RTCRtpSender,
    RTCSessionDescription,
)
from aiortc.rtp import RtpPacket

from antiphon.audio.jitter import JitterBuffer
from antiphon.audio.packets import OpusDecoder, OpusEncoder
from antiphon.core.events import Samples
from antiphon.server.errors import RequestError
from antiphon.server.network import Network

_MAX_SECTIONS, _MAX_OFFER_CHARS = 4, 1 << 16
_CANDIDATES = re.compile(r"^a=(candidate:|end-of-candidates).*\n?", re.MULTILINE)
_QUEUED_PACKETS = 25


class OpusTrack(MediaStreamTrack):
    """Packets that are encoded already skip aiortc's stereo encoder, and its hop to another thread."""

    kind = "audio"

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        self._encoder, self._packets = OpusEncoder(sample_rate), asyncio.Queue["av.Packet[Any]"]()

    def play(self, frame: Samples) -> None:
        if self._packets.qsize() < _QUEUED_PACKETS:  # nobody takes them if the other side only sends
            self._packets.put_nowait(self._encoder.encode(frame))

    async def recv(self) -> "av.Packet[Any]":
        return await self._packets.get()


class Peer:
    def __init__(self, network: Network, sample_rate: int, on_audio: Callable[[Samples], None]) -> None:
        # Without the empty list, it would ask a public STUN server.
        self.connection = RTCPeerConnection(RTCConfiguration(iceServers=[], bundlePolicy=RTCBundlePolicy.MAX_BUNDLE))
        self.track, self._network, self._on_audio = OpusTrack(sample_rate), network, on_audio
        self._jitter = JitterBuffer(OpusDecoder())
        self.audio = self.connection.addTransceiver(self.track)
        codecs = RTCRtpSender.getCapabilities("audio").codecs
        self.audio.setCodecPreferences([codec for codec in codecs if codec.mimeType == "audio/opus"])
        # aiortc's own buffer holds every packet back, and conceals no loss.
        self.audio.receiver._handle_rtp_packet = self._on_packet  # type: ignore[method-assign]

    async def take(self, offer: str) -> None:
        """Its candidates are left out. The caller's own checks show its address, so we probe none that it names."""
        sections = [line for line in offer.splitlines() if line.startswith("m=")]
        if len(offer) > _MAX_OFFER_CHARS or len(sections) > _MAX_SECTIONS:
            raise _bad_offer(f"the limits are {_MAX_OFFER_CHARS} characters and {_MAX_SECTIONS} media sections")
        try:
            await self.connection.setRemoteDescription(RTCSessionDescription(_CANDIDATES.sub("", offer), "offer"))
        except Exception as error:  # its parser raises whatever a malformed line leads to
            raise _bad_offer(f"it is not valid SDP ({error or type(error).__name__})") from None
        if self.audio.mid is None or self.audio.stopped:
            raise _bad_offer("it has no audio section with Opus")
        if not re.search(r"^a=fingerprint:\S+ \S+", offer, re.MULTILINE):
            raise _bad_offer("it has no fingerprint")
        for other in self.connection.getTransceivers()[1:]:
            await other.stop()
        if len(sections) > 1 and "a=group:BUNDLE" not in offer:
            raise _bad_offer("its sections must share one transport (BUNDLE)")

    async def describe(self) -> str:
        """Our offer or answer, with every candidate."""
        await self._gather()
        try:
            await self.connection.setLocalDescription()
        except Exception as error:
            raise _bad_offer(f"it cannot be answered ({error or type(error).__name__})") from None
        return self.connection.localDescription.sdp

    async def signs_of_life(self) -> AsyncIterator[float]:
        """Each time that more has come. A caller who sends no audio still sends reports."""
        received = 0
        while True:
            await asyncio.sleep(0.5)
            [stats] = (own for own in (await self.audio.sender.getStats()).values() if own.type == "transport")
            if stats.packetsReceived > received:
                received = stats.packetsReceived
                yield time.monotonic()

    async def _gather(self) -> None:
        """aioice would bind a random port on every address but loopback. This binds one as the flags say."""
        ice, media = self.audio.sender.transport.transport._connection, self._network.media_socket()
        port, loop = media.getsockname()[1], asyncio.get_running_loop()
        candidates = [
            Candidate(
                candidate_foundation("host", "udp", host),
                1,
                "udp",
                candidate_priority(1, "host") - n,
                host,
                port,
                "host",
            )
            for n, host in enumerate(self._network.addresses())
        ]
        protocol = StunProtocol(ice)
        protocol.local_candidate = candidates[0]
        await loop.create_datagram_endpoint(lambda: protocol, sock=media)
        ice._protocols.append(protocol)

        async def gathered(*_: Any, **__: Any) -> list[Candidate]:
            return candidates

        ice.get_component_candidates = gathered  # type: ignore[method-assign]

    async def _on_packet(self, packet: RtpPacket, arrival_time_ms: int) -> None:
        if (samples := self._jitter.put(packet.timestamp, packet.payload)).size:
            self._on_audio(samples)


def _bad_offer(cause: str) -> RequestError:
    return RequestError(f"the offer cannot be used: {cause}", "invalid_offer", "sdp")
