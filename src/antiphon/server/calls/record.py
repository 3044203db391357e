"""The record of a call: a stereo WAV file and a JSON transcript. Both are whole on the disk after every second."""

import json
import logging
import os
import wave
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from antiphon.agent.history import Entry
from antiphon.audio.pcm import to_pcm16
from antiphon.audio.resample import Resampler
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Samples
from antiphon.server.calls.playback import Stage, Utterance
from antiphon.server.protocol import Json

log = logging.getLogger(__name__)

VERSION = 1
_WRITE_EVERY_S = 1
_SLACK_S = 0.25  # by which the caller's packets may run ahead of a reply that is playing
_MAX_TURNS, _MAX_CHARS = 10_000, 4 << 20  # a client can add items as fast as it likes
_MAX_UNWRITTEN = 60  # writes of one call
_writer = ThreadPoolExecutor(1, "antiphon-record")  # a slow disk must not hold up the calls


def check_folder(folder: Path) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to --record {folder}: {error.strerror}") from None


@dataclass
class _Turn:
    start_s: float
    end_s: float
    entry: Entry | None = None  # the history's own, so its text is what was heard
    delays_ms: dict[str, int] | None = None
    is_cut: bool = False

    def describe(self) -> Json | None:
        entry = self.entry
        if entry is None or not (entry.call or entry.text.strip()):
            return None
        turn: Json = {"role": entry.role, "start_s": round(self.start_s, 2), "end_s": round(self.end_s, 2)}
        if entry.call:
            turn["tool_call"] = {"id": entry.call.id, "name": entry.call.name, "arguments": entry.call.arguments}
        elif entry.role == "assistant":
            turn |= {"interrupted": self.is_cut, "delays_ms": self.delays_ms}
        return turn | {"text": entry.text.strip()}


