"""One caller's transcription: queues the input, and names the stage that its run needs next."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from antiphon.core.events import Event, Samples, TurnDropped
from antiphon.core.inputs import Clear, End, Flush, Item, TranscribeOptions
from antiphon.core.model import Work
from antiphon.kernels.background import Background
from antiphon.kernels.rows import Span
from antiphon.models.voxtral.config import BLANK, ENCODER_FRAMES, MAX_ROWS, WORD
from antiphon.models.voxtral.guesses import Guesses
from antiphon.models.voxtral.listener import Listener
from antiphon.models.voxtral.net import VoxtralNet
from antiphon.models.voxtral.run import OPENING, WAITING_POSITIONS, Run
from antiphon.models.voxtral.tekken import Tekken
from antiphon.nn.cache import KVCache
from antiphon.streaming.asr.inbox import Inbox
from antiphon.streaming.asr.vad import FRAME_SAMPLES, Detector, DetectorState
from antiphon.streaming.asr.vad_batch import MOST_FRAMES, Verdicts

# From the audio's arrival. Earlier stages come first, so that streams gather for the later and dearer ones.
_BUDGETS_S = {"listen": 0.02, "encode": 0.05, "decode": 0.08}
_ROWS_BESIDE_ENCODER = 5  # are cheap while the background has a core
_MAX_HEARD_AHEAD = 125  # positions; the rest waits in the inbox, which holds the sender back


@dataclass(frozen=True)
class Shared:
    net: VoxtralNet
    tekken: Tekken
    detector: Detector
    encoder_cache: KVCache
    decoder_cache: KVCache
    encoder_positions: int
    cheap_rows: int  # so many cost a decoder pass little more than one; with 1, nothing is guessed
    audio: Tensor  # [slots, a ring of positions, dim]: the encoder's output, which waits on the device for the decoder
    opening_audio: Tensor  # [OPENING, dim]
    encoder_opening: Tensor  # a snapshot
    decoder_openings: dict[int, Tensor]  # by delay
    background: Background  # may be writing to a slot's encoder cache and audio, until it is settled


class VoxtralStream:
    def __init__(self, shared: Shared, slot: int, options: TranscribeOptions) -> None:
        self._shared, self.slot = shared, slot
        self._inbox, self._listener = Inbox(), Listener(options, shared.tekken.default_delay)
        self._note_listening()

    @property
    def run(self) -> Run:
        return self._listener.run

    @property
    def may_encode_ahead(self) -> bool:
        """In a file, while it decodes: if a whole step is ready, and its output has room."""
        run = self.run
        has_room = run.encoded + MAX_ROWS - run.decoded <= WAITING_POSITIONS
        return not self._listener.options.live and len(run.heard) == MAX_ROWS and has_room

    def wants_input(self) -> bool:
        return self._inbox.has_room

    def push(self, item: Item, now: float) -> None:
        self._inbox.put(item, now)

    def next(self, now: float) -> Work | None:
        """A stream that is behind gathers positions while it decodes, so all its passes grow by themselves."""
        inbox, run, live = self._inbox, self._listener.run, self._listener.options.live
        gathered = 1 if self._listener.is_draining else self._shared.encoder_positions if live else MAX_ROWS
        waiting, can_encode = run.is_open and run.encoded - run.decoded, len(run.heard) >= gathered
        if size := self._input_size():
            kind, arrived = "listen", inbox.oldest
        elif size := self._listening:
            kind, arrived = "listen", inbox.arrived
        elif waiting and not (can_encode and run.may_guess and waiting < self._shared.cheap_rows):
            kind, arrived, size = "decode", inbox.arrived, len(run.next_tokens()) + sum(self.guesses(1))
        elif can_encode:
            kind, arrived, size = "encode", inbox.arrived, len(run.heard)
        else:
            return None
        return Work(kind, size, arrived + _BUDGETS_S[kind] if live else None)

    def interrupt(self) -> None:
        self._listener.drop(self._inbox.sample_count)
        self._inbox = Inbox()
        self._note_listening()

    def snapshot(self) -> Any:
        shared, run = self._shared, self.run
        shared.background.settle()
        encoder = (
            shared.encoder_cache.snapshot(self.slot, run.encoded * ENCODER_FRAMES),
            shared.audio[self.slot].clone(),
        )
        return (
            copy.deepcopy((self._inbox, self._listener)),
            encoder,
            shared.decoder_cache.snapshot(self.slot, run.decoded),
        )

    def restore(self, snapshot: Any) -> None:
        self._shared.background.settle()
        self._inbox, self._listener = copy.deepcopy(snapshot[0])
        encoder, self._shared.audio[self.slot] = snapshot[1]
        self._shared.encoder_cache.restore(self.slot, encoder)
        self._shared.decoder_cache.restore(self.slot, snapshot[2])
        self._note_listening()

    def take_frames(self) -> tuple[Samples, DetectorState] | None:
        """Its input, if that is only the few frames of a live packet, for the detector that judges a whole batch."""
        buffer = self._listener.buffer
        most_samples = (MOST_FRAMES + 1) * FRAME_SAMPLES - 1 - buffer.unjudged_samples
        if self._inbox.has_only_audio(most_samples) and self._input_size():
            return buffer.add(self._inbox.take_audio()), buffer.detector_state
        return None

    def listen(self, verdicts: Verdicts | None) -> list[Event]:
        """Voice detection, turns and levelling. `verdicts` are of the frames that `take_frames` gave."""
        listener, events = self._listener, []
        if verdicts is not None:
            listener.buffer.judge(verdicts, listener.options.vad_threshold)
        elif self._input_size():
            events = self._take_input()
        events += listener.advance()
        run = listener.run
        for _ in range(min(self._unfeatured(), MAX_ROWS - len(run.heard))):
            run.heard.append((run if run.is_open else self._open(run)).next_samples(listener.buffer))
        self._listening = 0
        return events

    def record_audio(self, run: Run) -> list[Event]:
        count, run.heard = len(run.heard), []
        run.encoded += count
        if count == MAX_ROWS:  # more may have been waiting
            self._note_listening()
        return []

    def guesses(self, streams: int) -> Guesses:
        """What to feed after its token, in a batch of so many streams.

        In speech a guess is often wrong, so it gets only a share of the cheap rows. In silence blanks are all but sure.
        """
        run, cheap_rows = self._listener.run, self._shared.cheap_rows
        if self._shared.background.is_busy:
            cheap_rows = min(cheap_rows, _ROWS_BESIDE_ENCODER)
        most = min(run.encoded - run.decoded, MAX_ROWS) - 1
        if cheap_rows == 1 or not most or not run.may_guess:
            return Guesses()
        sure = run.silent_positions(self._listener.buffer)
        in_speech = Guesses.best(rows := max(0, cheap_rows // streams - 1), most)
        return in_speech if sure <= in_speech.blanks else Guesses(min(most, max(sure, rows)))

    def record_tokens(self, choices: Sequence[tuple[int, float]], guesses: Guesses) -> list[Event]:
        """Each with its probability: the choice after its own token, and then the one after each guess.

        A wrong guess leaves its keys in the ring. Nothing reads them before they are written again, and the ring has
        room for a step's rows beside its window, so they replaced nothing that is still in view.
        """
        shared, run, events = self._shared, self._listener.run, []
        for blanks, choice in enumerate(choices[: 1 + guesses.blanks]):
            events += self.record_token(*choice)
            if run is not self._listener.run:
                break
            if run.token == WORD and blanks < guesses.markers:
                shared.decoder_cache.keep(Span(self.slot, 1, run.decoded + 1, shared.net.config.sinks, guesses.blanks))
                return events + self.record_token(*choices[1 + guesses.blanks + blanks])
            if run.token != BLANK:
                break
        return events

    def record_token(self, token: int, probability: float) -> list[Event]:
        """Every token is fed back, the end token too, so nothing that the model chooses ends the stream."""
        shared, run = self._shared, self._listener.run
        run.decoded += len(run.next_tokens())
        if run.decoded == OPENING:
            shared.decoder_openings[run.delay] = shared.decoder_cache.snapshot(self.slot, OPENING)
        events = []
        if run.decoded >= run.prompt_length:
            run.token, run.since_blank = token, 0 if token == BLANK else run.since_blank + 1
            events = self._listener.write(token, shared.tekken.spellings[token], probability)
        # It may be over, or have been restarted.
        if run.cut or self._listener.is_resting or run is not self._listener.run:
            self._note_listening()
        return events

    def _unfeatured(self) -> int:
        run = self._listener.run
        return run.positions(self._listener.leveller.released) - run.encoded - len(run.heard)

    def _note_listening(self) -> None:
        """The scheduler asks several times in each frame, and the answer changes only with the run or the listener."""
        listener = self._listener
        self._listening = listener.can_advance + max(0, min(self._unfeatured(), MAX_ROWS - len(listener.run.heard)))

    def _input_size(self) -> int:
        listener = self._listener
        if not (size := self._inbox.work_size(listener.buffer)) or listener.is_draining or listener.can_advance:
            return 0
        return 0 if self._unfeatured() > _MAX_HEARD_AHEAD else size

    def _take_input(self) -> list[Event]:
        listener = self._listener
        mark = self._inbox.take(listener.buffer, self._shared.detector, listener.options.vad_threshold)
        if isinstance(mark, Flush) or (isinstance(mark, End) and listener.has_turn_to_end):
            return listener.flush()
        if isinstance(mark, TranscribeOptions):
            listener.configure(mark)
        elif mark is not None:
            listener.drop()
        return [TurnDropped()] if isinstance(mark, Clear) else []

    def _open(self, run: Run) -> Run:
        self._shared.background.settle()
        shared, run.is_open = self._shared, True
        shared.encoder_cache.restore(self.slot, shared.encoder_opening)
        if run.delay in shared.decoder_openings:
            shared.decoder_cache.restore(self.slot, shared.decoder_openings[run.delay])
            run.decoded = OPENING
        else:
            shared.audio[self.slot, :OPENING] = shared.opening_audio
        return run
