"""Answers SIP calls over UDP. aiosipua keeps the dialogs, and this adds what a network that loses packets needs."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Coroutine
from typing import Any

from aiosipua import DialogState, IncomingCall, SipRequest, SipResponse, SipUAS
from aiosipua.sdp import SdpMessage, SdpNegotiationError, parse_sdp
from aiosipua.transport import SipTransport

from antiphon.core.errors import AntiphonError, BusyError
from antiphon.server.lines.rtp import RtpLine
from antiphon.server.network import Network
from antiphon.server.protocol import Caller
from antiphon.server.service import Service

logging.getLogger("aiosipua").setLevel(logging.CRITICAL)  # it logs a traceback for every packet that it cannot read

_REPEAT_AFTER_S = (0.5, 1, 2, 4, 4, 4, 4, 4, 4, 4)  # RFC 3261's timers
_REMEMBERED = 1024  # responses
_MAX_URI_CHARS = 200
_BUSY, _NOT_ACCEPTABLE, _UNAVAILABLE = 486, 488, 503

Address = tuple[str, int]


def _transaction(message: SipRequest | SipResponse) -> tuple[str | None, ...]:
    return message.call_id, message.headers.get_first("cseq"), *(via.branch for via in message.via[:1])


def _sdp_of(request: SipRequest) -> SdpMessage | None:
    """Also from among the parts of a multipart body, whose other lines the parser passes over."""
    return parse_sdp(request.text) if b"m=" in request.body else None


class _Udp(SipTransport, asyncio.DatagramProtocol):
    def __init__(self, address: Address, network: Network) -> None:
        super().__init__(address)
        self._network = network
        self.responses: dict[tuple[str | None, ...], SipResponse] = {}  # the last of each transaction
        self.routes: dict[str, list[str]] = {}  # by Call-ID

    def connection_made(self, transport: Any) -> None:
        self.socket: asyncio.DatagramTransport = transport

    def datagram_received(self, data: bytes, source: tuple[Any, ...]) -> None:
        if self._network.allows(source[0]):  # a scanner gets no answer at all
            self._dispatch(data, (source[0], source[1]))

    def send_reply(self, response: SipResponse) -> None:
        """aiosipua leaves out Record-Route, without which the caller's ACK would pass by the proxies on the way."""
        if response.status_code == 200 and not response.headers.get("record-route"):
            for route in self.routes.get(response.call_id or "", ()):
                response.headers.append("Record-Route", route)
        super().send_reply(response)

    def send(self, message: SipRequest | SipResponse, addr: Address) -> None:
        if isinstance(message, SipResponse):
            self.responses[_transaction(message)] = message
            if len(self.responses) > _REMEMBERED:
                del self.responses[next(iter(self.responses))]
        with contextlib.suppress(ValueError):  # a Via header may name anything
            if self._network.allows(addr[0]) and 0 < addr[1] <= 65_535 and not self.socket.is_closing():
                self.socket.sendto(bytes(message), addr)


