"""Speakers through the transcription route, with the official package."""

import base64

import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionDiarized
from support.people import LINES, OTHER_LINE, conversation, person
from support.sound import FRANCE, wav


def create(server, data, **options):
    request = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json", "chunking_strategy": "auto"}
    return server.openai.audio.transcriptions.create(file=("call.wav", data), **request | options)


def url(data):
    return f"data:audio/wav;base64,{base64.b64encode(data).decode()}"


def test_a_stream_has_the_segments_of_the_whole_answer(server, say):
    data = wav(conversation(say, lines=LINES[:2]).T)
    whole = TranscriptionDiarized.model_validate(create(server, data).model_dump())
    assert (whole.segments[0].speaker, whole.segments[-1].speaker) == ("A", "B")
    *events, done = (event.model_dump(exclude_none=True) for event in create(server, data, stream=True))
    deltas = [event for event in events if event["type"] == "transcript.text.delta"]
    assert [event for event in events if event not in deltas] == [segment.model_dump() for segment in whole.segments]
    assert "".join(delta["delta"] for delta in deltas) == done["text"] == whole.text
    assert [delta["segment_id"] for delta in deltas if delta["delta"]] == [segment.id for segment in whole.segments]
    kept = [word for segment in done["transcript"]["segments"] for word in segment["words"]]
    assert [word for delta in deltas for word in delta["words"]] == kept
    progress = [delta["progress"]["done_s"] for delta in deltas]
    assert (progress[0], progress[-1], progress) == (0, whole.segments[-1].end, sorted(progress))


@pytest.mark.slow
def test_known_speakers_are_named_in_one_channel(server, say):
    large = wav(np.repeat(np.tile(person(say, 1, OTHER_LINE), 3), 3), 48_000)
    assert len(url(large)) > 1 << 20
    known = {"known_speaker_names": ["Bob"], "known_speaker_references": [url(large)]}
    answer = create(server, wav(conversation(say).sum(axis=0)), **known)
    assert list(dict.fromkeys(segment.speaker for segment in answer.segments)) == ["A", "Bob"]


def test_subtitles_take_speakers_and_limits(server, say):
    fields = {"speakers": "auto", "line_chars": 20}
    srt = create(server, wav(conversation(say, lines=(FRANCE, LINES[3])).T), response_format="srt", extra_body=fields)
    assert [line[:7] for line in srt.splitlines() if ": " in line] == ["A: What", "B: Than"]
    assert max(len(line) for line in srt.splitlines() if "-->" not in line) <= 20


@pytest.mark.parametrize(
    ("names", "references", "cause"),
    [
        (["Ann"], [], "each needs one"),
        (["Ann"], ["ann.wav"], "data: URL"),
        (["Ann"], [url(b"not audio")], "'Ann' cannot be used"),
        (list("VWXYZ"), [url(b"")] * 5, "at most 4"),
    ],
)
def test_a_bad_reference_is_refused(server, say, names, references, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        create(server, wav(say(FRANCE)), known_speaker_names=names, known_speaker_references=references)
