"""The Talk and Speak tabs when things go wrong, go on for long, or have little room."""

import contextlib
import json
import signal
import time

import pytest
import soundfile
from playwright.sync_api import expect
from support.browser import (
    RATE,
    Script,
    browser_page,
    downloaded,
    is_in_view,
    of_type,
    until,
    visit,
)
from support.endpoint import TALE
from support.relay import Relay
from support.server import Server
from support.sound import FRANCE, silence

slow, long = pytest.mark.slow, pytest.mark.long


def call(page):
    page.click("#talk-toggle")
    expect(page.locator("#talk-state")).to_have_text("Listening")


def hang_up(page):
    page.click("#talk-toggle")
    expect(page.locator("#talk-state")).to_have_text("Start talking")


def refusal(message):
    return {"status": 503, "json": {"error": {"code": "server_busy", "message": message}}}


@slow
def test_a_conversation_shows_what_became_of_each_reply_and_is_kept(server, tmp_path):
    complaint = 'the chat endpoint answered with status 500: {"error": {"message": "out of memory", "code": 500}}'
    cause = "The chat endpoint answered with status 500: out of memory"
    with browser_page(tmp_path) as page:
        script, panel = Script(page), visit(page, server)
        page.get_by_text("Settings").click()
        page.get_by_label("Instructions").fill("Be brief.")
        page.dblclick("#talk-toggle")
        expect(panel.get_by_role("status").first).to_have_text("Listening")
        script.hear("q1", "One?")
        script.reply("a1", status="failed", status_details={"error": {"message": complaint}})
        expect(page.locator(".failed .note")).to_have_text(cause)
        expect(panel.get_by_role("alert")).to_contain_text("The reply failed")
        script.hear("q2", "Two?")
        script.reply("a2")
        script.hear("q3", "Three?")
        script.reply("a3", "Take **two** `eggs`:\n", "- beat them\n", "- fry 2 * 3 * 4")
        expect(page.locator(".reply[aria-busy=false] .said p")).to_have_text(
            ["Take two eggs:", "beat them", "fry 2 * 3 * 4"]
        )
        assert page.locator(".said strong, .said code").all_inner_texts() == ["two", "eggs"]
        expect(panel.get_by_role("alert")).to_be_empty()

        page.get_by_label("Instructions").fill("Be kind.")
        page.get_by_label("Connect by").select_option("WebRTC")
        page.get_by_label("Connect by").focus()
        expect(panel).to_contain_text("takes effect with the next call")
        page.get_by_label("Connect by").select_option("WebSocket")
        until(page, lambda: len(of_type("session.update", script.received)) == 2)
        assert [e["session"]["instructions"] for e in of_type("session.update", script.received)] == [
            "Be brief.",
            "Be kind.",
        ]
        script.send("response.created", response={"id": "never begun"})
        expect(page.locator("#talk-state")).to_have_text("Thinking")
        hang_up(page)
        saved = downloaded(page, "Save").read_text()
        assert saved.split("\n\n") == [
            "You: One?",
            f"Antiphon: [{cause}]",
            "You: Two?",
            "Antiphon: [The model gave no answer.]",
            "You: Three?",
            "Antiphon: Take **two** `eggs`:\n- beat them\n- fry 2 * 3 * 4",
            "Antiphon: [Stopped before its first word.]\n",
        ]

        page.route("**/models", lambda route: route.abort(), times=1)
        page.click("#talk-toggle")
        expect(panel.get_by_role("alert")).to_contain_text("The server cannot be reached")
        expect(page.locator(".turn")).to_have_count(7)
        call(page)
        script.hear("q4", "Four?")
        expect(page.locator(".said")).to_have_text(["Four?"])
        hang_up(page)
        page.reload()
        expect(page.locator(".said")).to_have_text(["Four?"])
        expect(page.get_by_label("Instructions")).to_have_value("Be kind.")
        page.get_by_label("Earlier conversations").select_option(index=1)
        assert downloaded(page, "Save").read_text() == saved
        page.get_by_role("button", name="Delete").click()
        page.reload()
        expect(page.locator(".said")).to_have_text(["Four?"])
        expect(page.get_by_label("Earlier conversations")).to_be_hidden()


