"""The page in headless Chromium: on real servers, and on scripted routes for what they cannot be made to do."""

import base64
import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect
from support.browser import MARKUP, RATE, Script, Wire, browser_page, downloaded, of_type, until, visit
from support.endpoint import TALE
from support.realtime import validated
from support.server import Server
from support.sound import FRANCE, silence, wav, words
from websockets.sync.client import connect

slow = pytest.mark.slow


def test_the_page_and_all_that_it_names_are_served_under_a_strict_policy(server):
    index = server.http.get("/")
    assert "default-src 'none'" in index.headers["content-security-policy"]
    assert "unsafe" not in index.headers["content-security-policy"]
    wanted, served = set(re.findall(r'"static/([\w.]+)"', index.text)), set()
    while wanted - served:
        served.add(name := (wanted - served).pop())
        response = server.http.get(f"/static/{name}")
        assert response.status_code == 200, name
        assert response.headers["content-type"].startswith("text/javascript") == name.endswith(".js")
        wanted |= set(re.findall(r'"(?:\./)?(\w+\.js)"', response.text))
    assert {"link.js", "capture.js", "base.css"} <= served
    for path in ("/static/nothing.js", "/static/..%2F__init__.py", "/static/%00"):
        assert server.http.get(path).status_code == 404


@slow
def test_a_question_is_heard_captioned_and_answered_aloud(server, say, engine, tmp_path):
    with browser_page(tmp_path, silence(1, RATE), say(FRANCE, RATE)) as page:
        wire, requested = Wire(page), []
        page.on("request", lambda request: requested.append(request.url))
        visit(page, server)
        page.evaluate("""() => {
            const meter = document.getElementById("talk-reply");
            const note = () => (window.loudest = Math.max(window.loudest ?? 0, meter.ariaValueNow));
            new MutationObserver(note).observe(meter, { attributes: true });
        }""")
        for _ in range(2):  # the tabs, then the button
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator(".you .said")).to_have_text(FRANCE)
        expect(page.locator(".reply[aria-busy=false] .said")).to_contain_text("Paris")
        expect(page.locator(".timing")).to_contain_text("Transcribe")
        expect(page.locator("#talk-state")).to_have_text("Listening")
        assert page.evaluate("window.loudest") > 30  # measured on the way to the speakers
        page.keyboard.press("Enter")
        server.wait_until_idle()
    pcm = b"".join(base64.b64decode(e["delta"]) for e in of_type("response.output_audio.delta", wire.received))
    assert "Paris" in engine.transcribe(wav(np.frombuffer(pcm, np.int16), 24_000)).text
    assert all(url.startswith(server.url) for url in requested)
    assert not of_type("error", wire.received)


@slow
def test_markup_stays_text_and_an_interruption_reports_what_was_played(server, tmp_path):
    with browser_page(tmp_path) as page:
        script, panel = Script(page), visit(page, server)
        page.click("#talk-toggle")
        until(page, lambda: of_type("input_audio_buffer.append", script.received))
        heard = "conversation.item.input_audio_transcription"
        script.send(f"{heard}.delta", item_id="q", delta=MARKUP, warning=MARKUP)
        expect(page.locator(".you .said")).to_have_text(MARKUP)
        expect(panel.get_by_role("alert")).to_have_text(MARKUP)
        script.send(f"{heard}.completed", item_id="q", transcript=f"{MARKUP}!")
        timings = {"transcribe": 300, "chat": 150, "voice": 75, "wait": 25}
        script.reply("a", f"{MARKUP} ", "unheard", clause_s=30, timings_ms=timings)
        expect(page.locator(".reply .said")).to_have_text(f"{MARKUP} unheard")
        expect(page.locator(".timing strong")).to_have_text("550 ms")
        parts = page.locator(".bar i").element_handles()
        expect(page.locator("#talk-reply")).not_to_have_attribute("aria-valuenow", "0")
        page.wait_for_timeout(1000)

        script.send("input_audio_buffer.speech_started", item_id="next")
        [truncate] = until(page, lambda: of_type("conversation.item.truncate", script.received))
        assert (truncate["item_id"], 0 < truncate["audio_end_ms"] < 30_000) == ("a", True)
        expect(page.locator("#talk-reply")).to_have_attribute("aria-valuenow", "0", timeout=15_000)
        expect(page.locator(".interrupted")).not_to_contain_text("unheard")
        script.send("conversation.item.retrieved", item={"id": "a", "content": [{"transcript": "<b>kept</b>"}]})
        expect(page.locator(".interrupted .said")).to_have_text("<b>kept</b>")
        widths = [part.bounding_box()["width"] for part in parts]  # the bar outlives the drawings of the words
        assert np.divide(widths, widths[0]) == pytest.approx([1, 1 / 2, 1 / 4, 1 / 12], abs=0.02)
        expect(page.locator(".you .said").first).to_have_text(f"{MARKUP}!")
        assert (page.locator("main img, main b").count(), page.title()) == (0, "Antiphon")

        script.socket.close(code=1001)
        expect(panel.get_by_role("alert")).to_contain_text("link to the server dropped")
        expect(page.locator("#talk-state")).to_have_text("Start talking")


