"""Decides when a person's turn starts and ends. A transcriber only chooses what to decode, and tells it the text."""

from antiphon.core.events import Draft, Event, SpeechResumed, SpeechStarted, TurnEnded
from antiphon.core.inputs import TranscribeOptions
from antiphon.streaming.asr.vad import SAMPLE_RATE
from antiphon.streaming.asr.vad_buffer import VadBuffer, frames_in
from antiphon.text.unfinished import is_unfinished

ONSET = frames_in(0.1)  # shorter bursts are clicks
PAUSE = frames_in(0.2)  # from here the person may have finished
# Knocks, thuds and hums also pass the detector's threshold, but seldom with a voice's certainty or for long.
_SURE_PROBABILITY, _SURE_FRAMES = 0.985, frames_in(0.6)


class Endpointer:
    """Plain data and no clock, so a copy of it is a snapshot."""

    in_turn: bool
    is_hesitating: bool  # the pause that is going on follows an unfinished sentence
    _has_drafted: bool
    _unannounced: SpeechStarted | None

    def __init__(self, options: TranscribeOptions) -> None:
        self.options, self._turns_ended = options, 0
        self.restart(VadBuffer())

    def restart(self, audio: VadBuffer) -> None:
        """Drops the open turn, and goes on at the start of another buffer."""
        self.cursor = self.speech_end = 0  # frames: the next to hear, and the one after the last speech
        self.speech_run = 0  # how many frames of speech are just before the cursor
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
    def may_wait(self) -> bool:
        """Whether an unfinished sentence would make the turn last longer."""
        return self.options.patience > 1 and not self.is_hesitating

    @property
    def wants_text(self) -> bool:
        """The silence is long enough to judge. Decode up to here, and then call `judge`."""
        if not self.in_turn or self.options.turn_silence_ms is None:
            return False
        patience = self.options.patience if self.is_hesitating else 1
        return self.silence >= max(1, frames_in(self.options.turn_silence_ms / 1000 * patience))

    def has_turn_to_end(self, audio: VadBuffer) -> bool:
        """At the end of the stream."""
        if self.options.turn_silence_ms is not None:
            return self.in_turn
        return audio.sample_count > 0 or not self._turns_ended

    def on_frame(self, audio: VadBuffer, is_mid_speech: bool) -> list[Event]:
        """Hears the frame at the cursor. In mid-speech one frame of speech counts; otherwise it takes an onset."""
        self.speech_run = self.speech_run + 1 if audio.is_speech(self.cursor) else 0
        self.cursor += 1
        if self.speech_run < (1 if is_mid_speech else ONSET):
            return []
        if not self.in_turn:
            self._unannounced = SpeechStarted(audio.seconds(self.cursor - self.speech_run))
        resumed: list[Event] = [SpeechResumed()] if self._has_drafted else []
        self.in_turn, self.is_hesitating, self._has_drafted, self.speech_end = True, False, False, self.cursor
        is_sure = self.speech_run >= _SURE_FRAMES or audio.probability(self.cursor - 1) >= _SURE_PROBABILITY
        return (self.on_words() if is_sure or self.options.turn_silence_ms is None else []) + resumed

    def on_words(self) -> list[Event]:
        """Its events go before those words."""
        started, self._unannounced = self._unannounced, None
        return [started] if started else []

    def on_pause(self, text: str) -> list[Event]:
        """The text is up to date in a pause that is still going on."""
        if self.options.turn_silence_ms is None or not self.in_turn or self.is_doubtful:
            return []
        self._has_drafted = True
        return [Draft(text)]

    def judge(self, audio: VadBuffer, text: str, language: str | None) -> TurnEnded | None:
        """None if the turn goes on, or was a noise."""
        if self.is_doubtful:
            self.in_turn, self._unannounced = False, None
        self.is_hesitating |= self.in_turn and self.may_wait and is_unfinished(text, language)
        at_s = audio.seconds(self.cursor)
        return TurnEnded(at_s, "silence", at_s - audio.seconds(self.speech_end)) if self.wants_text else None

    def flush(self, audio: VadBuffer) -> TurnEnded:
        return TurnEnded((audio.origin_samples + audio.sample_count) / SAMPLE_RATE, "flush")

    def finish_turn(self, ending: TurnEnded) -> float:
        """Once all its text is out. Returns its length in seconds."""
        duration_s, self._turns_ended = round(ending.at_s - self._turn_start_s, 6), self._turns_ended + 1
        self._begin_turn(ending.at_s)
        return duration_s

    def _begin_turn(self, at_s: float) -> None:
        self._turn_start_s, self._unannounced = at_s, None
        self.in_turn = self.is_hesitating = self._has_drafted = False
