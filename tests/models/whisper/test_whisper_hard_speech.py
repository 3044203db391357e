"""What callers really send: short turns, names, murmur behind them, and more than one language."""

import numpy as np
import pytest
import torch
from support.driver import Driver
from support.sound import FRANCE, JAPAN, STORY, only, silence, words

from antiphon import Transcript, Word
from antiphon.bench.degrade import by_telephone, in_room
from antiphon.core.events import WordTrace
from antiphon.core.inputs import Flush, TranscribeOptions
from antiphon.models.whisper import doubt
from antiphon.models.whisper.beam import Beam
from antiphon.models.whisper.chunks import Chunker, _agreed
from antiphon.models.whisper.language import Language
from antiphon.models.whisper.words import Heard, without_repeat
from antiphon.streaming.asr.vad_buffer import VadBuffer

NAMES = ["Siobhan Keogh", "Thackeray", "Mbeki", "Kathryn", "Xiomara", "KX47QZ"]


def heard(whisper, *items, **options):
    events = Driver(whisper).alone(TranscribeOptions(**{"live": False, **options}), items)
    return [transcript.text for transcript in only(Transcript, events)]


def word(text, frame, probability):
    return Heard(Word(text, 0, 0, probability, WordTrace((1,))), frame, frame + 9)


@pytest.mark.parametrize(
    ("level", "probability", "is_kept"), [(0.01, 0.4, False), (0.01, 0.9, True), (0.15, 0.4, True)]
)
def test_a_sentence_is_dropped_only_if_it_is_both_faint_and_doubtful(level, probability, is_kept):
    buffer, noise = VadBuffer(), np.random.default_rng(0).normal(size=20 * 512).astype(np.float32)
    buffer.record(np.concatenate([level * noise, 0.2 * noise]), lambda *_: [0.95] * 40, 0.5)
    said = [
        word(" Thank", 0, probability),
        word(" you.", 9, probability),
        word(" Hello", 20, 0.9),
        word(" there.", 30, 0.9),
    ]
    assert doubt.without_inventions(said, buffer, 0, 40, 40) == said[0 if is_kept else 2 :]
    assert doubt.without_inventions(said, buffer, 0, 40, 40, is_translation=True) == said


def test_murmur_is_left_out_and_a_quiet_speaker_is_not(whisper, say):
    murmur = in_room(sum(np.roll(say(STORY)[::-1], 17_000 * n) for n in range(6))[:64_000], 0.7, 0)
    [text] = heard(whisper, np.concatenate([say(STORY), murmur / 60, say(JAPAN) / 20, murmur / 60]))
    assert words(text) == words(f"{STORY} {JAPAN}")


def test_a_recording_that_fits_one_window_is_not_cut():
    chunker = Chunker(TranscribeOptions(live=False))
    chunker.buffer.record(silence(930 * 0.032), lambda *_: [0.99] * 930, 0.5)
    chunker.advance(caught_up=True)
    assert chunker.request is None


@pytest.mark.parametrize(
    ("timed", "timeless", "kept"),
    [("to Main Street", "Main Street Main Street", 3), ("bye bye", "", 2), ("you and", "you", 3)],
)
def test_a_phrase_that_is_repeated_with_no_audio_left_is_dropped(timed, timeless, kept):
    said = [Heard(Word(text, 0, end_s, 1), 0, 0) for own, end_s in ((timed, 1), (timeless, 0)) for text in own.split()]
    assert without_repeat(said) == said[:kept]


def test_a_doubtful_live_word_waits_for_more_audio():
    said = [word(" I", 0, 0.9), word(" love", 10, 0.3), word(" my", 20, 0.9), word(" card", 30, 0.9)]
    assert (_agreed(said, said, 40), _agreed(said, said, 120)) == (1, 3)