@slow
def test_chunks_are_played_without_a_gap_and_the_microphone_is_resampled_cleanly(server, tmp_path):
    with browser_page(tmp_path) as page:
        visit(page, server)
        played, captured = page.evaluate("""async () => {
            const speakers = new OfflineAudioContext(1, 4800, 24000);
            window.AudioContext = function () { return speakers; };
            const player = new (await import("./static/player.js")).Player(0.01);
            for (const size of [1001, 1, 777, 1300]) player.play(new Int16Array(size).fill(16384));

            const room = new OfflineAudioContext(1, 44100, 44100);
            await room.audioWorklet.addModule("static/capture.js");
            const capture = new AudioWorkletNode(room, "capture", { processorOptions: { rate: 24000 } });
            for (const frequency of [1000, 15000]) {
                const tone = new OscillatorNode(room, { frequency });
                tone.connect(new GainNode(room, { gain: 0.4 })).connect(capture).connect(room.destination);
                tone.start();
            }
            const samples = [];
            const enough = new Promise((resolve) => {
                capture.port.onmessage = ({ data }) => samples.push(...new Int16Array(data)) > 13000 && resolve();
            });
            await Promise.all([room.startRendering(), enough]);
            return [Array.from((await speakers.startRendering()).getChannelData(0)), samples];
        }""")
    np.testing.assert_allclose(played, np.repeat([0, 0.5, 0], [240, 3079, 1481]), atol=1e-4)
    spectrum = np.abs(np.fft.rfft(captured[1000:13_000])) / 6000 / 32768  # in steps of 2 Hz
    assert spectrum[500] == pytest.approx(0.4, abs=0.01)
    assert np.delete(spectrum, 500).max() < 0.002  # 15 kHz would fold to 9


@slow
def test_a_refused_microphone_and_a_full_server_are_explained(server, tmp_path):
    with browser_page(tmp_path, allow_microphone=False) as page:
        panel = visit(page, server)
        page.click("#talk-toggle")
        expect(panel.get_by_role("alert")).to_contain_text("microphone was refused")
    with browser_page(tmp_path) as page, contextlib.ExitStack() as callers:
        panel, url = visit(page, server), server.url.replace("http", "ws")
        while json.loads(callers.enter_context(connect(f"{url}/v1/realtime")).recv())["type"] != "error":
            pass
        page.click("#talk-toggle")
        expect(panel.get_by_role("alert")).to_contain_text("server is full")
        expect(page.locator("#talk-state")).to_have_text("Start talking")
    server.wait_until_idle()


