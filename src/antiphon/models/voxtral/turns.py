"""Follows the voice detector frame by frame, and says where the model's runs and the person's turns end.

The text trails the speech, so at a pause the run is cut and flushed with silence at once. Nothing after a cut is heard
until that is done.
"""

from antiphon.core.events import Event, Notice, SpeechStarted, Transcript, TurnEnded
from antiphon.core.inputs import TranscribeOptions
from antiphon.models.voxtral.config import nearest_delay
from antiphon.models.voxtral.level import Leveller
from antiphon.models.voxtral.run import Cut, Run
from antiphon.models.voxtral.writer import STALL_S, Writer
from antiphon.streaming.asr.onset import ONSET, is_surely_speech
from antiphon.streaming.asr.turns import has_waited, is_unfinished
from antiphon.streaming.asr.vad import FRAME_SAMPLES, SAMPLE_RATE
from antiphon.streaming.asr.vad_buffer import VadBuffer


class Turns:
    """Plain data and no clock, so a copy of it is a snapshot."""

    def __init__(self, options: TranscribeOptions, default_delay: int) -> None:
        self.options, self._default_delay = options, default_delay
        self.leveller = Leveller()
        self.ended = 0
        self._restart(VadBuffer())

    def _restart(self, buffer: VadBuffer) -> None:
        self.buffer, self.run = buffer, Run(0, self._delay)
        self.cursor = self.leveller.released = self._speech_run = self._speech_end = 0
        self._flush: TurnEnded | None = None
        self._begin_turn(buffer.origin_samples / SAMPLE_RATE)

    def _begin_turn(self, at_s: float) -> None:
        self._writer, self._start_s = Writer(self.cursor), at_s
        self._in_turn = self._hesitating = False
        self._unannounced: SpeechStarted | None = None  # the turn may be a noise, which must interrupt nobody

    @property
    def _delay(self) -> int:
        return nearest_delay(self.options.delay_ms) if self.options.delay_ms else self._default_delay

    @property
    def is_open(self) -> bool:
        """Whether the end of the stream has a turn to end."""
        if self.options.turn_silence_ms is not None:
            return self._in_turn or bool(self._writer.text)
        return self.buffer.sample_count > 0 or not self.ended

    @property
    def can_advance(self) -> bool:
        if self.run.cut is None:
            return self.cursor < self.buffer.end
        return self.run.decoded >= self.run.positions(self.leveller.released)

    def drop(self, skipped_samples: int = 0) -> None:
        self._restart(VadBuffer(self.buffer.origin_samples + self.buffer.sample_count + skipped_samples))

    def configure(self, options: TranscribeOptions) -> None:
        self.options = options
        if self._delay != self.run.delay:
            self._cut(Cut(self.cursor * FRAME_SAMPLES))

    def flush(self) -> list[Event]:
        self._flush = TurnEnded((self.buffer.origin_samples + self.buffer.sample_count) / SAMPLE_RATE, "flush")
        self._cut(Cut(self.buffer.sample_count))
        return [*self._announced(), self._flush]

    def advance(self) -> list[Event]:
        events: list[Event] = []
        while self.can_advance:
            events += self._hear_frame() if self.run.cut is None else self._next_run()
        return events

    def write(self, token: int, spelling: bytes, probability: float) -> list[Event]:
        run = self.run
        end_sample = min(run.said_to_sample, run.cut.sample) if run.cut else run.said_to_sample
        events = self._writer.write(token, spelling, probability, self.buffer, end_sample)
        events = [*self._announced(), *events] if events else []
        if (start := self._writer.retry_from()) is not None:
            self.run = Run(min(start, end_sample // FRAME_SAMPLES), run.delay, run.cut)
            at_s = self.buffer.seconds(start)
            events.append(
                Notice(f"the model wrote nothing for {STALL_S} s of speech, and was restarted from {at_s:.1f} s")
            )
        self.buffer.forget_before(self._writer.written_to - 1)
        return events

    def _cut(self, cut: Cut) -> None:
        self.leveller.release(self.buffer, self.cursor)
        self.run.cut = cut

    def _announced(self) -> list[Event]:
        started, self._unannounced = self._unannounced, None
        return [started] if started else []

    def _hear_frame(self) -> list[Event]:
        self.leveller.hear(self.buffer, self.cursor)
        self._speech_run = self._speech_run + 1 if self.buffer.is_speech(self.cursor) else 0
        self.cursor += 1
        if self._speech_run >= (1 if self._in_turn else ONSET):
            if not self._in_turn:
                self._unannounced = SpeechStarted(self.buffer.seconds(self.cursor - self._speech_run))
            self._in_turn, self._hesitating, self._speech_end = True, False, self.cursor
            is_sure = self.options.turn_silence_ms is None or is_surely_speech(
                self.buffer, self.cursor, self._speech_run
            )
            return self._announced() if is_sure else []
        if self._has_waited():
            self._cut(Cut(self.cursor * FRAME_SAMPLES, (self.cursor - self._speech_end) * FRAME_SAMPLES))
        return []

    def _has_waited(self) -> bool:
        return self._in_turn and has_waited(self.options, self.cursor - self._speech_end, self._hesitating)

    def _next_run(self) -> list[Event]:
        self.run = Run(self.cursor, self._delay)
        if self._flush:
            transcript = self._transcript(self._flush)
            self.drop()
            return [transcript]
        if not self._has_waited():
            return []
        if self._unannounced:  # it held no word
            self._in_turn, self._unannounced = False, None
            return []
        self._hesitating = self._hesitating or is_unfinished(self._writer.text, self.options.language)
        return self._end_in_silence() if self._has_waited() else []

    def _end_in_silence(self) -> list[Event]:
        at_s = self.buffer.seconds(self.cursor)
        ending = TurnEnded(at_s, "silence", at_s - self.buffer.seconds(self._speech_end))
        transcript = self._transcript(ending)
        self._begin_turn(at_s)
        return [ending, transcript]

    def _transcript(self, ending: TurnEnded) -> Transcript:
        self.ended += 1
        return self._writer.transcript(self.options.language, round(ending.at_s - self._start_s, 6))
