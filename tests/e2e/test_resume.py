import asyncio
import contextlib
import json
import random
import threading
import time

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import RATE, browser_page
from support.calls import in_loop
from support.relay import Relay
from support.server import Server, wait_for
from support.sockets import OPENINGS, TRANSCRIPTION, append, last_words, until
from support.sound import STORY, babble, pieces, silence, words
from websockets.sync.client import connect

import antiphon

slow = pytest.mark.slow


def resumed(server, received, token):
    url = server.socket_url(f"{TRANSCRIPTION}&resume={received}")
    return connect(url, subprotocols=["realtime", f"antiphon-resume.{token}"])


def exchange(link, protocol, events, last, after_each=lambda: None):
    """All that comes back up to `last`, without the ids, which differ from call to call."""
    path, opening = OPENINGS[protocol]
    with antiphon.Connection(link.socket_url(path)) as call:
        sender = threading.Thread(target=lambda: [(call.send(event), after_each()) for event in (opening, *events)])
        sender.start()
        got = []
        for event in call:
            got.append(event if isinstance(event, bytes) else (event["type"], event.get("delta")))
            after_each()
            if got[-1][0] == last:
                break
        sender.join()
    return got


@pytest.mark.parametrize("protocol", ["omni", pytest.param("speech", marks=slow)])
def test_a_call_whose_link_keeps_breaking_equals_one_whose_link_held(tiny, protocol):
    if protocol == "omni":
        events, last = [append(packet) for packet in pieces(babble(STORY[:40], 24_000), 960)], "session.closed"
    else:
        events, last = [{"type": "input.text", "text": "Hello."}, {"type": "input.done"}] * 3, None
    events.append({"type": "session.close"})
    whole, dice = exchange(tiny, protocol, events, last), random.Random(1)
    with Relay(tiny) as relay:
        broken = exchange(
            relay, protocol, events, last, lambda: (dice.random() < 0.15 and relay.cut(), time.sleep(0.01))
        )
        assert relay.links > 1
    assert len(whole) > 10
    assert ("error", None) not in whole
    assert broken == whole


def test_only_the_token_and_a_possible_count_resume_a_call(tiny):
    with connect(tiny.socket_url(f"{TRANSCRIPTION}&resume=new")) as first:
        ready, greeting = until(first, "session.created")
        for received, token in [(0, "wrong"), (2, ready["token"]), ("x", ready["token"])]:
            with resumed(tiny, received, token) as refused:
                said, code = last_words(refused)
            assert (json.loads(said)["error"]["param"], code) == ("resume", 1008)
        with resumed(tiny, 0, ready["token"]) as second:
            assert until(second, "session.created") == [ready, greeting]
            assert last_words(first) == (None, 1000)
    tiny.wait_until_idle()
    with resumed(tiny, 1, ready["token"]) as late:
        assert "resume_failed" in last_words(late)[0]


@slow
def test_small_windows_lose_nothing_and_a_call_that_nobody_resumes_expires(asr_flags):
    limits = "--limit", "resume_s=2", "--limit", "resume_bytes=65536"
    with Server(*asr_flags, *limits, api_key="sesame") as server, Relay(server) as relay:
        with pytest.raises(antiphon.InputError, match="401"):
            antiphon.Connection(relay.socket_url(TRANSCRIPTION))
        with antiphon.Connection(relay.socket_url(TRANSCRIPTION), api_key="sesame") as call:
            prompts = [f"{number} " * 5000 for number in range(100)]
            updates = [{"audio": {"input": {"transcription": {"prompt": prompt}}}} for prompt in prompts]
            sender = threading.Thread(
                target=lambda: [call.send({"type": "session.update", "session": u}) for u in updates]
            )
            sender.start()
            assert call.receive(60)["type"] == "session.created"
            for number, prompt in enumerate(prompts):
                assert call.receive(60)["session"]["audio"]["input"]["transcription"]["prompt"] == prompt
                if number % 20 == 10:
                    relay.cut()
            relay.is_down = True
            relay.cut()
            server.wait_until_idle()
            with pytest.raises(antiphon.ModelError, match="did not come back"):
                call.receive(60)


@slow
def test_the_link_drops_for_three_seconds_in_mid_sentence(server, say):
    packets = pieces(np.concatenate([say(STORY, 24_000), silence(0.2, 24_000)]), 480)
    with Relay(server) as relay, antiphon.Connection(relay.socket_url(TRANSCRIPTION)) as call:
        call.send({"type": "session.update", "session": {"audio": {"input": {"turn_detection": None}}}})
        for number, packet in enumerate(packets):
            if number == 100:
                relay.freeze()
            elif number == 250:
                relay.cut()
            call.send(append(packet))
            time.sleep(0.02)
        call.send({"type": "input_audio_buffer.commit"})
        deltas = ""
        while not (event := call.receive(60))["type"].endswith("transcription.completed"):
            deltas += event.get("delta", "")
        assert relay.links == 2
    assert (words(deltas), deltas.strip()) == (words(STORY), event["transcript"].strip())
    assert event["usage"]["seconds"] == pytest.approx(sum(map(len, packets)) / 24_000, abs=0.01)
    assert server.metric("word_lag_seconds_count") >= len(words(STORY))
    server.wait_until_idle()


@slow
def test_the_page_notices_a_dead_link_and_resumes_by_itself(server, say, tmp_path):
    admitted = server.metric("streams_admitted_total")
    with Relay(server) as relay, browser_page(tmp_path, silence(1, RATE), say(STORY, RATE)) as page:
        page.goto(f"{relay.url}/#/transcribe")
        expect(page.locator("#health")).to_have_text("Ready")
        page.click("#transcribe-toggle")
        expect(page.locator("#transcribe")).to_contain_text("The train")
        relay.freeze()
        expect(page.locator(".cue p").last).to_contain_text("with him")
        relay.cut()
        page.click("#transcribe-toggle")
        expect(page.locator("#transcribe-state")).to_have_text("Start dictating")
        assert words(" ".join(page.locator(".cue p").all_inner_texts())) == words(STORY)
        wait_for(lambda: page.wait_for_timeout(20) or not any(server.streams().values()))
        expect(page.locator("#transcribe").get_by_role("alert")).to_have_text("")
    assert server.metric("streams_admitted_total") == admitted + 1


@in_loop
async def test_a_connection_in_asyncio_loses_nothing_to_timeouts_or_a_breaking_link(tiny):
    (path, opening), dice = OPENINGS["omni"], random.Random(2)
    events = [*(append(packet) for packet in pieces(babble(STORY[:40], 24_000), 960)), {"type": "session.close"}]
    whole, got = exchange(tiny, "omni", events, "session.closed"), []
    with Relay(tiny) as relay:
        async with await antiphon.Connection.aopen(relay.socket_url(path)) as call:
            relay.cut()
            sending = asyncio.gather(*map(call.asend, (opening, *events)))
            while not got or got[-1][0] != "session.closed":
                with contextlib.suppress(TimeoutError):
                    event = await asyncio.wait_for(anext(call), 0.002)
                    got.append((event["type"], event.get("delta")))
                    dice.random() < 0.1 and relay.cut()
            await sending
        assert await call.areceive(0) is None
    assert got == whole
    with pytest.raises(antiphon.InputError):
        await antiphon.Connection.aopen(tiny.socket_url("/no/such/socket"))