@slow
def test_text_is_spoken_by_keyboard_and_downloaded(server, engine, tmp_path):
    with browser_page(tmp_path) as page:
        visit(page, server)
        page.keyboard.press("Tab")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#speak-no-cloning")).to_be_visible()
        expect(page.locator("#speak-cloning")).to_be_hidden()
        page.fill("#speak-text", FRANCE)
        page.keyboard.press("Control+Enter")
        path = downloaded(page, "WAV")
        assert soundfile.info(path).samplerate == 24_000
        assert words(engine.transcribe(path).text) == words(FRANCE)
        until(page, lambda: page.evaluate("document.getElementById('speak-audio').duration > 1"))
        expect(page.locator("#speak-toggle")).to_have_text("Speak")


@slow
def test_a_voice_is_cloned_saved_and_deleted(server, tmp_path):
    saved, requests, name = [], [], "<b>Ann</b>/2"

    def voices(route):
        requests.append(request := route.request)
        saved[:] = {"GET": saved, "POST": [name], "DELETE": []}[request.method]
        route.fulfill(json={"voices": saved, "uploaded_voices": [{"name": n} for n in saved], "can_clone": True})

    def spoken():
        with page.expect_request("**/speech") as request:
            page.click("#speak-toggle")
        expect(panel.get_by_role("alert")).to_have_text("Cut short")
        expect(page.locator("#speak-toggle")).to_have_text("Speak")
        return request.value.post_data_json

    events = [
        {"type": "speech.audio.delta", "audio": "AAAA" * 200},
        {"type": "speech.audio.done", "warning": "cut short"},
    ]
    with browser_page(tmp_path) as page:
        page.route(re.compile("/v1/audio/voices"), voices)
        page.route("**/speech", lambda route: route.fulfill(body="".join(f"data: {json.dumps(e)}\n\n" for e in events)))
        cloner = {"id": "cloner", "role": "tts", "voices": [], "can_clone": True}
        page.route("**/models", lambda route: route.fulfill(json={"data": [cloner]}))
        panel = visit(page, server, "speak")
        page.get_by_label("Describe the voice").fill("Calm")
        assert spoken()["instructions"] == "Calm"
        page.set_input_files("#speak-clip", {"name": "ann.wav", "mimeType": "audio/wav", "buffer": b"recording"})
        page.get_by_label("What the recording says").fill("Hello")
        assert spoken().items() >= {"ref_audio": base64.b64encode(b"recording").decode(), "ref_text": "Hello"}.items()

        page.get_by_label("Name to save it under").fill(name)
        page.get_by_role("button", name="Save voice").click()
        assert not saved  # the box for consent is empty
        page.check("#speak-consent")
        page.get_by_role("button", name="Save voice").click()
        expect(page.locator("#speak-voice :checked")).to_have_text(name)
        form = next(request for request in requests if request.method == "POST").post_data
        assert re.findall(r' name="(\w+)"', form) == ["name", "consent", "ref_text", "audio_sample"]
        assert (spoken()["voice"], "ref_audio" in spoken()) == (name, False)
        page.get_by_role("button", name="Delete this voice").click()
        expect(page.locator("#speak-voice option")).to_have_text(["Default"])
        assert requests[-2].url.endswith("/voices/%3Cb%3EAnn%3C%2Fb%3E%2F2")


@slow
def test_a_duplex_model_takes_the_talk_tab_and_the_others_are_off(personaplex, say, tmp_path):
    flags = "--asr none --llm none --tts none --allow-slow --duplex"
    with browser_page(tmp_path, say(FRANCE, RATE)) as page:
        with Server(*flags.split(), personaplex) as server:
            wire, panel = Wire(page), visit(page, server)
            page.get_by_text("Settings").click()
            for instructions in ("A role too long for the model. " * 20, "Hi"):
                page.get_by_label("Instructions").fill(instructions)
                page.click("#talk-toggle")
                expect(panel.get_by_role("alert")).to_have_text("" if instructions == "Hi" else re.compile("shorten"))
            expect(page.locator(".reply .said").first).not_to_be_empty()
            until(page, lambda: len(of_type("session.output_audio.delta", wire.received)) > 10)
            assert {url.partition("/v1")[2] for url in wire.urls} == {"/live/sessions?resume=new"}
            for tab, flag in [("Transcribe", "--asr"), ("Speak", "--tts")]:
                page.get_by_role("tab", name=tab).click()
                expect(page.get_by_role("tabpanel", name=tab).locator(".off")).to_contain_text(flag)
            page.get_by_role("tab", name="Talk").click()
        expect(panel.get_by_role("alert")).to_contain_text("shutting down")
        expect(page.locator("#health")).to_have_text("Server unreachable")


