"""A SIP call's audio: what its SDP agrees on, and G.711 and keys over RTP."""

import asyncio
import ipaddress
import secrets
import time
from collections import deque
from typing import Any

from aiortc.rtp import RtpPacket
from aiosipua.sdp import SdpMessage, SdpNegotiationError, build_sdp, negotiate_sdp

from antiphon.audio import g711
from antiphon.audio.jitter import JitterBuffer
from antiphon.audio.packets import G711Decoder
from antiphon.core.events import Audio, Samples
from antiphon.server.calls.line import KEYS, Line
from antiphon.server.network import Network

_LAWS = {0: g711.MU_LAW, 8: g711.A_LAW}  # by payload type
_COMFORT_NOISE, _OUR_KEYS_TYPE = 13, 101
_ANSWERS = {"sendrecv": "sendrecv", "sendonly": "recvonly", "recvonly": "sendonly", "inactive": "inactive"}


class RtpLine(Line, asyncio.DatagramProtocol):
    way_in, cores = "sip", 0.02

    def __init__(self, network: Network, signalling_host: str) -> None:
        super().__init__()
        self.address, self._network, self._signalling_host = (
            network.address_for(signalling_host),
            network,
            signalling_host,
        )
        self._transport: asyncio.DatagramTransport | None = None
        self._peer: tuple[str, int] | None = None
        self._stated: tuple[str, int] | None = None  # in its SDP
        self._is_latched = False
        self._direction = "sendrecv"  # the caller's
        self._audio_type, self._keys_types = 0, {_OUR_KEYS_TYPE}
        self._decoder = G711Decoder(g711.MU_LAW)
        self._jitter = JitterBuffer(self._decoder)
        self._presses: deque[int] = deque(maxlen=16)  # their timestamps; each comes in many packets
        self._next = RtpPacket(0, 1, secrets.randbits(15), secrets.randbits(31), secrets.randbits(32))
        self._described: SdpMessage | None = None

    async def open(self) -> None:
        media = self._network.media_socket()
        self._port = media.getsockname()[1]
        self._transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, sock=media)

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def describe(self, offer: SdpMessage | None) -> SdpMessage:
        """Our answer, or without an offer our own. An `SdpNegotiationError` leaves everything as it was."""
        if offer is None:
            ours = build_sdp(self.address, self._port, 0, "PCMU", dtmf_payload_type=_OUR_KEYS_TYPE)
            ours.media[0].formats.insert(1, "8")
            ours.media[0].attributes["rtpmap"].insert(1, "8 PCMA/8000")
        else:
            keys_type = self.follow(offer)
            ours, _ = negotiate_sdp(offer, self.address, self._port, list(_LAWS), keys_type)
            audio = next(media for media in ours.media if media.port)
            others = {name: values for name, values in audio.attributes.items() if name not in _ANSWERS}
            audio.attributes = others | {"ptime": ["20"], _ANSWERS[self._direction]: []}
        if last := self._described:  # the version rises only with a change
            version = int(last.origin.session_version) + (ours.media != last.media)
            ours.origin.session_id, ours.origin.session_version = last.origin.session_id, str(version)
        self._described = ours
        return ours

    def follow(self, theirs: SdpMessage) -> int:
        """Takes the caller's offer or answer. Returns the payload type of its keys, or 0."""
        audio, address = theirs.audio, theirs.rtp_address
        types = [codec.payload_type for codec in audio.codecs if codec.payload_type in _LAWS] if audio else []
        if not (audio and address and types and audio.proto == "RTP/AVP" and 0 < audio.port <= 65_535):
            raise SdpNegotiationError("the audio must be G.711 over plain RTP")
        try:
            host = ipaddress.ip_address(address[0])
        except ValueError:  # a name, which would have to be looked up
            host = ipaddress.ip_address(self._signalling_host)
        stated = (name for level in (audio, theirs) for name in _ANSWERS if name in level.attributes)
        self._direction = "inactive" if host.is_unspecified else next(stated, "sendrecv")
        self.is_held = self._direction in ("sendonly", "inactive")
        self.packet_at = time.monotonic() if self._direction == "sendrecv" else None
        self._audio_type, self._is_latched = types[0], False
        self._peer = self._stated = str(host), audio.port
        keys = (own for own in audio.codecs if (own.encoding_name.lower(), own.clock_rate) == ("telephone-event", 8000))
        keys_type = next((codec.payload_type for codec in keys), 0)
        self._keys_types = {keys_type or _OUR_KEYS_TYPE, _OUR_KEYS_TYPE}
        return keys_type

    def play(self, frame: Samples) -> None:
        packet = self._next
        if self._transport and self._peer and not self.is_held:
            packet.payload_type, packet.payload = self._audio_type, _LAWS[self._audio_type].encode(frame)
            if (":" in self._peer[0]) == (":" in self._network.host):
                self._transport.sendto(packet.serialize(), self._peer)
            packet.sequence_number, packet.marker = (packet.sequence_number + 1) % 2**16, 0
        packet.marker |= self.is_held
        packet.timestamp = (packet.timestamp + frame.size) % 2**32

    def datagram_received(self, data: bytes, source: tuple[Any, ...]) -> None:
        try:
            packet = RtpPacket.parse(data)
        except ValueError:
            return
        is_known = packet.payload_type in (*_LAWS, *self._keys_types, _COMFORT_NOISE)
        if not is_known or self.is_held or not self._is_from_caller(source[0], source[1]):
            return  # on hold it would be music
        self.packet_at = self.packet_at and time.monotonic()
        if packet.payload_type in _LAWS:
            self._decoder.law = _LAWS[packet.payload_type]
            if (samples := self._jitter.put(packet.timestamp, packet.payload)).size:
                self.offer(Audio(samples, self.heard_rate))
        elif packet.payload_type in self._keys_types and len(packet.payload) >= 4:
            self._on_key(packet.payload[0], packet.timestamp)

    def _on_key(self, code: int, timestamp: int) -> None:
        if code < len(KEYS) and timestamp not in self._presses:
            self._presses.append(timestamp)
            self.offer(KEYS[code])

    def _is_from_caller(self, host: str, port: int) -> bool:
        """Behind NAT the SDP names the wrong address, so we answer to wherever the first packet came from."""
        is_known = self._stated is not None and host in (self._stated[0], self._signalling_host)
        # After a move, a straggler from the old address may be the first. The stated one then takes over.
        if (host, port) == self._stated or (not self._is_latched and (is_known or self._network.allows(host))):
            self._peer, self._is_latched = (host, port), True
        return self._is_latched and (host, port) == self._peer
