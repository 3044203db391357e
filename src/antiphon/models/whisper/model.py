"""Whisper as the engine sees it."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Event, Samples
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Pending, check_finite, each, finished
from antiphon.core.settings import ModelSettings
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.kernels.target import place
from antiphon.loading import memory
from antiphon.loading.checkpoint import read_json
from antiphon.models.whisper.ahead import MOST_AHEAD, Spares
from antiphon.models.whisper.decoding import window_positions
from antiphon.models.whisper.encoder import Encoder
from antiphon.models.whisper.net import POSITION_SAMPLES
from antiphon.models.whisper.spec import WindowSettings
from antiphon.models.whisper.stream import WhisperStream
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.models.whisper.weights import check_config, load_net, needs
from antiphon.nn.graphs import Graphs
from antiphon.nn.sampling import Draw, as_rows, sample
from antiphon.streaming import profiling
from antiphon.streaming.asr.vad import FRAME_S, FRAME_SAMPLES, SAMPLE_RATE, Detector, DetectorState

_SLOTS = 16
_SPARE_BYTES = 256 << 20  # of caches for reading ahead
# Seconds of speech, and the tokens of each decoder step. In an update of live text those are the language, the known
# text with the draft, and the new words.
_UPDATE = 8.5, (1, 64, 1, 1, 1, 1, 1)
_TURN = 4.0, (1, 4, *[1] * 13)
# A word is committed a round and a half of updates after it was said, plus the last update's own time: two thirds of a
# stream's worth. With longer rounds than this on an idle machine, a busy server's median word is over 1.5 s late.
_ROUND_S, _OWN_UPDATE = 0.8, 2 / 3
_PAUSES_S = 1.0  # if all callers pause at once, the last is read within this
_STRETCH = 2  # a sole stream may have rounds this many times as long, which beats being refused


class Whisper:
    def __init__(self, name: str, folder: Path, settings: ModelSettings) -> None:
        self.vocabulary = Vocabulary(folder)
        self.net = load_net(folder, settings.precision, name)
        window = WindowSettings(**settings.extra).window_for(len(self.net.encoder))
        self._least_positions = 0 if window == "short" else len(self.net.audio_positions)
        self._detector, self._suppression = Detector(), place(self.vocabulary.suppression)
        slots = memory.small_model_slots(_SLOTS, self.net.slot_bytes)
        # On a GPU they would outgrow the batches that were captured.
        spares = min(MOST_AHEAD, _SPARE_BYTES // self.net.slot_bytes) if settings.device == "cpu" else 0
        self._caches = self.net.new_caches(slots + 1 + spares)
        self._caches.audio.restore(slots, self._caches.audio.snapshot(slots, 1).zero_())  # what padding listens to
        self._encoder = Encoder(self.net, self._caches)
        self._spares = Spares(range(slots + 1, slots + 1 + spares), self._encoder.background.is_possible)
        self.graphs, padding = Graphs(slots), Rows([Span(slots, 1, 1)])
        self._step = self.graphs.add(
            self._choose, padding, padding, torch.tensor([0]), as_rows([Draw()]), torch.tensor([False])
        )
        languages = tuple(self.vocabulary.languages) or ("en",)
        # Turbo and the distilled models, whose decoders were cut down, were trained again on transcription alone.
        translates = bool(self.vocabulary.languages) and len(self.net.decoder) >= len(self.net.encoder)
        self.info = ModelInfo(
            name,
            "asr",
            slots,
            settings.precision,
            SAMPLE_RATE,
            FRAME_S,
            languages,
            translates,
            device=settings.device,
            stream_bytes=self.net.slot_bytes,
        )

    @staticmethod
    def check(name: str, folder: Path, settings: ModelSettings) -> None:
        check_config(folder, settings.precision, name)

    @staticmethod
    def needs(folder: Path, settings: ModelSettings) -> memory.Needs:
        return needs(read_json(folder / "config.json"), settings.precision)

    def open(self, slot: int, options: TranscribeOptions) -> WhisperStream:
        return WhisperStream(
            self.net,
            self.vocabulary,
            self._detector,
            self._caches,
            self._encoder,
            slot,
            self._spares,
            options,
            self._least_positions,
        )

    def step(self, kind: str, streams: Sequence[WhisperStream]) -> list[Outcome] | Pending:
        # Decoding waits for memory and listening runs on one core. But a file takes no core from a live stream's step.
        if kind != "encode" and not any(stream.is_live for stream in streams):
            for stream in streams:
                stream.encode_in_background()
        if kind == "decode":
            return self._decode(streams)
        # One stream's hundreds of positions already keep the cores busy, so these gain nothing from being joined.
        return each(WhisperStream.listen if kind == "listen" else WhisperStream.encode, streams)

    def warm_up(self) -> None:
        self._detector(np.zeros(FRAME_SAMPLES, np.float32), DetectorState())
        self.graphs.capture()
        self._read(profiling.noise(100 * POSITION_SAMPLES), (2, 1))

    def measure(self) -> CostProfile:
        update_s, turn_s = self._cost_s(*_UPDATE), self._cost_s(*_TURN)
        alone, *more = profiling.in_turn(self.info, _ROUND_S, update_s)
        turn_load, *_ = profiling.in_turn(self.info, _PAUSES_S, turn_s)
        loads = (alone, *(load + _OWN_UPDATE * alone for load in more))
        return CostProfile(loads, stretch=_STRETCH, turn_load=turn_load)

    def _cost_s(self, speech_s: float, token_counts: Sequence[int]) -> float:
        positions = window_positions(speech_s, len(self.net.audio_positions), self._least_positions)
        return profiling.fastest_s(partial(self._read, profiling.noise(positions * POSITION_SAMPLES), token_counts))

    def _read(self, noise: Samples, token_counts: Sequence[int]) -> None:
        """The work of a decoding whose decoder steps are fed so many tokens each."""
        positions = noise.size // POSITION_SAMPLES
        x = self.net.embed_audio(noise, positions)
        for stage in range(self.net.encoder_stages):
            x = self.net.encode(stage, x, 0, self._caches)
        for count in token_counts:
            count = min(count, len(self.net.token_positions))
            rows, heard = Rows([Span(0, count, count)]), Rows([Span(0, count, positions)])
            inputs = torch.full([count], self.vocabulary.start), as_rows([Draw()]), torch.tensor([False])
            unusual = {"wanted": rows.last} if count > 1 else {}
            finished(self._step(rows, heard, *inputs, then=lambda *_: [], **unusual))
        self.net.alignment_scores(0, slice(0, 1), positions, self._caches)

    def _choose(
        self,
        rows: Layout,
        heard: Layout,
        tokens: Tensor,
        draws: Tensor,
        must_speak: Tensor,
        wanted: Tensor | None = None,
        whole: Tensor | None = None,
    ) -> list[Tensor]:
        """For each wanted row the next text token and its log-probability, which is NaN if any logit is.

        Then all the logits of the predictions that `whole` numbers.
        """
        hidden = self.net.decode(tokens, rows, heard, self._caches)
        logits = self.net.head(hidden if wanted is None else hidden[wanted])
        text = logits[:, : self.vocabulary.end + 1] + self._suppression
        text[:, -1].masked_fill_(must_speak, -torch.inf)
        chosen = sample(text, draws)
        results = [chosen, text.log_softmax(1).gather(1, chosen[:, None])[:, 0]]
        return results if whole is None else [*results, logits[whole]]

    def _decode(self, streams: Sequence[WhisperStream]) -> list[Outcome] | Pending:
        decodings = [decoding for stream in streams for decoding in stream.decodings]
        shares = list(itertools.pairwise([0, *itertools.accumulate(len(stream.decodings) for stream in streams)]))
        feeds = [decoding.feed(self.vocabulary) for decoding in decodings]
        rows = Rows([Span(r.slot, len(feed.tokens), feed.end) for r, feed in zip(decodings, feeds, strict=True)])
        heard = Rows([span._replace(end=own.positions) for span, own in zip(rows.spans, decodings, strict=True)])
        firsts = [0, *itertools.accumulate(feed.predictions for feed in feeds)]  # of each decoding's predictions
        whole = [n for n, own in enumerate(decodings) if not own.sequence or (own.beam and feeds[n].predictions)]
        wanted, draws, must_speak = list[int](), list[Draw](), list[bool]()
        for decoding, feed, (_, own) in zip(decodings, feeds, rows.slices(), strict=True):
            places = range(len(decoding.sequence), len(decoding.sequence) + feed.predictions)
            wanted += range(own.stop - feed.predictions, own.stop)
            draws += [Draw(decoding.temperature, 0, len(decoding.attempts), at) for at in places]
            # The voice detector heard something; it is judged once said.
            must_speak += [at == len(decoding.sequence) == decoding.text_start for at in places]

        def record(chosen: Tensor, logprobs: Tensor, logits: Sequence[Tensor] = ()) -> list[Outcome]:
            tokens, scores = chosen.tolist(), logprobs.tolist()

            def take(number: int) -> None:
                decoding, own = decodings[number], slice(firsts[number], firsts[number + 1])
                check_finite(self.info, math.isfinite(sum(scores[own])))
                if number in whole:
                    take_whole = decoding.take_logits if decoding.sequence else decoding.take_opening
                    take_whole(logits[whole.index(number)], self.vocabulary)
                else:
                    decoding.take_predictions(feeds[number], tokens[own], scores[own], self.vocabulary)

            def one(stream: int) -> list[Event]:
                for number in range(*shares[stream]):
                    take(number)
                return streams[stream].finish_decoding() if decodings[shares[stream][0]].done else []

            return each(one, range(len(streams)))

        unusual = {} if len(wanted) == rows.total else {"wanted": torch.tensor(wanted, dtype=torch.int64)}
        unusual |= {"whole": torch.tensor([firsts[number] for number in whole])} if whole else {}
        tokens = torch.tensor([token for feed in feeds for token in feed.tokens])
        return self._step(
            rows, heard, tokens, as_rows(draws), torch.tensor(must_speak, dtype=torch.bool), then=record, **unusual
        )
