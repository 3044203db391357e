"""Decides when a person's turn starts and ends. A transcriber only chooses what to decode, and tells it the text."""

from collections.abc import Sequence

import numpy as np

from antiphon.core.events import Draft, Event, Samples, SpeechResumed, SpeechStarted, SpeechSustained, TurnEnded, Word
from antiphon.core.inputs import TranscribeOptions
from antiphon.streaming.asr import turn_model
from antiphon.streaming.asr.vad import SAMPLE_RATE
from antiphon.streaming.asr.vad_buffer import VadBuffer, frames_in
from antiphon.text.dictation import is_dictating
from antiphon.text.unfinished import is_opening, is_question, is_unfinished

ONSET = frames_in(0.1)  # shorter bursts are clicks
PAUSE = frames_in(0.2)  # from here the person may have finished
# Knocks, thuds and hums also pass the detector's threshold, but seldom with a voice's certainty or for long.
_SURE_PROBABILITY, _SURE_FRAMES = 0.985, frames_in(0.6)
_LONGEST_NOD, _NOD_GAP = frames_in(0.85), frames_in(0.4)  # a longer silence parts two nods
# By eagerness, the silences in ms that end a turn which is surely over and one which surely is not.
_WORD_WAITS_MS = {"high": (300, 600), "medium": (500, 1500), "low": (800, 3200)}
_MODEL_WAITS_MS = {"high": (400, 1200), "medium": (750, 2500), "low": (1200, 4000)}
_OVER_PROBABILITY = 0.8  # from here the model's verdict adds no wait
_LIKELY_MORE, _AFTER_QUESTION = 0.6, 0.1  # doubts
_LEAD_IN, _KEPT = frames_in(0.5), frames_in(turn_model.WINDOW_S + 1.2)  # of audio, for the model


