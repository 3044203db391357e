"""Each way in as a protocol, with a duplex model that returns what it hears."""

import asyncio
import contextlib
import json
import random
import re
import socket
import struct
import time
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
from aiosipua.sdp import parse_sdp
from support.calls import in_loop, loud_s, open_calls, sideband, until
from support.server import Server, wait_for
from twilio.request_validator import RequestValidator
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from antiphon.audio import g711
from antiphon.bench.callers import AudioSocketCaller, SipCaller, TwilioCaller, WebRtcCaller
from antiphon.models.echo.model import write_checkpoint
from antiphon.server.protocol import to_base64

pytestmark = pytest.mark.slow

KEY, TOKEN, PUBLIC = "sesame", "twilio-token", "https://speech.example.org"
BEARER = {"authorization": f"Bearer {KEY}"}
NOISE = np.random.default_rng(0)
WAYS = {"webrtc": (WebRtcCaller, None), "twilio": (TwilioCaller, None), "sip": (SipCaller, "SIP")}
WAYS["audiosocket"] = AudioSocketCaller, "AudioSocket"


def echo_server(folder, *flags):
    models = "--duplex", write_checkpoint(folder), "--asr", "none", "--llm", "none", "--tts", "none"
    return Server(*models, "--sip-port", 0, "--audiosocket-port", 0, *flags, api_key=KEY)


@pytest.fixture(scope="module")
def _echo(tmp_path_factory):
    flags = "--twilio-auth-token", TOKEN, "--public-url", PUBLIC, "--allow-address", "127.0.0.1"
    with echo_server(tmp_path_factory.mktemp("echo"), *flags, "--max-streams", 4, "--limit", "no_media_s=4") as server:
        yield server


@pytest.fixture
def echo(_echo):
    yield _echo
    _echo.wait_until_idle()
    assert not open_calls(_echo)


def caller_by(way, server):
    kind, protocol = WAYS[way]
    return kind(server.port(protocol), KEY)


@contextlib.asynccontextmanager
async def one_by_each_way(server):
    async with contextlib.AsyncExitStack() as calls:
        callers = [await calls.enter_async_context(caller_by(way, server)) for way in WAYS]
        await until(lambda: len(open_calls(server)) == len(WAYS))
        yield callers


async def is_echoed(caller):
    """Noise, since a tone that goes on while it comes back looks like the agent's echo, and is cancelled."""
    caller.heard.clear()
    caller.say(NOISE.uniform(-0.3, 0.3, caller.said_rate).astype(np.float32))
    return await until(lambda: loud_s(caller) > 0.3)


@in_loop
async def test_every_way_in_carries_a_duplex_call_is_listed_is_refused_when_full_and_is_hung_up(echo):
    async with one_by_each_way(echo) as callers:
        await asyncio.gather(*map(is_echoed, callers))
        numbers = {call["way_in"]: call["from"] for call in open_calls(echo)}
        assert numbers == {
            "webrtc": None,
            "twilio": "+15550100",
            "sip": "sip:caller@127.0.0.1",
            "audiosocket": str(callers[3].uuid),
        }
        refused = echo.metric("streams_refused_total")
        for way, refusal in {"webrtc": "server_busy", "sip": "486"}.items():
            with pytest.raises(Exception, match=refusal):
                await caller_by(way, echo).__aenter__()
        async with caller_by("audiosocket", echo) as late:
            await until(late.ended.is_set)
            assert late.kinds == [0]
        assert '<Reject reason="busy"' in echo.http.post("/v1/phone/twilio", headers=BEARER).text
        assert echo.metric("streams_refused_total") == refused + 4
        for call in open_calls(echo):
            echo.openai.realtime.calls.hangup(call["id"])
        await until(lambda: all(caller.ended.is_set() for caller in callers))
    assert echo.http.post(f"/v1/realtime/calls/{call['id']}/hangup", headers=BEARER).status_code == 404


