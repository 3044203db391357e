"""One caller's transcription: queues the input, and names the stage that its run needs next."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from antiphon.core.events import Event, Samples, TurnDropped
from antiphon.core.inputs import Clear, End, Flush, Item, TranscribeOptions
from antiphon.core.model import Work
from antiphon.models.voxtral.config import ENCODER_FRAMES, MAX_ROWS
from antiphon.models.voxtral.listener import Listener
from antiphon.models.voxtral.net import VoxtralNet
from antiphon.models.voxtral.run import OPENING, Run
from antiphon.models.voxtral.tekken import Tekken
from antiphon.nn.cache import KVCache
from antiphon.streaming.asr.inbox import Inbox
from antiphon.streaming.asr.vad import Detector

# From the audio's arrival. Earlier stages come first, so that streams gather for the later and dearer ones.
_BUDGETS_S = {"listen": 0.02, "encode": 0.05, "decode": 0.08}
_MAX_HEARD_AHEAD = 125  # positions; the rest waits in the inbox, which holds the sender back


@dataclass(frozen=True)
class Shared:
    net: VoxtralNet
    tekken: Tekken
    detector: Detector
    encoder_cache: KVCache
    decoder_cache: KVCache
    encoder_positions: int
    opening_audio: Tensor  # [OPENING, dim]
    encoder_opening: Tensor  # a snapshot
    decoder_openings: dict[int, Tensor]  # by delay


class VoxtralStream:
    def __init__(self, shared: Shared, slot: int, options: TranscribeOptions) -> None:
        self._shared, self.slot = shared, slot
        self._inbox, self._listener = Inbox(), Listener(options, shared.tekken.default_delay)

    @property
    def run(self) -> Run:
        return self._listener.run

    def wants_input(self) -> bool:
        return self._inbox.has_room

    def push(self, item: Item, now: float) -> None:
        self._inbox.put(item, now)

    def next(self, now: float) -> Work | None:
        """A stream that is behind gathers features while it decodes, so its encoder passes grow by themselves."""
        run, live = self.run, self._listener.options.live
        if size := self._input_size():
            kind, arrived = "listen", self._inbox.oldest
        elif size := self._listener.can_advance + self._new_positions():
            kind, arrived = "listen", self._inbox.arrived
        elif len(run.audio):
            kind, arrived, size = "decode", self._inbox.arrived, len(run.next_tokens())
        elif len(run.features) >= (1 if run.cut else self._shared.encoder_positions if live else MAX_ROWS):
            kind, arrived, size = "encode", self._inbox.arrived, len(run.features)
        else:
            return None
        return Work(kind, size, arrived + _BUDGETS_S[kind] if live else None)

    def interrupt(self) -> None:
        self._listener.drop(self._inbox.sample_count)
        self._inbox = Inbox()

    def snapshot(self) -> Any:
        shared, run = self._shared, self.run
        encoder = shared.encoder_cache.snapshot(self.slot, run.encoded * ENCODER_FRAMES)
        return (
            copy.deepcopy((self._inbox, self._listener)),
            encoder,
            shared.decoder_cache.snapshot(self.slot, run.decoded),
        )

    def restore(self, snapshot: Any) -> None:
        self._inbox, self._listener = copy.deepcopy(snapshot[0])
        self._shared.encoder_cache.restore(self.slot, snapshot[1])
        self._shared.decoder_cache.restore(self.slot, snapshot[2])

    def listen(self) -> list[Event]:
        """Voice detection and levelling."""
        return (self._take_input() if self._input_size() else []) + self._listener.advance()

    def new_samples(self) -> Samples | None:
        """Of the positions whose features are due."""
        if not (count := self._new_positions()):
            return None
        return (self.run if self.run.is_open else self._open(self.run)).next_samples(self._listener.buffer, count)

    def record_features(self, features: Tensor) -> None:
        self.run.features = torch.cat([self.run.features, features])

    def record_audio(self, audio: Tensor) -> list[Event]:
        run = self.run
        run.encoded, run.features, run.audio = run.featured, torch.empty(0), audio
        return []

    def record_token(self, token: int, probability: float) -> list[Event]:
        """Every token is fed back, the end token too, so nothing that the model chooses ends the stream."""
        shared, run = self._shared, self.run
        count = len(run.next_tokens())
        run.decoded, run.audio = run.decoded + count, run.audio[count:]
        if run.decoded == OPENING:
            shared.decoder_openings[run.delay] = shared.decoder_cache.snapshot(self.slot, OPENING)
        if run.decoded < run.prompt_length:
            return []
        run.token = token
        return self._listener.write(token, shared.tekken.spellings[token], probability)

    def _unfeatured(self) -> int:
        return self.run.positions(self._listener.leveller.released) - self.run.featured

    def _new_positions(self) -> int:
        return max(0, min(self._unfeatured(), MAX_ROWS - len(self.run.features)))

    def _input_size(self) -> int:
        listener = self._listener
        if listener.run.cut or listener.can_advance or self._unfeatured() > _MAX_HEARD_AHEAD:
            return 0
        return self._inbox.work_size(listener.buffer)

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
        shared, run.is_open = self._shared, True
        shared.encoder_cache.restore(self.slot, shared.encoder_opening)
        if run.delay in shared.decoder_openings:
            shared.decoder_cache.restore(self.slot, shared.decoder_openings[run.delay])
            run.decoded = OPENING
        else:
            run.audio = shared.opening_audio
        return run