class Endpointer:
    """Plain data and no clock, so a copy of it is a snapshot."""

    in_turn: bool
    _doubt: float  # that the pause which is going on ends the turn, from 0 to 1
    _has_drafted: bool
    _unannounced: SpeechStarted | None

    def __init__(self, options: TranscribeOptions) -> None:
        self.options, self._turns_ended = options, 0
        self.restart(VadBuffer())

    def restart(self, audio: VadBuffer) -> None:
        """Drops the open turn, and goes on at the start of another buffer."""
        self.cursor = self.speech_end = 0  # frames: the next to hear, and the one after the last speech
        self.speech_run = 0  # how many frames of speech are just before the cursor
        self._talk_start: int | None = None  # until `SpeechSustained`
        self._recent: tuple[Samples, ...] = ()  # the turn's last frames
        self._begin_turn(audio.origin_samples / SAMPLE_RATE)

    @property
    def silence(self) -> int:
        """In frames."""
        return self.cursor - self.speech_end

    @property
    def is_doubtful(self) -> bool:
        """The turn may be a noise, which must interrupt nobody. A word settles that."""
        return self._unannounced is not None

    @property
    def is_hesitating(self) -> bool:
        return self._doubt > 0

    @property
    def may_wait(self) -> bool:
        """Whether an unfinished sentence would make the turn last longer."""
        return (self.options.patience > 1 or self.options.eagerness is not None) and not self.is_hesitating

    @property
    def wants_text(self) -> bool:
        """The silence is long enough to judge. Decode up to here, and then call `judge`."""
        if not self.in_turn or not self.options.detects_turns:
            return False
        shortest_ms, longest_ms = self._waits_ms()
        return self.silence >= max(1, frames_in((shortest_ms + (longest_ms - shortest_ms) * self._doubt) / 1000))

    @property
    def uneventful_frames(self) -> int:
        """How many more frames cannot start, pause or end a turn, whatever they hold."""
        if not self.in_turn:
            return max(0, ONSET - self.speech_run - 1)
        if self.is_doubtful or (self.options.eagerness and self._talk_start is not None):
            return 0
        pause = min(PAUSE, frames_in(self._waits_ms()[0] / 1000)) if self.options.detects_turns else PAUSE
        return max(0, pause - self.silence - 1)

    def has_turn_to_end(self, audio: VadBuffer) -> bool:
        """At the end of the stream."""
        if self.options.detects_turns:
            return self.in_turn
        return audio.sample_count > 0 or not self._turns_ended

    def on_frame(self, audio: VadBuffer, is_mid_speech: bool) -> list[Event]:
        """Hears the frame at the cursor. In mid-speech one frame of speech counts; otherwise it takes an onset."""
        self.speech_run = self.speech_run + 1 if audio.is_speech(self.cursor) else 0
        if self.options.eagerness:
            kept = self._recent[-(_KEPT if self.in_turn else _LEAD_IN) :]
            self._recent = (*kept, audio.samples(self.cursor, self.cursor + 1).copy())
        self.cursor += 1
        if self.speech_run < (1 if is_mid_speech else ONSET):
            return []
        if not self.in_turn or self.silence - self.speech_run >= _NOD_GAP:
            self._talk_start = self.cursor - self.speech_run
        if not self.in_turn:
            self._unannounced = SpeechStarted(audio.seconds(self.cursor - self.speech_run))
        resumed: list[Event] = [SpeechResumed()] if self._has_drafted else []
        self.in_turn, self._doubt, self._has_drafted, self.speech_end = True, 0, False, self.cursor
        is_sure = self.speech_run >= _SURE_FRAMES or audio.probability(self.cursor - 1) >= _SURE_PROBABILITY
        return (self.on_words() if is_sure or not self.options.detects_turns else []) + resumed + self._sustained()

    def on_words(self) -> list[Event]:
        """Its events go before those words."""
        started, self._unannounced = self._unannounced, None
        return [started] if started else []

    def on_pause(self, words: Sequence[Word]) -> list[Event]:
        """The text is up to date in a pause that is still going on."""
        if not self.options.detects_turns or not self.in_turn or self.is_doubtful:
            return []
        self._has_drafted = True
        return [Draft("".join(word.text for word in words).lstrip(), tuple(words))]

    def judge(self, audio: VadBuffer, text: str, language: str | None) -> TurnEnded | None:
        """None if the turn goes on, or was a noise."""
        if self.is_doubtful:
            self.in_turn, self._unannounced = False, None
        if self.in_turn and self.may_wait:
            self._doubt = self._doubt_after(text, language)
        at_s = audio.seconds(self.cursor)
        return TurnEnded(at_s, "silence", at_s - audio.seconds(self.speech_end)) if self.wants_text else None

    def flush(self, audio: VadBuffer) -> TurnEnded:
        return TurnEnded((audio.origin_samples + audio.sample_count) / SAMPLE_RATE, "flush")

    def finish_turn(self, ending: TurnEnded) -> float:
        """Once all its text is out. Returns its length in seconds."""
        duration_s, self._turns_ended = round(ending.at_s - self._turn_start_s, 6), self._turns_ended + 1
        self._begin_turn(ending.at_s)
        return duration_s

    def _waits_ms(self) -> tuple[float, float]:
        options = self.options
        if options.eagerness:
            return (_MODEL_WAITS_MS if turn_model.find() else _WORD_WAITS_MS)[options.eagerness]
        assert options.turn_silence_ms is not None
        return options.turn_silence_ms, options.turn_silence_ms * options.patience

    def _doubt_after(self, text: str, language: str | None) -> float:
        if is_unfinished(text, language):
            return 1
        if not self.options.eagerness or not text:
            return 0
        if (model := turn_model.find()) is None:
            return 1 if is_dictating(text) else 0
        heard = self._recent[: len(self._recent) - max(0, self.silence - PAUSE)]
        doubt = max(0, 1 - model(np.concatenate(heard)) / _OVER_PROBABILITY) if heard else 0
        if is_question(text):  # the model takes many a rising end for an unfinished one
            return min(doubt, _AFTER_QUESTION)
        return max(doubt, _LIKELY_MORE * (is_dictating(text) or is_opening(text)))

    def _sustained(self) -> list[Event]:
        if not self.options.eagerness or self.is_doubtful or self._talk_start is None:
            return []
        if self.cursor - self._talk_start < _LONGEST_NOD:
            return []
        self._talk_start = None
        return [SpeechSustained()]

    def _begin_turn(self, at_s: float) -> None:
        self._turn_start_s, self._unannounced = at_s, None
        self.in_turn, self._doubt, self._has_drafted = False, 0, False
