"""Whisper as the engine sees it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from antiphon.core.errors import ModelError
from antiphon.core.events import Event
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.model import LoadOptions, ModelInfo, Outcome, each
from antiphon.kernels.attention import Rows, Span
from antiphon.models.silero.detector import FRAME_S, FRAME_SAMPLES, SAMPLE_RATE, Detector, DetectorState
from antiphon.models.whisper.reading import Feed
from antiphon.models.whisper.stream import WhisperStream
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.models.whisper.weights import load_net
from antiphon.nn.sampling import Draw, sample

_SLOTS = 16


class Whisper:
    def __init__(self, name: str, folder: Path, options: LoadOptions) -> None:
        width = options.weights or "int8"
        self.vocabulary = Vocabulary(folder)
        self.net = load_net(folder, width)
        self._detector = Detector()
        self._caches = self.net.new_caches(_SLOTS)
        languages = tuple(self.vocabulary.languages) or ("en",)
        # Turbo and the distilled models, whose decoders were cut down, were trained again on transcription alone.
        translates = bool(self.vocabulary.languages) and len(self.net.decoder) >= len(self.net.encoder)
        self.info = ModelInfo(name, "asr", _SLOTS, width, SAMPLE_RATE, FRAME_S, languages, translates)

    def open(self, slot: int, options: TranscribeOptions) -> WhisperStream:
        return WhisperStream(self.net, self.vocabulary, self._detector, self._caches, slot, options)

    def step(self, kind: str, streams: Sequence[WhisperStream]) -> list[Outcome]:
        if kind == "decode":
            return self._decode(streams)
        # One stream's hundreds of positions already keep the cores busy, so these gain nothing from being joined.
        return each(WhisperStream.listen if kind == "listen" else WhisperStream.encode, streams)

    def warm_up(self) -> None:
        silence, positions = np.zeros(FRAME_SAMPLES, np.float32), 100
        self._detector(silence, DetectorState())
        x = self.net.embed_audio(silence, positions)
        for stage in range(self.net.encoder_stages):
            x = self.net.encode(stage, x, 0, self._caches)
        start = torch.tensor([self.vocabulary.start])
        self.net.head(self.net.decode(start, Rows([Span(0, 1, 1)]), [positions], self._caches))
        self.net.alignment_scores(0, slice(0, 1), positions, self._caches)

    def _decode(self, streams: Sequence[WhisperStream]) -> list[Outcome]:
        feeds = [stream.reading.feed(self.vocabulary) for stream in streams]
        rows = Rows([Span(s.slot, len(feed.tokens), feed.end) for s, feed in zip(streams, feeds, strict=True)])
        tokens = torch.tensor([token for feed in feeds for token in feed.tokens])
        hidden = self.net.decode(tokens, rows, [stream.reading.positions for stream in streams], self._caches)
        wanted = [
            hidden[own.stop - feed.predictions : own.stop] for (_, own), feed in zip(rows.slices(), feeds, strict=True)
        ]
        logits = self.net.head(torch.cat(wanted)).split([feed.predictions for feed in feeds])
        return each(lambda part: self._record(*part), zip(streams, feeds, logits, strict=True))

    def _record(self, stream: WhisperStream, feed: Feed, logits: Tensor) -> list[Event]:
        """logits: [predictions, vocabulary]"""
        reading, vocabulary = stream.reading, self.vocabulary
        if not logits.sum().isfinite():
            raise ModelError(f"{self.info.name} produced NaN; its weights may be damaged")
        if not reading.sequence:
            reading.take_opening(logits[0], vocabulary)
            return []
        logits = logits[:, : vocabulary.end + 1] + vocabulary.suppression
        if len(reading.sequence) == reading.text_start:
            logits[:1, vocabulary.end] = -torch.inf  # the voice detector heard something; it is judged once said
        first = len(reading.sequence)
        draws = [Draw(reading.temperature, 0, len(reading.attempts), first + row) for row in range(len(logits))]
        tokens = sample(logits, draws)
        logprobs = logits.log_softmax(1).gather(1, tokens[:, None])[:, 0]
        reading.take_predictions(feed, tokens.tolist(), logprobs.tolist(), vocabulary)
        return stream.finish_reading() if reading.done else []