class SipServer(SipUAS):
    def __init__(self, service: Service, network: Network, listener: socket.socket) -> None:
        self._service, self._network, self._listener = service, network, listener
        self._udp = _Udp(listener.getsockname()[:2], network)
        super().__init__(self._udp, user_agent="Antiphon")
        self._lines: dict[str, tuple[RtpLine, asyncio.Event]] = {}  # by Call-ID, with "the caller has left"
        self._unanswered: dict[str, asyncio.Event] = {}  # our refusals and BYEs
        self._tasks: set[asyncio.Task[None]] = set()
        self.on_invite = lambda invite: self._spawn(self._answer(invite))
        self.on_reinvite, self.on_update = self._on_reinvite, self._on_update
        self.on_bye = self.on_ack_timeout = self._on_left

    async def start(self) -> None:
        self._udp.on_message = self._on_message
        await asyncio.get_running_loop().create_datagram_endpoint(lambda: self._udp, sock=self._listener)

    def close(self) -> None:
        self._udp.socket.close()

    def _on_message(self, msg: SipRequest | SipResponse, addr: Address) -> None:
        call_id = msg.call_id or ""
        if isinstance(msg, SipResponse) or msg.method == "ACK":
            self._unanswered.get(call_id, asyncio.Event()).set()
        if isinstance(msg, SipResponse):
            return
        if not (msg.via and msg.cseq and msg.cseq.method):  # no answer could be matched to it
            return
        if response := self._udp.responses.get(_transaction(msg)):  # the request is a repeat
            return self._udp.send_reply(response)
        is_in_dialog = msg.to_addr and msg.to_addr.tag
        if msg.method == "INVITE" and is_in_dialog and call_id not in self._lines:
            return self._send_error(msg, 481, "Call/Transaction Does Not Exist")
        if msg.method == "INVITE" and not is_in_dialog and call_id in self._lines:
            return self._send_error(msg, 482, "Loop Detected")
        if msg.method == "OPTIONS" and self._service.status() != "ok":  # so that a trunk tries another server
            return self._send_error(msg, _UNAVAILABLE, "Service Unavailable")
        try:
            sdp = _sdp_of(msg)
        except ValueError:
            return None if msg.method == "ACK" else self._send_error(msg, 400, "Bad SDP")
        super()._on_message(msg, addr)
        if msg.method == "ACK" and call_id in self._lines:
            self._on_ack(*self._lines[call_id], sdp)

    async def _answer(self, invite: IncomingCall) -> None:
        routes = self._udp.routes[invite.call_id] = invite.invite.headers.get("record-route")
        invite.dialog.route_set = routes  # aiosipua reverses them, as only a caller must
        line, left = RtpLine(self._network, invite.source_addr[0]), asyncio.Event()
        line.caller, line.callee = invite.caller[:_MAX_URI_CHARS], invite.callee[:_MAX_URI_CHARS]
        invite.advertised_addr = line.address, self._udp.local_addr[1]
        self._lines[invite.call_id] = line, left
        try:
            with contextlib.closing(line), self._service.counted("sip") as refusal:
                status = await self._carry(Caller(self._service, refusal=refusal), invite, line, left)
                last = self._leave(invite, status)
        finally:
            del self._lines[invite.call_id], self._udp.routes[invite.call_id]
            invite._stop_retransmissions()
            self._calls.pop(invite.call_id, None)
            self._remove_invite_transaction(invite.invite)
        if last:
            await self._repeat(invite.call_id, last)

    async def _carry(self, caller: Caller, invite: IncomingCall, line: RtpLine, left: asyncio.Event) -> int | None:
        """Returns the status to refuse it with, if it was not answered."""
        try:
            sessions = caller.sessions()
            await line.open()
            ours = line.describe(_sdp_of(invite.invite))
            call = await caller.service.calls.open(sessions, line)
        except SdpNegotiationError:
            return _NOT_ACCEPTABLE
        except AntiphonError as error:
            return _BUSY if isinstance(error, BusyError) and caller.service.status() == "ok" else _UNAVAILABLE
        try:
            if invite.dialog.state is DialogState.EARLY:  # or else it was cancelled meanwhile
                invite.accept(ours)
                await call.run(left.wait())
        finally:
            call.end("caller_left")
        return None

    def _leave(self, invite: IncomingCall, status: int | None) -> Callable[[], None] | None:
        """Says our last word, if the caller has not. Returns how to say it again."""
        if status and invite.dialog.state is DialogState.EARLY:
            invite.reject(status)
            refusal = self._udp.responses[_transaction(invite.invite)]
            return lambda: self._udp.send_reply(refusal)
        bye = invite.hangup()
        return (lambda: self._udp.send(bye, invite.source_addr)) if bye else None

    async def _repeat(self, call_id: str, send: Callable[[], None]) -> None:
        answered = self._unanswered[call_id] = asyncio.Event()
        for wait_s in _REPEAT_AFTER_S:
            await asyncio.sleep(wait_s)
            if answered.is_set():
                break
            send()
        self._unanswered.pop(call_id, None)

    def _on_ack(self, line: RtpLine, left: asyncio.Event, answer: SdpMessage | None) -> None:
        try:
            if answer:
                line.follow(answer)
            line.connected.set()
        except SdpNegotiationError:
            left.set()

    def _on_reinvite(self, invite: IncomingCall) -> None:
        if ours := self._describe(invite, _sdp_of(invite.invite)):
            invite.accept(ours)
        else:
            self._udp.send_reply(invite.dialog.create_response(invite.invite, _NOT_ACCEPTABLE))

    def _on_update(self, invite: IncomingCall, request: SipRequest) -> SdpMessage | None:
        return self._describe(invite, offer) if (offer := _sdp_of(request)) else None

    def _describe(self, invite: IncomingCall, offer: SdpMessage | None) -> SdpMessage | None:
        try:
            return self._lines[invite.call_id][0].describe(offer)
        except SdpNegotiationError:
            return None

    def _on_left(self, invite: IncomingCall, *_: SipRequest) -> None:
        if invite.call_id in self._lines:
            self._lines[invite.call_id][1].set()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
