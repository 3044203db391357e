import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon import InputError, Segment, Transcript, Word
from antiphon.text.phrases import width

LONG = (
    "When the storm had passed, the neighbours came out to clear the branches from the road. Dr. Ames stayed in "
    "the house with the children and waited for news of the ferry."
)


def said(text, start_s=0.0, chars_per_s=15.0, speaker=None):
    words = []
    for word in re.findall(r" ?[!-~]+| ?[^ ]", text):
        words.append(Word(word, start_s, start_s := start_s + len(word) / chars_per_s, 1.0))
    return Segment(text, words[0].start_s, start_s, tuple(words), speaker)


def transcript(*segments, language="en"):
    return Transcript("".join(s.text for s in segments), language, segments[-1].end_s + 5, segments)


def cues(srt):
    def ms(stamp):
        hours, minutes, seconds, rest = map(int, re.split("[:,]", stamp))
        return ((hours * 60 + minutes) * 60 + seconds) * 1000 + rest

    blocks = [block.split("\n") for block in srt.split("\n\n")[:-1]]
    return [(*map(ms, times.split(" --> ")), lines) for _, times, *lines in blocks]


def lines_of(srt):
    return [lines for *_, lines in cues(srt)]


def test_cues_and_lines_end_at_phrases():
    first, *rest = lines_of(transcript(said(LONG)).to_srt())
    assert first[0] == "When the storm had passed,"
    ends = [line.split()[-1] for lines in (first, *rest) for line in lines]
    assert "road." in ends
    assert not {"the", "to", "of", "Dr.", "and", "from", "in"} & set(ends)


_TEXTS = st.lists(
    st.sampled_from(["a", "the", "harbour,", "No.", "extraordinarily", "x" * 60, "東京へ行きます。", "é" * 9, "?"]),
    min_size=1,
    max_size=30,
)


@given(
    st.lists(st.tuples(_TEXTS, st.floats(-2, 4), st.floats(3, 40), st.sampled_from("AB")), min_size=1, max_size=5),
    st.sampled_from([(42, 2, 1, 7), (20, 1, 0.5, 3), (32, 3, 2, 5)]),
)
def test_any_transcript_keeps_the_limits_and_all_its_text(turns, limits):
    segments, at_s = [], 0.0
    for words, gap_s, pace, speaker in turns:
        start_s = max(at_s + gap_s, segments[-1].start_s if segments else 0)
        segments.append(said(" " + " ".join(words), start_s, pace, speaker))
        at_s = segments[-1].end_s
    line_chars, lines, min_s, max_s = limits
    made = cues(transcript(*segments).to_srt(line_chars=line_chars, lines=lines, min_cue_s=min_s, max_cue_s=max_s))
    for start_ms, end_ms, own in made:
        assert 1000 * min_s - 1 <= end_ms - start_ms <= 1000 * max_s + 1
        assert 1 <= len(own) <= lines
        assert all(0 < width(line) <= line_chars for line in own)
    assert all(before[1] <= after[0] for before, after in pairwise(made))
    shown = re.sub("[AB]:| ", "", "".join(line for *_, own in made for line in own))
    assert shown == "".join(segment.text for segment in segments).replace(" ", "")


def test_fast_speech_stays_up_into_the_pause_after_it():
    text = "Please call the office before noon today."
    [(start_ms, end_ms, _)] = cues(transcript(said(text, 3, chars_per_s=40)).to_srt())
    assert (start_ms, end_ms - start_ms) == (3000, len(text) * 50)


def test_a_cue_never_spans_a_pause_or_two_speakers():
    whole = transcript(said("Yes", 0, speaker="A"), said(" no", 0.3, speaker="B"), said(" well", 9, speaker="B"))
    assert lines_of(whole.to_srt()) == [["A: Yes"], ["B: no"], ["well"]]
    assert re.findall("<v .*", whole.to_vtt()) == ["<v A>Yes", "<v B>no", "<v B>well"]
    assert whole.to_text() == "A: Yes\nB: no well\n"


def test_a_name_stays_text():
    whole = transcript(said("Hello.", speaker="<b>\n\n--> Ann"))
    assert lines_of(whole.to_srt()) == [["‹b› --› Ann: Hello."]]
    assert whole.to_vtt().endswith("\n<v &lt;b&gt; --&gt; Ann>Hello.\n\n")


@pytest.mark.parametrize(
    ("language", "text", "whole_words"),
    [
        (
            "ja",
            "昨日は天気が良かったので、友達と一緒に「新しい図書館」まで歩いて行きました。",
            "図書館 行きました 一緒に",
        ),
        ("zh", "我们明天早上八点在火车站见面，然后一起去参观历史博物馆和附近的公园。", "明天 我们 然后 公园"),
        ("th", "วันนี้อากาศดีมากเราจึงเดินไปโรงเรียนด้วยกันและแวะซื้อขนมที่ตลาดใกล้บ้าน", "อากาศ เดิน ตลาด"),
    ],
)
@pytest.mark.parametrize("line_chars", [18, 24, 42])
def test_scripts_without_spaces_break_between_phrases(language, text, whole_words, line_chars):
    srt = transcript(said(text, chars_per_s=8), language=language).to_srt(line_chars=line_chars)
    lines = [line for own in lines_of(srt) for line in own]
    assert ("".join(lines), len(lines) > 1) == (text, True)
    assert not any(width(line) > line_chars or line[0] in "、。，」っ" or line[-1] == "「" for line in lines)
    assert [word for word in whole_words.split() if word not in "\n".join(lines)] == []


def test_a_corrected_text_keeps_the_times_of_the_words_that_stay():
    first, second = said("Hello Jon."), said(" Goodbye now.", 6)
    corrected = Segment("Hello Jonathan. Goodbye now.", 0, second.end_s, first.words + second.words)
    made = cues(transcript(corrected).to_srt())
    assert [(start_ms, lines) for start_ms, _, lines in made] == [(0, ["Hello Jonathan."]), (6000, ["Goodbye now."])]


def test_json_is_version_one_and_has_a_speaker_only_if_there_is_one():
    times = {"text": "Hi", "start_s": 0.0, "end_s": 1.0}
    segment = {**times, "words": [{**times, "probability": 1.0}]}
    whole = {"version": 1, "text": "Hi", "language": "en", "duration_s": 6.0, "segments": [segment]}
    assert json.loads(transcript(said("Hi", 0, 2)).to_json()) == whole
    assert json.loads(transcript(said("Hi", 0, 2, "A")).to_json())["segments"] == [segment | {"speaker": "A"}]


@pytest.mark.parametrize("limits", [{"lines": 0}, {"line_chars": 3}, {"min_cue_s": 9}, {"chars_per_s": float("nan")}])
def test_a_limit_out_of_range_is_named(limits):
    with pytest.raises(InputError, match=next(iter(limits))):
        transcript(said("Hi")).to_srt(**limits)
