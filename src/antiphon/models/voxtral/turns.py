"""Follows the voice detector frame by frame, and says where the model's runs and the person's turns end.

The text trails the speech, so at a pause the run is cut and flushed with silence at once. Nothing after a cut is heard
until that is done.
"""

from antiphon.core.events import Event, Notice, SpeechStarted, TurnEnded
from antiphon.core.inputs import TranscribeOptions
from antiphon.models.silero.detector import FRAME_SAMPLES, SAMPLE_RATE
from antiphon.models.silero.tape import Tape, frames_in
from antiphon.models.voxtral.config import nearest_delay
from antiphon.models.voxtral.level import Leveller
from antiphon.models.voxtral.run import Cut, Run
from antiphon.models.voxtral.writer import STALL_S, Writer

_ONSET = frames_in(0.1)  # shorter bursts are clicks


class Turns:
    """Plain data and no clock, so a copy of it is a snapshot."""

    def __init__(self, options: TranscribeOptions, default_delay: int) -> None:
        self.options, self._default_delay = options, default_delay
        self.leveller = Leveller()
        self.ended = 0
        self._restart(Tape())

    def _restart(self, tape: Tape) -> None:
        self.tape, self.run = tape, Run(0, self._delay)
        self.cursor = self.leveller.released = self._speech_run = self._speech_end = 0
        self._flush: TurnEnded | None = None
        self._begin_turn(tape.origin_samples / SAMPLE_RATE)

    def _begin_turn(self, at_s: float) -> None:
        self._writer, self._start_s = Writer(self.cursor), at_s
        self._in_turn = self._paused = False

    @property
    def _delay(self) -> int:
        return nearest_delay(self.options.delay_ms) if self.options.delay_ms else self._default_delay

    @property
    def is_open(self) -> bool:
        """Whether the end of the stream has a turn to end."""
        if self.options.turn_silence_ms is not None:
            return self._in_turn or bool(self._writer.text)
        return self.tape.sample_count > 0 or not self.ended

    @property
    def can_advance(self) -> bool:
        if self.run.cut is None:
            return self.cursor < self.tape.end
        return self.run.decoded >= self.run.positions(self.leveller.released)

    def drop(self, skipped_samples: int = 0) -> None:
        self._restart(Tape(self.tape.origin_samples + self.tape.sample_count + skipped_samples))

    def configure(self, options: TranscribeOptions) -> None:
        self.options = options
        if self._delay != self.run.delay:
            self._cut(Cut(self.cursor * FRAME_SAMPLES))

    def flush(self) -> list[Event]:
        self._flush = TurnEnded((self.tape.origin_samples + self.tape.sample_count) / SAMPLE_RATE, "flush")
        self._cut(Cut(self.tape.sample_count))
        return [self._flush]

    def advance(self) -> list[Event]:
        events: list[Event] = []
        while self.can_advance:
            events += self._hear_frame() if self.run.cut is None else self._next_run()
        return events

    def write(self, token: int, spelling: bytes, probability: float) -> list[Event]:
        run = self.run
        end_sample = min(run.said_to_sample, run.cut.sample) if run.cut else run.said_to_sample
        events = self._writer.write(token, spelling, probability, self.tape, end_sample)
        if (start := self._writer.retry_from()) is not None:
            self.run = Run(min(start, end_sample // FRAME_SAMPLES), run.delay, run.cut)
            at_s = self.tape.seconds(start)
            events.append(
                Notice(f"the model wrote nothing for {STALL_S} s of speech, and was restarted from {at_s:.1f} s")
            )
        self.tape.forget_before(self._writer.written_to - 1)
        return events

    def _cut(self, cut: Cut) -> None:
        self.leveller.release(self.tape, self.cursor)
        self.run.cut = cut

    def _hear_frame(self) -> list[Event]:
        self.leveller.hear(self.tape, self.cursor)
        self._speech_run = self._speech_run + 1 if self.tape.is_speech(self.cursor) else 0
        self.cursor += 1
        if self._speech_run >= (1 if self._in_turn else _ONSET):
            was_in_turn, self._in_turn, self._paused, self._speech_end = self._in_turn, True, False, self.cursor
            return [] if was_in_turn else [SpeechStarted(self.tape.seconds(self.cursor - self._speech_run))]
        if self._in_turn and self._has_lasted(1):
            self._paused = True
            self._cut(Cut(self.cursor * FRAME_SAMPLES, (self.cursor - self._speech_end) * FRAME_SAMPLES))
        return []

    def _has_lasted(self, times: float) -> bool:
        silence_ms = self.options.turn_silence_ms
        return silence_ms is not None and self.cursor - self._speech_end >= max(1, frames_in(times * silence_ms / 1000))

    def _next_run(self) -> list[Event]:
        self.run = Run(self.cursor, self._delay)
        ending = self._flush or (TurnEnded(self.tape.seconds(self.cursor), "silence") if self._paused else None)
        if ending is None:
            return []
        transcript = self._writer.transcript(self.options.language, round(ending.at_s - self._start_s, 6))
        self.ended += 1
        if self._flush:
            self.drop()
            return [transcript]
        self._begin_turn(ending.at_s)
        return [ending, transcript]