@slow
def test_on_a_small_screen_the_word_that_is_being_played_stays_in_view(server, tmp_path):
    with browser_page(tmp_path, viewport={"width": 320, "height": 560}) as page:
        script, panel = Script(page), visit(page, server)
        for tab in ("Transcribe", "Speak", "Talk"):
            page.get_by_role("tab", name=tab).click()
            assert page.evaluate("document.documentElement.scrollWidth") == 320, tab
        assert page.get_by_role("tablist").evaluate(
            "(bar) => [bar, ...bar.children].every((e) => e.scrollWidth <= e.clientWidth)"
        )
        page.get_by_text("Settings").click()
        call(page)
        script.hear("q", "A story, please.")
        script.reply("a", TALE, TALE, clause_s=1)
        script.reply("b", TALE * 3, clause_s=90)
        expect(page.locator(".turn.reply").first).to_have_attribute("aria-busy", "false")
        until(page, lambda: is_in_view(page, ".unplayed"))
        assert page.evaluate("document.documentElement.scrollHeight") == 560
        page.get_by_role("button", name="Mute").click()
        expect(page.locator("#talk-hint")).to_contain_text("You are muted")
        expect(page.locator(".unplayed")).not_to_contain_text(TALE * 3)
        script.socket.close(code=1001)
        expect(panel.get_by_role("alert")).to_contain_text("dropped")
        heard = page.locator(".interrupted .said").inner_text()
        assert TALE.startswith(f"{heard} ")


@slow
def test_the_tabs_tell_the_servers_true_state(server, tmp_path):
    health = {"status": "loading"}
    with browser_page(tmp_path) as page:
        Script(page)
        page.route("**/health", lambda route: route.fulfill(json=health))
        page.goto(server.url)
        expect(page.locator("#talk-state")).to_have_text("Loading the models")
        expect(page.locator("#talk-toggle")).to_be_disabled()
        expect(page.locator("#talk-hint")).not_to_contain_text("Press")
        health["status"] = "draining"
        for place in ("#health", "#talk-state", "#transcribe-state", "#speak-state"):
            expect(page.locator(place)).to_contain_text("Shutting down")
        health["status"] = "ok"
        expect(page.locator("#health")).to_have_text("Ready")
        page.route("**/models", lambda route: route.fulfill(status=401), times=1)  # as after a restart with a key
        page.click("#talk-toggle")
        page.get_by_label("API key", exact=True).fill("new")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect(page.locator("#talk-state")).to_have_text("Listening")


@slow
def test_a_long_text_is_spoken_whole_and_the_download_is_of_the_last_text(server, tmp_path):
    text, asked, stalls = "The quick brown fox jumps over the lazy dog. " * 120, [], []

    def speech(route):
        asked.append(route.request.post_data_json["input"])
        events = [{"type": "speech.audio.delta", "audio": "AAAA" * 320_000}, {"type": "speech.audio.done"}]  # 20 s
        if len(asked) not in stalls:
            route.fulfill(body="".join(f"data: {json.dumps(event)}\n\n" for event in events))

    with browser_page(tmp_path) as page:
        page.route("**/speech", speech)
        visit(page, server, "speak")
        page.fill("#speak-text", text)
        page.click("#speak-toggle")
        assert soundfile.info(downloaded(page, "WAV")).duration == 40
        assert "".join(asked) == text and asked[0].endswith("dog. ") and max(map(len, asked)) <= 4096
        page.evaluate("document.getElementById('speak-audio').play()")
        expect(page.locator("#speak-toggle")).to_have_text("Speak", timeout=15_000)  # the live speech gave way

        stalls += 4, 5
        for count, result in [(4, "The download has the first 20.0 s"), (5, "Stopped.")]:
            page.click("#speak-toggle")
            until(page, lambda: len(asked) == count)  # noqa: B023
            assert page.evaluate("document.getElementById('speak-audio').paused")
            page.click("#speak-toggle")
            expect(page.locator("#speak-state")).to_contain_text(result)
            if count == 4:
                assert soundfile.info(downloaded(page, "WAV")).duration == 20
        expect(page.get_by_role("button", name="WAV")).to_be_hidden()
        page.reload()
        expect(page.locator("#speak-text")).to_have_value(text)


@slow
def test_the_voices_of_all_loaded_models_are_offered(server, tmp_path):
    voices = {"one": ["ann", "bob"], "two": ["cat"]}
    models = [{"id": role, "role": role} for role in ("asr", "llm")]
    models += [{"id": name, "role": "tts", "voices": own} for name, own in voices.items()]
    with browser_page(tmp_path) as page:
        page.route("**/models", lambda route: route.fulfill(json={"data": models}))
        page.route("**/speech", lambda route: route.fulfill(**refusal("no room")))
        script, panel = Script(page), visit(page, server, "speak")
        expect(page.locator("#speak-voice option")).to_have_text(["ann", "bob", "cat"])
        page.select_option("#speak-voice", label="cat")
        with page.expect_request("**/speech") as request:
            page.click("#speak-toggle")
        assert request.value.post_data_json.items() >= {"model": "two", "voice": "cat"}.items()
        expect(panel.get_by_role("alert")).to_have_text("The server is full: no room")
        page.get_by_role("tab", name="Talk").click()
        page.get_by_text("Settings").click()
        page.select_option("#talk-voice", label="bob")
        call(page)
        assert until(page, lambda: script.received)[0]["session"]["audio"]["output"] == {"voice": "bob"}