@in_loop
async def test_a_caller_who_vanishes_frees_the_slot(echo):
    async with one_by_each_way(echo) as callers:
        before = echo.log.count('"outcome": "no_media"')
        for caller in callers:
            caller.is_silent = True
        callers[0].peer.audio.sender.transport.transport._send = lambda data: asyncio.sleep(0)
        await until(lambda: not open_calls(echo))
        assert echo.log.count('"outcome": "no_media"') == before + 4


@in_loop
async def test_a_drain_refuses_new_calls_and_ends_open_ones_in_their_protocols(tmp_path):
    with echo_server(tmp_path, "--limit", "drain_s=60") as server:
        async with one_by_each_way(server) as callers:
            server.process.terminate()
            await until(lambda: server.http.get("/health").status_code == 503)
            with pytest.raises(Exception, match="503"):
                await caller_by("sip", server).__aenter__()
            await asyncio.gather(*map(is_echoed, callers))
            server.process.terminate()
            await until(lambda: all(caller.ended.is_set() for caller in callers))
        await until(lambda: server.process.poll() is not None)


@in_loop
async def test_a_crash_leaves_a_record_that_can_be_read(tmp_path):
    with echo_server(tmp_path, "--record", tmp_path / "calls") as server:
        async with caller_by("audiosocket", server) as caller:
            await is_echoed(caller)
            await until(lambda: sum(path.stat().st_size for path in tmp_path.glob("calls/*.wav")) > 64_000)
            server.process.kill()
            server.process.wait()
        server.process.returncode = 0
    [transcript] = (json.loads(path.read_text()) for path in tmp_path.glob("calls/*.json"))
    sound, _ = soundfile.read(tmp_path / "calls" / transcript["recording"])
    assert (transcript["version"], transcript["outcome"]) == (1, None)
    assert np.abs(sound).max(axis=0).min() > 0.2


@in_loop
async def test_malformed_packets_harm_no_call(echo):
    dice = random.Random(0)
    async with one_by_each_way(echo) as (webrtc, twilio, sip, audiosocket):
        other = SipCaller(echo.port("SIP"))
        await other.bind()
        invite, rtp = other.request("OPTIONS", other.offer()).replace(b"OPTIONS", b"INVITE"), sip.packet.serialize()
        ice = webrtc.peer.audio.sender.transport.transport

        def damaged(data):
            data = bytearray(data[: dice.choice([len(data), dice.randrange(1, len(data))])])
            for _ in range(dice.randrange(1, 6)):
                data[dice.randrange(len(data))] = dice.randrange(256)
            return bytes(data)

        for number in range(300):
            other.signalling.sendto(
                damaged(invite.replace(other.call_id.encode(), b"%d" % number)), ("127.0.0.1", echo.port("SIP"))
            )
            sip.media.sendto(damaged(rtp), sip.far_end)
            await ice._send(damaged(rtp))
            webrtc.channel.send(damaged(b'{"type": "session.update", "session": {}}'))
            await twilio._socket.send(damaged(b'{"event": "media", "media": {"payload": "//8="}}'))
            audiosocket.send(dice.choice([2, 3, 0x10, 0x12, 0x77]), dice.randbytes(dice.randrange(5)))
            await asyncio.sleep(0.002)
        await asyncio.gather(*map(is_echoed, (webrtc, twilio, sip, audiosocket)))
        assert {message["event"] for message in twilio.messages} <= {"media", "mark"}
        await other.__aexit__()