@slow
@pytest.mark.parametrize("key", ["sesame", "c2Vz/W1l+Q=="], ids=["plain", "no subprotocol"])
def test_the_page_asks_for_the_key(say, tmp_path, key):
    server = Server("--llm", "none", "--tts", "none", "--api-key", key)
    with server, browser_page(tmp_path, silence(1, RATE), say(FRANCE, RATE)) as page:
        page.goto(server.url)
        for attempt in ("wrong", key):
            page.get_by_label("API key", exact=True).fill(attempt)
            page.keyboard.press("Enter")
            if attempt != key:
                expect(page.get_by_role("dialog")).to_contain_text("did not accept")
        page.get_by_role("button", name="Start dictating").click()
        expect(page.locator(".cue p")).to_have_text([FRANCE])
        page.reload()
        expect(page.locator("#health")).to_have_text("Ready")


@slow
def test_a_talk_over_webrtc_is_captioned_heard_and_cut_short(agent, endpoint, say, tmp_path):
    sounds = silence(2, RATE), say("Please tell me a story.", RATE), silence(9, RATE), say(FRANCE, RATE)
    with browser_page(tmp_path, *sounds) as page:
        tab, wire = visit(page, agent), Wire(page)
        tab.get_by_text("Settings").click()
        tab.get_by_label("Connect by").select_option("WebRTC")
        page.locator("#talk-toggle").click()
        expect(page.locator("#talk-state")).to_have_text("Speaking")
        expect(page.locator(".turn.reply .said").last).to_have_text("The capital of France is Paris.")
        expect(page.locator(".turn.interrupted .said")).to_have_text(endpoint.requests[-1]["messages"][2]["content"])
        expect(page.locator(".timing")).to_have_count(2)
        page.locator("#talk-toggle").click()
        until(page, lambda: not any(agent.streams().values()))
    assert not wire.urls and '"way_in": "webrtc", "outcome": "caller_left"' in agent.log


@slow
def test_openais_agents_for_browsers_converse_interrupt_and_run_a_tool_over_webrtc(agent, endpoint, say, tmp_path):
    """From a page of another origin, with a client secret."""
    bundle = Path(__file__).parents[2] / ".venv-clients/package/dist/bundle/openai-realtime-agents.umd.js"
    if not bundle.exists():
        pytest.skip("`make test-slow` fetches the client, if there is npm")
    sounds = (
        silence(2, RATE),
        say("Please tell me a story.", RATE),
        silence(9, RATE),
        say("How is the weather in Paris?", RATE),
    )
    with browser_page(tmp_path, *sounds) as page:
        page.goto(endpoint.url)
        page.add_script_tag(path=bundle)
        where = [f"{agent.url}/v1/realtime/calls", agent.openai.realtime.client_secrets.create().value]
        seen = page.evaluate(Path(__file__).with_name("clients").joinpath("with_agents.js").read_text(), where)
    assert (seen["errors"], seen["cities"], seen["callId"][:4]) == ([], ["Paris"], "rtc_")
    _, _, tale, _, _, result = endpoint.requests[-1]["messages"]
    assert 0 < len(tale["content"]) < len(TALE) and tale["content"] in seen["replies"] and result["content"] == "sunny"
    assert seen["energy"] > 0.01
    assert {"output_audio_buffer.cleared", "conversation.item.retrieved"} <= {
        validated(own)["type"] for own in seen["events"]
    }
