"""The Transcribe tab."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import (
    MARKUP,
    Script,
    browser_page,
    download,
    downloaded,
    drop,
    is_in_view,
    of_type,
    until,
    visit,
)
from support.sound import STORY, silence, wav

slow, long = pytest.mark.slow, pytest.mark.long
POSITION_S = "document.getElementById('transcribe-audio').currentTime"


def segment(start_s, text, **fields):
    said = [{"text": f" {w}", "start_s": start_s + at, "end_s": start_s + at + 1} for at, w in enumerate(text.split())]
    return {"text": f" {text}", "start_s": start_s, "end_s": said[-1]["end_s"], "words": said, **fields}


def answer(route, *segments):
    transcript = {"version": 1, "language": "fr", "duration_s": 300, "segments": segments}
    route.fulfill(body=f"data: {json.dumps({'type': 'transcript.text.done', 'transcript': transcript})}\n\n")


def rows(page):
    return page.locator("#transcribe-list li")


@slow
def test_files_are_queued_played_corrected_and_kept(server, say, tmp_path):
    with browser_page(tmp_path) as page:
        data, panel = wav(say(STORY)), visit(page, server, "transcribe")
        drop(page, {"notes.pdf": b"%PDF-1.4" * 99, "story.wav": data, "quiet.wav": wav(silence(1))})
        expect(rows(page)).to_contain_text(["No speech", "English", "Failed"])
        expect(panel.get_by_role("alert")).to_contain_text("“notes.pdf” is not audio")
        page.get_by_role("button", name="story.wav").click()
        own = server.http.post("/v1/audio/transcriptions", files={"file": data}, data={"response_format": "srt"}).text
        assert downloaded(page, "SRT").read_text() == own

        heard = json.loads(downloaded(page, "JSON").read_text())
        timed = [word for cue in heard["segments"] for word in cue["words"]]
        place = next(at for at, word in enumerate(timed) if "children" in word["text"])
        expect(page.locator("#transcribe-audio")).to_be_visible()
        page.locator(".cue p span").nth(place - 3).click()
        assert page.evaluate(POSITION_S) >= timed[place - 3]["start_s"] - 0.1
        until(page, lambda: page.evaluate(POSITION_S) > timed[place - 2]["start_s"])
        page.get_by_role("button", name="Correct").click()
        page.evaluate("document.getElementById('transcribe-audio').pause()")
        page.locator(".cue p span").nth(place).click()
        expect(page.locator(".spoken")).to_contain_text("children")

        cue = page.locator(".cue p").filter(has_text="children")
        cue.fill(cue.inner_text().replace("children", "grown-ups"))
        page.reload()
        page.get_by_role("button", name="story.wav").click()
        expect(page.locator("#transcribe-audio")).to_be_visible()
        corrected = downloaded(page, "SRT").read_text()
        assert re.sub(r"\s+", " ", corrected).count("grown-ups") == 1 and "children" not in corrected
        assert corrected.splitlines()[:3] == own.splitlines()[:3]
        assert "grown-ups" in downloaded(page, "Text").read_text()
        page.get_by_role("button", name="Correct").click()
        page.get_by_role("button", name="Undo").click()
        assert downloaded(page, "SRT").read_text() == own


@slow
def test_a_dictation_loses_no_words_to_a_double_click_or_a_lost_microphone(server, tmp_path):
    with browser_page(tmp_path) as page:
        page.add_init_script("""const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
            navigator.mediaDevices.getUserMedia = async (wanted) => (window.microphone = await open(wanted));""")
        script, panel = Script(page), visit(page, server, "transcribe")
        page.get_by_label("Language").select_option("French")
        stops = {
            "First.": lambda: page.dblclick("#transcribe-toggle"),
            "Second.": lambda: page.evaluate("microphone.getTracks()[0].dispatchEvent(new Event('ended'))"),
        }
        for text, stop in stops.items():
            script.received.clear()
            page.click("#transcribe-toggle")
            until(page, lambda: of_type("input_audio_buffer.append", script.received))
            assert script.received[0]["session"]["audio"]["input"]["transcription"]["language"] == "fr"
            stop()
            until(page, lambda: of_type("input_audio_buffer.clear", script.received))
            expect(page.locator("#transcribe-state")).to_have_text("Finishing")
            script.hear("last", text)
            script.send("input_audio_buffer.cleared")
            expect(page.locator("#transcribe-state")).to_have_text("Start dictating")
            expect(page.locator(".cue p")).to_have_text([text])
        expect(panel.get_by_role("alert")).to_contain_text("microphone was disconnected")
        rows(page).last.click()
        expect(page.locator("#transcribe-audio")).to_be_visible()
        assert re.fullmatch(r"1\n00:00:00,000 --> 00:00:01,\d+\nFirst.\n\n", downloaded(page, "SRT").read_text())


@slow
def test_speakers_are_named_and_a_translation_stands_beside_its_original(server, tmp_path):
    said = [segment(4 * at, "Bonjour tout le monde." if at else MARKUP, speaker="AB"[at % 2]) for at in range(40)]
    waiting = []
    with browser_page(tmp_path) as page:
        page.route("**/transcriptions", waiting.append)
        page.route("**/translations", lambda route: answer(route, segment(3661, "Hello.")))
        visit(page, server, "transcribe")
        page.select_option("#transcribe-speakers", "2")
        page.set_input_files(
            "#transcribe-file", [{"name": n, "mimeType": "", "buffer": b"sound"} for n in ("a.wav", "b.wav")]
        )
        expect(rows(page).first).to_contain_text("b.wavWaiting")
        until(page, lambda: waiting)
        page.get_by_role("button", name="Cancel").click()
        until(page, lambda: len(waiting) == 2)
        answer(waiting[1], *said)
        expect(rows(page)).to_contain_text(["French · 2 speakers", "Stopped"])
        rows(page).first.click()
        expect(page.locator(".cue p").first).to_have_text(MARKUP)
        assert is_in_view(page, ".cue p") and not page.locator("main img, main b").count()

        page.get_by_role("button", name="Correct").click()
        page.get_by_label("Name of A").fill("<Ann>")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Name of <Ann>")).to_be_focused()
        page.get_by_label("Speaker", exact=True).nth(1).select_option("Someone else")
        lines = downloaded(page, "Text").read_text().splitlines()
        assert [line.partition(":")[0] for line in lines[:4]] == ["<Ann>", "Speaker 3", "<Ann>", "B"]
        assert "<v &lt;Ann&gt;>" in downloaded(page, "VTT").read_text()
        assert "<" not in downloaded(page, "SRT").read_text()

        page.get_by_label("Also translate into English").check()
        expect(page.locator(".cue")).to_have_text("1:01:01Hello.")
        expect(page.locator(".recording .name")).to_have_text(["b.wav · English translation", "b.wav", "a.wav"])
        assert download(page, "SRT").suggested_filename == "b.en.srt"


@long
def test_a_long_file_shows_its_progress_and_its_words_as_they_come(server, say, tmp_path):
    (path := tmp_path / "long.wav").write_bytes(wav(np.tile(say(STORY), 12)))
    (folder := tmp_path / "Recordings").mkdir()
    with browser_page(tmp_path) as page:
        panel = visit(page, server, "transcribe")
        browser = page.context.new_cdp_session(page)
        for kind in ("dragEnter", "dragOver", "drop"):
            data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
            browser.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 30, "data": data})
        expect(panel.get_by_role("alert")).to_contain_text("“Recordings” is a folder")
        browser.send("Network.enable")
        slow_link = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 1e6}
        browser.send("Network.emulateNetworkConditions", slow_link)
        page.set_input_files("#transcribe-file", path)
        for doing in ("Uploading", "Transcribing"):
            expect(page.locator("#transcribe-summary")).to_have_text(re.compile(rf"{doing} · [1-8]\d%"))
        expect(page.locator(".cue p").first).to_contain_text("The train")
        expect(page.locator("#transcribe-downloads")).to_be_hidden()
        page.reload()
        expect(page.locator("#transcribe-problem")).to_contain_text("closed before this was finished")
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#transcribe-downloads")).to_be_visible(timeout=180_000)
        assert downloaded(page, "Text").read_text().count("children") >= 10  # of 12; the model may mishear one


@pytest.mark.parametrize(
    ("change", "param"),
    [({"start_s": -1}, "start_s"), ({"end_s": "NaN"}, "end_s"), ({"text": None}, "text"), ({"words": [1]}, "words.0")],
)
def test_a_transcript_with_a_bad_field_is_refused_by_name(server, change, param):
    response = server.http.post("/v1/audio/subtitles", json={"transcript": {"segments": [segment(0, "Hi") | change]}})
    assert (response.status_code, response.json()["error"]["param"]) == (400, f"transcript.segments.0.{param}")