def test_a_short_turn_is_heard_in_the_light_of_the_last(whisper, say):
    """Any one of these may go either way."""
    alone = after = 0
    for name in ("Hathaway", "Sullivan", "Kowalski", "Fairbanks", "Delgado", "Pemberton"):
        before, short = say(f"My name is Anne {name}."), by_telephone(in_room(say(f"{name}."), 0.6, 0))
        alone += words(heard(whisper, short)[0]) == [name.lower()]
        after += words(heard(whisper, before, Flush(), short)[1]) == [name.lower()]
    assert after > alone


def test_lone_nods_and_answers_are_heard_as_such(whisper, say):
    answers = ["Uh huh.", "No.", "Yeah.", "Okay.", "Wait.", "Stop.", "Yes.", "Sure.", "Right.", "Thanks."]
    texts = [heard(whisper, np.pad(say(answer), 16_000), live=True)[0] for answer in answers]
    assert sum(words(text) == words(answer) for text, answer in zip(texts, answers, strict=True)) >= 7


@pytest.mark.parametrize(
    ("before", "lead", "duration_s", "expected"),
    [
        (Language(), 1.5, 1.0, "de"),
        (Language("de", 6), 6.0, 1.5, "de"),
        (Language("de", 6), 6.0, 3.0, "en"),
        (Language("de", 0.5), 4.0, 1.5, "en"),
    ],
)
def test_a_change_of_language_takes_more_in_a_short_turn_and_a_settled_call(before, lead, duration_s, expected):
    logits = {"en": lead, "de": 0.0} if before.code else {"en": 0.0, "de": 2 * lead}
    assert before.choose(logits, duration_s) == expected
    assert Language().choose({"en": 0.0, "zh": 1.5}, duration_s) == "en"


def test_keywords_are_written_as_given(whisper, say):
    speech = by_telephone(say("Yesterday I met Catherine at the station."))
    assert ["Kathryn" in heard(whisper, speech, keywords=own)[0] for own in ((), NAMES)] == [False, True]


def test_keywords_are_not_invented(whisper, say):
    noise = np.random.default_rng(0).normal(0, 0.05, 32_000).astype(np.float32)
    turns = [noise, *(by_telephone(say(text)) for text in ("Yes.", "Thank you.", "Seven.", "Maybe Thursday.", FRANCE))]
    texts = heard(whisper, *(item for turn in turns for item in (turn, Flush())), keywords=NAMES)
    assert texts[0] == ""
    assert all(texts[1:])
    assert not [name for name in NAMES for text in texts if name.split()[0] in text]


def test_the_beam_finds_the_text_that_a_greedy_first_choice_misses():
    follows = {(): [0.5, 0.4, 0.1], (0,): [0.3, 0.3, 0.4], (1,): [0.02, 0.02, 0.96]}

    def best(size):
        beam = Beam(size, end_token=2)
        while True:
            beam.extend(torch.tensor(follows.get(beam.current.tokens, [0.3, 0.3, 0.4])).log())
            if not beam.advance():
                return beam.current.tokens

    assert (best(1), best(2)) == ((0,), (1,))


def test_a_beam_gives_clear_speech_the_same_words_at_the_same_times(whisper, say):
    audio = np.concatenate([say(STORY), silence(5), say(FRANCE)])
    greedy, searched = (Driver(whisper).alone(TranscribeOptions(False, beam_size=size), [audio])[-1] for size in (1, 4))
    assert words(searched.text) == words(greedy.text)
    assert [own.end_s for own in searched.words] == pytest.approx([own.end_s for own in greedy.words], abs=0.1)


def test_a_file_sets_the_detectors_threshold_or_switches_it_off(whisper, say, monkeypatch):
    assert heard(whisper, silence(5), vad_threshold=0) == [""]
    monkeypatch.setattr(whisper, "_detector", lambda samples, _: [0.3] * (samples.size // 512))
    assert [heard(whisper, say(FRANCE), vad_threshold=own)[0] for own in (0.5, 0.2, 0)] == ["", FRANCE, FRANCE]
