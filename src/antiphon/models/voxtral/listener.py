"""Follows a stream's audio frame by frame, and says where the model's runs end.

The text trails the speech, so when a turn may have ended the run is cut and flushed with silence at once. Nothing after
a cut is heard until that is done.

The middle of a long silence is left out. Once the model has had the time to write all that was said, the run rests: its
start moves on with the audio, so it gains no position and keeps its context.
"""

from antiphon.core.events import Event, Notice, TurnEnded
from antiphon.core.inputs import TranscribeOptions
from antiphon.models.voxtral.config import BLANK, POSITION_S, WORD_TAIL, nearest_delay
from antiphon.models.voxtral.level import Leveller
from antiphon.models.voxtral.run import Cut, Run
from antiphon.models.voxtral.writer import STALL_S, Writer
from antiphon.streaming.asr.dictation import Dictation
from antiphon.streaming.asr.endpointer import PAUSE, Endpointer
from antiphon.streaming.asr.vad import FRAME_SAMPLES
from antiphon.streaming.asr.vad_buffer import VadBuffer, frames_in

_SPARE_S = 1.0  # of silence that is heard beyond what flushes the delay
_LEAD_IN = frames_in(0.5)  # heard before the sound that ends a rest


class Listener:
    """Plain data and no clock, so a copy of it is a snapshot."""

    run: Run

    def __init__(self, options: TranscribeOptions, default_delay: int) -> None:
        self._endpointer, self._default_delay = Endpointer(options), default_delay
        self.leveller, self.buffer = Leveller(), VadBuffer()
        self.drop()

    @property
    def options(self) -> TranscribeOptions:
        return self._endpointer.options

    @property
    def _delay(self) -> int:
        return nearest_delay(self.options.delay_ms) if self.options.delay_ms else self._default_delay

    @property
    def has_turn_to_end(self) -> bool:
        return self._endpointer.has_turn_to_end(self.buffer) or bool(self._writer.text)

    @property
    def is_resting(self) -> bool:
        return self._silence >= self._rest_from

    @property
    def is_draining(self) -> bool:
        """Nothing more is heard before the run has decoded all that it has."""
        return self.run.cut is not None or (self.is_resting and not self._has_caught_up)

    @property
    def can_advance(self) -> bool:
        if self.is_draining:
            return self._has_caught_up
        return self._endpointer.cursor < self.buffer.end

    @property
    def _has_caught_up(self) -> bool:
        return self.run.decoded >= self.run.positions(self.leveller.released)

    def drop(self, skipped_samples: int = 0) -> None:
        self.buffer, self._writer = self.buffer.successor(skipped_samples), Writer(0)
        self._begin_run(0)
        self._endpointer.restart(self.buffer)
        self.leveller.released, self._drafted = 0, (0, "")  # the speech's end and its text, at the last draft
        self._flush: TurnEnded | None = None
        self._dictation = Dictation()

    def configure(self, options: TranscribeOptions) -> None:
        self._endpointer.options = options
        if self._delay != self.run.delay:
            self._cut(Cut(self._endpointer.cursor * FRAME_SAMPLES))

    def flush(self) -> list[Event]:
        self._flush = self._endpointer.flush(self.buffer)
        self._cut(Cut(self.buffer.sample_count))
        return [*self._endpointer.on_words(), self._flush]

    def advance(self) -> list[Event]:
        events: list[Event] = []
        while self.can_advance:
            events += self._hear_frames() if self.run.cut is None else self._next_run()
        return events

    def write(self, token: int, spelling: bytes, probability: float) -> list[Event]:
        run = self.run
        end_sample = min(run.said_to_sample, run.cut.sample) if run.cut else run.said_to_sample
        events = self._writer.write(token, spelling, probability, self.buffer, end_sample)
        events = [*self._endpointer.on_words(), *events] if events else self._draft() if token == BLANK else []
        if (start := self._writer.retry_from()) is not None:
            self.run = Run(min(start, end_sample // FRAME_SAMPLES), run.delay, run.cut)
            at_s = self.buffer.seconds(start)
            events.append(
                Notice(f"the model wrote nothing for {STALL_S} s of speech, and was restarted from {at_s:.1f} s")
            )
        self.buffer.forget_before(self._writer.written_to - 1)
        return events and self._rewritten(events)

    def _rewritten(self, events: list[Event]) -> list[Event]:
        return self._dictation.rewrite(events, is_on=self.options.eagerness is not None)

    def _draft(self) -> list[Event]:
        """Once the text has caught up with a pause by itself. A flush at each pause would restart the run each time."""
        endpointer = self._endpointer
        has_caught_up = endpointer.silence >= PAUSE and self.run.said_to_sample > endpointer.speech_end * FRAME_SAMPLES
        if not has_caught_up or self._flush or not self.options.detects_turns or not endpointer.in_turn:
            return []
        before, self._drafted = self._drafted, (endpointer.speech_end, self._writer.text)
        return [] if before == self._drafted else endpointer.on_pause(self._writer.words)

    def _begin_run(self, frame: int) -> None:
        self.run, self._silence = Run(frame, self._delay), 0  # in frames, up to the endpointer's cursor
        self._rest_from = frames_in((self._delay + WORD_TAIL) * POSITION_S + _SPARE_S)

    def _cut(self, cut: Cut) -> None:
        self.leveller.release(self.buffer, self._endpointer.cursor)
        self.run.cut = cut

    def _hear_frames(self) -> list[Event]:
        endpointer, buffer, events = self._endpointer, self.buffer, []
        for frame in range(endpointer.cursor, buffer.end):
            self.leveller.hear(buffer, frame)
            self._follow_silence(frame)
            events += endpointer.on_frame(buffer, endpointer.in_turn)
            if endpointer.wants_text:
                self._cut(Cut(endpointer.cursor * FRAME_SAMPLES, endpointer.silence * FRAME_SAMPLES))
                break
            if self._silence == self._rest_from:
                break
        return events

    def _follow_silence(self, frame: int) -> None:
        buffer, skipped = self.buffer, max(0, self._silence - self._rest_from)
        if not self.leveller.is_silent(buffer, frame):
            self.run.start -= min(skipped, _LEAD_IN)
            self._silence = 0
            return
        if self.is_resting:
            self.run.start += 1
            self._writer.skip_to(frame - 2 * _LEAD_IN)  # the lead-in's first position also looks back
            buffer.forget_before(self._writer.written_to - 1)
        self._silence += 1

    def _next_run(self) -> list[Event]:
        endpointer = self._endpointer
        self._begin_run(endpointer.cursor)
        if self._flush:
            last = self._transcript(self._flush)
            self.drop()
            return last
        if endpointer.wants_text and (
            ending := endpointer.judge(self.buffer, self._writer.text, self.options.language)
        ):
            return [ending, *self._transcript(ending)]
        return []

    def _transcript(self, ending: TurnEnded) -> list[Event]:
        writer, self._writer = self._writer, Writer(self._endpointer.cursor)
        return self._rewritten([writer.transcript(self.options.language, self._endpointer.finish_turn(ending))])