@long
@pytest.mark.parametrize("way", ["WebSocket", "WebRTC"])
def test_a_reply_that_is_hung_up_on_keeps_the_words_that_were_played(agent, say, tmp_path, way):
    with browser_page(tmp_path, silence(2, RATE), say("Please tell me a story.", RATE)) as page:
        panel = visit(page, agent)
        page.get_by_text("Settings").click()
        page.get_by_label("Connect by").select_option(way)
        page.click("#talk-toggle")
        expect(page.locator("#talk-state")).to_have_text("Speaking")
        started = time.monotonic()
        page.wait_for_timeout(1500)
        hang_up(page)
        heard = page.locator(".interrupted .said").inner_text()
        assert TALE.startswith(f"{heard} ") and 10 < len(heard) < 25 * (time.monotonic() - started + 1)
        expect(panel.get_by_role("alert")).to_be_empty()


@long
@pytest.mark.parametrize("way", ["WebSocket", "WebRTC"])
def test_instructions_that_do_not_fit_are_refused_before_a_question(server, say, tmp_path, way):
    too_long, fitting = "Answer in rhyme 1 2 3. " * 1390, "Answer briefly. " * 70
    with browser_page(tmp_path) as page:
        panel = visit(page, server)
        page.get_by_text("Settings").click()
        page.get_by_label("Connect by").select_option(way)
        page.get_by_label("Instructions").fill(too_long)
        page.click("#talk-toggle")
        expect(panel.get_by_role("alert")).to_contain_text("shorten them")
        expect(page.locator("#talk-state")).to_have_text("Start talking")
        page.get_by_label("Instructions").fill(fitting)
        call(page)
        expect(panel.get_by_role("alert")).to_be_empty()
        page.get_by_label("Instructions").fill(too_long)
        page.get_by_label("Instructions").blur()
        expect(panel.get_by_role("alert")).to_contain_text("keeps its earlier instructions")
        expect(page.locator("#talk-state")).to_have_text("Listening")
        expect(page.locator(".turn")).to_have_count(0)
        hang_up(page)
    server.wait_until_idle()


@long
def test_a_call_that_was_left_during_a_cut_does_not_keep_the_next_one_out(tiny_flags, tmp_path):
    with Server(*tiny_flags, "--max-streams", 1) as server, Relay(server) as relay, browser_page(tmp_path) as page:
        panel = visit(page, server, "transcribe", relay.url)
        for _ in range(2):
            relay.is_down = False
            page.click("#transcribe-toggle")
            expect(page.locator("#transcribe-state")).to_have_text("Listening")
            expect(panel.get_by_role("alert")).to_be_empty()
            relay.is_down = True
            relay.cut()
            expect(page.locator("#transcribe-state")).to_have_text("Reconnecting", timeout=5000)
            page.get_by_role("button", name="Give up").click()
            assert server.streams()["asr"] == 1


@long
def test_a_frozen_server_is_noticed_and_given_up_in_every_tab(tiny_flags, say, tmp_path):
    """Talk is a duplex call here, over WebRTC."""
    with Server(*tiny_flags, may_complain=True) as server, browser_page(tmp_path, say(FRANCE, RATE)) as page:
        visit(page, server)
        page.get_by_text("Settings").click()
        page.get_by_label("Connect by").select_option("WebRTC")
        page.click("#talk-toggle")
        expect(page.locator(".reply .said").first).not_to_be_empty()
        page.get_by_role("tab", name="Transcribe").click()
        page.click("#transcribe-toggle")
        expect(page.locator("#transcribe-state")).to_have_text("Listening")
        with contextlib.ExitStack() as frozen:
            server.process.send_signal(signal.SIGSTOP)
            frozen.callback(server.process.send_signal, signal.SIGCONT)
            page.click("#transcribe-toggle")
            for tab in ("talk", "transcribe"):
                expect(page.locator(f"#{tab}-state")).to_have_text("Reconnecting", timeout=20_000)
            page.get_by_role("tab", name="Speak").click()
            page.click("#speak-toggle")
            for tab, words in [("speak", "stopped answering"), ("talk", "dropped"), ("transcribe", "server")]:
                expect(page.locator(f"#{tab} .notice")).to_contain_text(words)
            expect(page.locator("#transcribe-problem")).to_contain_text("last words may be missing")
            expect(page.locator("#talk-state")).to_have_text("Server unreachable")
