"""The main path through each tab of the page, in Firefox."""

import pytest
from support.browser import RATE
from support.firefox import firefox_page
from support.server import wait_for
from support.sound import FRANCE, JAPAN, wav, words

pytestmark = pytest.mark.long
END = "\ue010"  # WebDriver's code of that key
PARIS = "The capital of France is Paris."


def test_a_file_is_played_corrected_and_kept_beside_a_dictation(server, say, tmp_path):
    (path := tmp_path / "question.wav").write_bytes(wav(say(FRANCE)))
    with firefox_page(tmp_path, server, "transcribe") as page:
        page.choose_files("#transcribe-file", path)
        page.click("#transcribe-correct")
        page.expect(".cue p", FRANCE)
        wait_for(lambda: page.evaluate("document.getElementById('transcribe-audio').checkVisibility()"))
        page.click(".cue p span:nth-child(4)")
        page.expect(".spoken", "capital")
        page.type(f"{END} Tell me.")
        corrected = page.download("[data-format=srt]", "question.srt").read_text()
        assert FRANCE in corrected and "Tell me." in corrected

        page.click("#transcribe-toggle")
        page.expect("#transcribe-state", "Listening")
        page.say(say(JAPAN, RATE))
        wait_for(lambda: len(words("".join(page.texts(".cue p")))) >= 4)  # a busy machine may garble some
        page.click("#transcribe-toggle")
        page.expect("#transcribe-state", "Start dictating")
        dictated = page.texts(".cue p")
        page.reload()
        page.expect(".cue p", *dictated)
        page.click("#transcribe-list li:last-child button")
        page.expect(".cue p", f"{FRANCE} Tell me.")


def test_a_text_is_spoken_and_downloaded(server, engine, tmp_path):
    with firefox_page(tmp_path, server, "speak") as page:
        page.evaluate("document.getElementById('speak-text').select()")
        page.evaluate("document.getElementById('speak-text').focus()")
        page.type(FRANCE)
        page.click("#speak-toggle")
        assert words(engine.transcribe(page.download("#speak-download", "speech.wav")).text) == words(FRANCE)
        page.expect("#speak-toggle", "Speak")  # it has been played to its end


@pytest.mark.parametrize("way", ["socket", "webrtc"])
def test_a_question_is_answered_aloud(agent, say, tmp_path, way):
    with firefox_page(tmp_path, agent, "talk") as page:
        page.evaluate(f"document.getElementById('talk-way').value = '{way}'")
        page.click("#talk-toggle")
        page.expect("#talk-state", "Listening")
        page.say(say(FRANCE, RATE))
        page.expect(".reply[aria-busy=false] .said", PARIS)
        page.click("#talk-toggle")
        page.reload()
        page.expect(".reply .said", PARIS)