@in_loop
async def test_keys_arrive_once_each(echo):
    async def keys_of(band, count):
        await until(lambda: len(band.of_type("input_audio_buffer.dtmf_event_received")) >= count)
        return "".join(event["event"] for event in band.of_type("input_audio_buffer.dtmf_event_received"))

    async with caller_by("sip", echo) as caller, sideband(echo) as band:
        for code in (1, 1, 10, 11):
            for end in (0, 0, 0x80, 0x80, 0x80):
                caller.send_packet(101, struct.pack(">BBH", code, end, 800))
            await asyncio.sleep(0.05)
            caller.packet.timestamp += 160
        assert await keys_of(band, 4) == "11*#"
    await until(lambda: not open_calls(echo))
    async with caller_by("audiosocket", echo) as caller, sideband(echo) as band:
        for key in (b"", b"12", b"x", b"7"):
            caller.send(0x03, key)
        assert await keys_of(band, 1) == "7"


@in_loop
async def test_sip_holds_resumes_moves_and_changes_its_law(echo):
    async with caller_by("sip", echo) as caller:
        await is_echoed(caller)
        for hold, answer in {"a=sendonly": "recvonly", "a=inactive": "inactive"}.items():
            assert (
                parse_sdp((await caller.invite(caller.offer().replace("a=sendrecv", hold))).text).audio.direction
                == answer
            )
        await asyncio.sleep(0.3)
        caller.is_silent, held = True, len(caller.packets)
        await asyncio.sleep(5)  # which is past no_media_s
        assert (len(caller.packets), len(open_calls(echo))) == (held, 1)
        assert (await caller.invite(caller.offer().replace("RTP/AVP 0", "RTP/AVP 18"))).status_code == 488
        old, caller.media = caller.media, await caller._endpoint(caller._on_packet)
        caller.payload_type, caller.law = 8, g711.A_LAW
        assert (await caller.invite(caller.offer())).status_code == 200
        old.sendto(caller.packet.serialize(), caller.far_end)  # a straggler
        caller.is_silent = False
        await is_echoed(caller)
        assert (caller.packets[held].marker, caller.packets[-1].payload_type) == (1, 8)
        assert caller.packets[held].timestamp - caller.packets[held - 1].timestamp > 4 * 8000


@in_loop
async def test_sip_answers_a_repeated_invite_with_the_same_call_and_repeats_its_own_last_words(echo):
    caller = caller_by("sip", echo)
    await caller.bind()
    offer = caller.offer().replace("101", "96") + "m=video 9 RTP/AVP 31\r\n"
    invite = caller.request(
        "INVITE", offer, "Record-Route: <sip:near.example;lr>", "Record-Route: <sip:far.example;lr>"
    )
    first = await caller.response()
    caller.signalling.sendto(invite, ("127.0.0.1", echo.port("SIP")))
    assert [bytes(await caller.response()) for _ in range(2)] == [bytes(first)] * 2  # one is for the missing ACK
    assert first.headers.get("record-route") == ["<sip:near.example;lr>", "<sip:far.example;lr>"]
    assert re.search(r"m=audio 40\d\d[02468] RTP/AVP 0 96\r.*m=video 0 ", first.text, re.DOTALL)
    caller.to = first.get_header("to")
    caller.request("ACK")
    [call] = open_calls(echo)
    echo.openai.realtime.calls.hangup(call["id"])
    byes = []
    while len(byes) < 2:
        byes += [own] if getattr(own := await caller.received.get(), "method", "") == "BYE" else []
    assert byes[0].headers.get("route") == first.headers.get("record-route")
    assert (await caller.invite(caller.offer())).status_code == 481
    await caller.__aexit__()


@in_loop
async def test_sip_offers_when_the_invite_does_not_and_follows_a_caller_behind_nat(echo):
    caller = caller_by("sip", echo)
    caller.payload_type, caller.law = 8, g711.A_LAW
    await caller.bind()
    unused = await caller._endpoint(lambda _: None)
    answer = re.sub(r"m=audio \d+", f"m=audio {unused.get_extra_info('sockname')[1]}", caller.offer())
    assert "RTP/AVP 0 8 101" in (await caller.invite("", answer=answer)).text
    caller._spawn(caller._talk())
    await is_echoed(caller)
    caller.request("BYE")
    await until(lambda: not open_calls(echo))
    await caller.__aexit__()


