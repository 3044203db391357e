import json

import numpy as np
import soundfile
from support.server import wait_for

from antiphon.agent.history import Entry
from antiphon.core.events import Audio
from antiphon.server.calls.record import Record

CALL = {"id": "rtc_1", "way_in": "sip", "from": "../x", "to": None, "created_at": 0}


def talk(record, seconds, level, played=None):
    for _ in range(round(50 * seconds)):
        if played:
            record.play(np.full(160, played, np.float32))
        record.hear(Audio(np.full(160, level, np.float32), 8000))


def test_each_side_has_its_channel_and_its_time_and_what_was_cleared_is_left_out(tmp_path):
    record = Record(tmp_path, CALL, 8000, lambda _: None)
    talk(record, 2, 0.25)
    talk(record, 1, 0, played=0.5)
    record.take_back(0.2)
    talk(record, 1, 0.25)
    record.close("caller_left")
    path = tmp_path / "19700101T000000Z_rtc_1.json"
    wait_for(lambda: path.exists() and json.loads(path.read_text())["outcome"])
    sound, rate = soundfile.read(path.with_suffix(".wav"))
    assert (rate, path.stat().st_mode & 0o777) == (8000, 0o600)
    assert np.array_equal(sound[:, 0], np.repeat([0.25, 0, 0.25], [16_000, 8000, 8000]))
    assert np.array_equal(sound[:, 1], np.repeat([0, 0.5, 0], [16_000, 6400, 9600]))


def test_a_disk_that_fails_is_reported_once_and_raises_nothing(tmp_path, caplog):
    record = Record(tmp_path / "gone", CALL, 8000, lambda _: None)
    talk(record, 4, 0.25)
    record.close("caller_left")
    wait_for(lambda: record._files.writes == 5)
    assert caplog.text.count("ends early, and its call goes on") == 1


def test_a_flood_of_items_fills_the_transcript_and_leaves_the_recording_going(tmp_path):
    record = Record(tmp_path, CALL, 8000, lambda _: Entry("user", "a" * 32_768))
    for number in range(1000):
        record.note({"type": "conversation.item.added", "item": {"id": str(number)}})
    talk(record, 1, 0.25)
    record.close("caller_left")
    path = tmp_path / "19700101T000000Z_rtc_1.json"
    wait_for(lambda: path.exists() and json.loads(path.read_text())["outcome"])
    transcript = json.loads(path.read_text())
    assert (len(transcript["turns"]), transcript["turns_left_out"]) == (128, True)
    assert soundfile.info(path.with_suffix(".wav")).duration == 1
