"""Packets that go round the WebSocket parser."""

import asyncio
from unittest.mock import Mock

import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from uvicorn.server import ServerState
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from antiphon.server.transport.socket_protocol import SocketProtocol


def text(size):
    return Frame(Opcode.TEXT, b"a" * size).serialize(mask=True)


def heard(reads, max_bytes=1 << 20):
    """Each message until the last, a close's code, and how many of the bytes the parser saw."""
    messages = []

    async def app(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        while "code" not in (message := await receive()):
            messages.append(message.get("text", message.get("bytes")))
        messages.append(message["code"])

    async def run():
        protocol = SocketProtocol(uvicorn.Config(app, log_config=None, ws_max_size=max_bytes), ServerState(), {})
        protocol.connection_made(
            Mock(get_extra_info=lambda *_: None, is_closing=lambda: False, get_write_buffer_size=lambda: 0)
        )
        protocol.data_received(ClientProtocol(parse_uri("ws://localhost/")).connect().serialize())
        await asyncio.sleep(0)
        protocol.conn.receive_data = parser = Mock(wraps=protocol.conn.receive_data)
        for data in filter(None, reads):
            protocol.data_received(data)
        while protocol._unparsed:
            await asyncio.sleep(0)
        protocol.connection_lost(None)
        await asyncio.gather(*protocol.tasks)
        return sum(len(call.args[0]) for call in parser.call_args_list)

    return messages, asyncio.run(run())


@given(st.lists(st.sampled_from([0, 125, 126, 1300, 5200, 65_535, 65_536]), max_size=5), st.data())
def test_messages_are_the_same_however_the_reads_are_cut(sizes, data):
    frames = [*map(text, sizes), Frame(Opcode.PING, b"").serialize(mask=True), text(200)]
    reads, unread = [], b""
    for frame in frames:
        cut = data.draw(st.sampled_from([0, 1, 2, 4, 8, 100, len(frame)]))
        reads.append(unread + frame[:cut])
        unread = frame[cut:]
    assert heard([*reads, unread])[0] == [*("a" * size for size in (*sizes, 200)), 1005]


def test_whole_packets_skip_the_parser_even_after_one_that_was_cut():
    cut, large = text(1300), text(70_000)
    messages, parsed_bytes = heard([text(1300), cut[:2], cut[2:], text(9), large, text(1300) + text(5200)])
    assert list(map(len, messages[:-1])) == [1300, 1300, 9, 70_000, 1300, 5200]
    assert parsed_bytes == len(cut + text(9) + large)


def test_a_payload_that_looks_like_a_packet_is_not_taken_for_one():
    inner = text(200)
    header = b"\x82\xfe" + len(inner).to_bytes(2) + bytes(4)  # a mask of zeros
    assert heard([header, inner])[0] == [inner, 1005]


def test_a_packet_is_refused_as_the_parser_would_refuse_it():
    assert heard([text(300)], max_bytes=299)[0][0] == 1009
    assert heard([Frame(Opcode.TEXT, b"\xff" * 200).serialize(mask=True)])[0][0] == 1007
    assert heard([Frame(Opcode.TEXT, b"", fin=False).serialize(mask=True), text(200)])[0][0] == 1002