@pytest.mark.parametrize(
    ("method", "change", "status"),
    [
        ("OPTIONS", ("", ""), 200),
        ("BYE", ("", ""), 481),
        ("REGISTER", ("", ""), 405),
        ("INVITE", ("AVP 0", "AVP 18"), 488),
        ("INVITE", ("RTP/AVP", "RTP/SAVP"), 488),
        ("INVITE", ("m=audio ", "m=audio x"), 400),
    ],
)
@in_loop
async def test_sip_says_why_it_takes_no_call(echo, method, change, status):
    caller = caller_by("sip", echo)
    await caller.bind()
    caller.request(method, caller.offer().replace(*change))
    assert (await caller.response()).status_code == status
    caller.request("ACK")
    await caller.__aexit__()


def test_an_address_that_is_not_allowed_gets_no_answer(echo):
    address = "127.0.0.1", echo.port("AudioSocket")
    with contextlib.suppress(ConnectionError), socket.create_connection(address, 10, ("127.0.0.2", 0)) as stranger:
        stranger.sendall(b"\1\0\x10" + bytes(16))
        assert stranger.recv(1) == b""
    for host in ("127.0.0.2", "127.0.0.1"):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.bind((host, 0))
            sender.settimeout(1 if host == "127.0.0.2" else 30)
            lines = (
                "OPTIONS sip:a SIP/2.0",
                f"Via: SIP/2.0/UDP {host};branch=z9hG4bK{host};rport",
                "From: <sip:b>;tag=1",
            )
            lines += "To: <sip:a>", "Call-ID: 1", "CSeq: 1 OPTIONS", "Max-Forwards: 70", "", ""
            sender.sendto("\r\n".join(lines).encode(), ("127.0.0.1", echo.port("SIP")))
            with pytest.raises(TimeoutError) if host == "127.0.0.2" else contextlib.nullcontext():
                assert sender.recv(4096).startswith(b"SIP/2.0 200")


@pytest.mark.parametrize(("port", "algorithm"), [("", None), (":443", None), ("", "HMAC_SHA256")])
def test_twilios_signature_opens_its_webhook(echo, port, algorithm):
    form = {"From": '+1555"<0100>', "To": "+15550199", "CallerName": "Zoë & co", "Empty": ""}
    signature = RequestValidator(TOKEN).compute_signature(f"{PUBLIC}{port}/v1/phone/twilio?a=b%20c", form, algorithm)
    headers = {
        "x-twilio-signature": signature,
        "x-twilio-webhooks-signature-settings": f"key=k,algorithm={algorithm or ''}",
    }
    stream = ElementTree.fromstring(echo.http.post("/v1/phone/twilio?a=b%20c", data=form, headers=headers).text).find(
        "Connect/Stream"
    )
    assert stream.get("url") == "wss://speech.example.org/v1/phone/twilio"
    assert {own.get("name"): own.get("value") for own in stream} == {"from": form["From"], "to": form["To"]}
    assert echo.http.post("/v1/phone/twilio?a=b%20c", data=form | {"To": "1"}, headers=headers).status_code == 403
    assert echo.http.post("/v1/phone/twilio?a=b%20c", data=form).status_code == 401


def test_twilios_signature_opens_its_socket_and_nothing_else(echo):
    def opens(path, token):
        signature = RequestValidator(token).compute_signature(f"wss://speech.example.org{path}", {})
        with (
            contextlib.suppress(InvalidStatus),
            connect(echo.socket_url(path), additional_headers={"x-twilio-signature": signature}),
        ):
            return True
        return False

    assert opens("/v1/phone/twilio", TOKEN)
    assert not any([opens("/v1/phone/twilio", "guess"), opens("/v1/phone/plivo", TOKEN), opens("/v1/duplex", TOKEN)])