class Record:
    """Its clock is the caller's audio."""

    def __init__(self, folder: Path, call: Json, sample_rate: int, entry_of: Callable[[str], Entry | None]) -> None:
        name = f"{datetime.fromtimestamp(call['created_at'], UTC):%Y%m%dT%H%M%SZ}_{call['id']}"
        self._files, self._rate, self._entry_of = _Files(folder, name, sample_rate), sample_rate, entry_of
        about = {key: call[key] for key in ("id", "way_in", "from", "to", "created_at")}
        self._about = {"version": VERSION, **about, "recording": f"{name}.wav", "turns_left_out": False}
        self._caller, self._agent = bytearray(), bytearray()  # PCM16, from the first sample that is not written
        self._resampler, self._heard_rate = Resampler(sample_rate, sample_rate), sample_rate
        self._heard_s, self._chars = 0.0, 0
        self._turns: dict[str, _Turn] = {}  # by item
        self._has_changed, self._writes = True, 0
        self._write(0)

    def hear(self, audio: Audio) -> None:
        if audio.sample_rate != self._heard_rate:
            self._resampler, self._heard_rate = Resampler(audio.sample_rate, self._rate), audio.sample_rate
        self._caller += to_pcm16(self._resampler.process(audio.samples))
        self._heard_s += audio.samples.size / audio.sample_rate
        if len(self._caller) >= self._bytes(_WRITE_EVERY_S + _SLACK_S):
            self._write(len(self._caller) - self._bytes(_SLACK_S))

    def play(self, frame: Samples) -> None:
        if len(self._caller) - len(self._agent) >= self._bytes(_SLACK_S):
            self._agent = self._agent.ljust(len(self._caller), b"\0")
        self._agent += to_pcm16(frame)

    def take_back(self, unplayed_s: float) -> None:
        del self._agent[max(0, len(self._agent) - self._bytes(unplayed_s)) :]

    def note(self, event: Json) -> None:
        self._has_changed = True
        match event:
            case {"type": "input_audio_buffer.speech_started", "item_id": item_id, "audio_start_ms": at_ms}:
                self._turn(item_id).start_s = at_ms / 1000
            case {"type": "input_audio_buffer.speech_stopped", "item_id": item_id, "audio_end_ms": at_ms}:
                self._turn(item_id).end_s = at_ms / 1000
            case {"type": "conversation.item.added", "item": {"id": item_id}}:
                self._turn(item_id).entry = entry = self._entry_of(item_id)
                self._chars += len(entry.text) + len(entry.call.arguments if entry.call else "") if entry else 0
            case {"type": "response.output_audio_transcript.delta", "item_id": item_id}:
                self._turn(item_id).end_s = self._heard_s

    def note_playback(self, stage: Stage, utterance: Utterance) -> None:
        turn = self._turn(utterance.item_id or "")
        turn.end_s, turn.delays_ms, turn.is_cut = self._heard_s, utterance.timings_ms, stage == "cleared"
        turn.start_s = self._heard_s if stage == "started" else turn.start_s

    def close(self, outcome: str) -> None:
        self._has_changed = True
        self._write(max(len(self._caller), len(self._agent)), outcome)
        _writer.submit(self._files.close)

    def _turn(self, item_id: str) -> _Turn:
        turn = self._turns.get(item_id) or _Turn(self._heard_s, self._heard_s)
        if len(self._turns) < _MAX_TURNS and self._chars < _MAX_CHARS:
            self._turns[item_id] = turn
        elif item_id not in self._turns:
            self._about["turns_left_out"] = True
        return turn

    def _bytes(self, seconds: float) -> int:
        return 2 * round(seconds * self._rate)

    def _write(self, size_bytes: int, outcome: str | None = None) -> None:
        sides = [np.frombuffer(own[:size_bytes].ljust(size_bytes, b"\0"), "<i2") for own in (self._caller, self._agent)]
        del self._caller[:size_bytes], self._agent[:size_bytes]
        transcript = None
        if self._has_changed:
            turns = list(filter(None, (turn.describe() for turn in self._turns.values())))
            transcript = self._about | {"outcome": outcome, "duration_s": round(self._heard_s, 2), "turns": turns}
        self._has_changed, self._writes = False, self._writes + 1
        if self._writes - self._files.writes > _MAX_UNWRITTEN:
            self._files.fail("the disk is too slow")
        else:
            _writer.submit(self._files.write, np.stack(sides, axis=1).tobytes(), transcript)


class _Files:
    def __init__(self, folder: Path, name: str, sample_rate: int) -> None:
        self._folder, self._name, self._rate = folder, name, sample_rate
        self._sound: tuple[IO[bytes], wave.Wave_write] | None = None
        self._has_failed, self.writes = False, 0

    def write(self, frames: bytes, transcript: Json | None) -> None:
        self.writes += 1
        try:
            if not self._has_failed:
                self._append(frames)
                if transcript:
                    self._replace(transcript)
        except Exception as error:  # also a file past WAV's 4 GiB
            self.fail(getattr(error, "strerror", None) or error)

    def fail(self, cause: object) -> None:
        if not self._has_failed:
            log.warning("the record %s ends early, and its call goes on: %s", self._name, cause)
        self._has_failed = True

    def close(self) -> None:
        if self._sound:
            with self._sound[0]:
                self._sound[1].close()

    def _append(self, frames: bytes) -> None:
        if self._sound is None:
            file = self._open(".wav")
            self._sound = file, wave.Wave_write(file)
            self._sound[1].setparams((2, 2, self._rate, 0, "NONE", ""))
        self._sound[1].writeframes(frames)  # which brings the header up to date
        self._sound[0].flush()

    def _replace(self, transcript: Json) -> None:
        with self._open(".part") as file:
            file.write(json.dumps(transcript, ensure_ascii=False, indent=1).encode(errors="replace"))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(self._folder / f"{self._name}.json")

    def _open(self, suffix: str) -> IO[Any]:
        path = self._folder / f"{self._name}{suffix}"
        path.touch(0o600)
        return path.open("wb")