@pytest.mark.parametrize("provider", ["telnyx", "plivo"])
def test_other_providers_follow_their_markup_with_the_key_in_the_address(echo, provider):
    markup = echo.http.post(f"/v1/phone/{provider}?key={KEY}", data={"From": "+15550100"}).text
    stream = ElementTree.fromstring(markup).find(".//Stream")
    with connect(echo.socket_url((stream.get("url") or stream.text).removeprefix("wss://speech.example.org"))) as call:
        call.send(json.dumps({"event": "start", "stream_id": "S", "start": {"streamId": "S"}}))
        assert wait_for(lambda: open_calls(echo))[0]["from"] == "+15550100"
        time.sleep(0.5)
        for chunk in (1, 3, 2, *range(4, 30)):
            media = {"chunk": str(chunk), "payload": to_base64(g711.MU_LAW.encode(np.full(160, 0.1, np.float32)))}
            call.send(json.dumps({"event": "media", "media": media}))
        first = json.loads(call.recv(30))
        assert (first["event"], first.get("streamId")) == (
            ("playAudio", "S") if provider == "plivo" else ("media", None)
        )


@in_loop
async def test_webrtc_takes_both_request_forms_and_a_client_secret_from_any_page(echo):
    secret = echo.openai.realtime.client_secrets
    for form in ({}, {"session": {"type": "realtime", "instructions": "Be brief."}}):
        caller = caller_by("webrtc", echo)
        created = echo.openai.realtime.calls.with_raw_response.create(sdp=await caller.offer(), **form)
        answer = created.http_response.text
        assert (created.status_code, created.headers["content-type"]) == (201, "application/sdp")
        assert re.findall(r"a=candidate:\S+ 1 udp \d+ (\S+) 40\d\d\d ", answer)[0] == "127.0.0.1"
        assert "a=msid:" in answer
        async with sideband(echo) as band:
            assert created.headers["location"] == f"/v1/realtime/calls/{band.call['id']}"
            assert (band.events[0]["session"]["instructions"] == "Be brief.") == bool(form)
        echo.openai.realtime.calls.hangup(band.call["id"])
        offer = caller.peer.connection.localDescription.sdp
        await caller.__aexit__()
    page = {"origin": "https://shop.example", "authorization": f"Bearer {secret.create().value}"}
    created = echo.http.post("/v1/realtime/calls", content=offer, headers=page)
    assert (created.status_code, "Location" in created.headers["access-control-expose-headers"]) == (201, True)
    assert echo.http.post(f"{created.headers['location']}/hangup", headers=page).status_code == 403
    assert echo.http.post("/v1/realtime/calls", content=offer, headers=page | BEARER).status_code == 403
    echo.http.post(f"{created.headers['location']}/hangup", headers=BEARER).raise_for_status()


@in_loop
async def test_a_bad_offer_is_told_why_and_takes_no_slot(echo):
    caller = caller_by("webrtc", echo)
    offer, dice = await caller.offer(), random.Random(0)
    causes = {
        "": "no audio section",
        offer.replace("opus/48000", "speex/48000"): "Opus",
        re.sub("a=group:BUNDLE.*\n", "", offer): "BUNDLE",
        re.sub("a=ice-pwd.*\n", "", offer): "password",
        re.sub("a=fingerprint.*\n", "", offer): "fingerprint",
        offer * 3: "4 media sections",
    }
    for bad, cause in causes.items():
        assert cause in (await caller.post(bad)).json()["error"]["message"]
    for _ in range(60):
        lines = [line[: dice.randrange(len(line))] if dice.random() < 0.04 else line for line in offer.splitlines()]
        answer = echo.http.post("/v1/realtime/calls", content="\r\n".join(lines), headers=BEARER)
        assert answer.status_code in (201, 400), answer.text
        if answer.status_code == 201:
            echo.http.post(f"{answer.headers['location']}/hangup", headers=BEARER)
    await caller.__aexit__()
