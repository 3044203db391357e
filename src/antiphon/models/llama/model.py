"""The chat model as the engine sees it."""

from collections.abc import Sequence
from pathlib import Path

import torch

from antiphon.core.events import Event
from antiphon.core.inputs import ChatOptions
from antiphon.core.model import LoadOptions, ModelInfo, Outcome, check_finite, each
from antiphon.kernels.attention import Rows, Span
from antiphon.models.llama.stream import ChatStream
from antiphon.models.llama.template import ChatTemplate
from antiphon.models.llama.weights import load_net
from antiphon.models.prompt_cache import PromptCache
from antiphon.nn.cache import cache_dtype
from antiphon.nn.sampling import sample

_SLOTS = 8
_PREAMBLE_BYTES = 32 << 20


class Llama:
    def __init__(self, name: str, folder: Path, options: LoadOptions) -> None:
        width = options.weights or "int8"
        self.template = ChatTemplate(folder)
        self.net = load_net(folder, width, options.context)
        self._cache = self.net.new_cache(_SLOTS, cache_dtype(width, options.kv))
        self._preambles = PromptCache(_PREAMBLE_BYTES)
        self.info = ModelInfo(name, "llm", _SLOTS, width)

    def open(self, slot: int, options: ChatOptions) -> ChatStream:
        return ChatStream(self.template, self._cache, self._preambles, slot, options)

    def step(self, kind: str, streams: Sequence[ChatStream]) -> list[Outcome]:
        return each(ChatStream.begin_turn, streams) if kind == "prompt" else self._tokens(streams)

    def warm_up(self) -> None:
        self.net.head(self.net(torch.tensor([0, 0]), Rows([Span(0, 2, 2)]), self._cache))

    def _tokens(self, streams: Sequence[ChatStream]) -> list[Outcome]:
        feeds = [stream.feed() for stream in streams]
        rows = Rows([Span(stream.slot, len(tokens), end) for stream, (tokens, end) in zip(streams, feeds, strict=True)])
        hidden = self.net(torch.tensor([token for tokens, _ in feeds for token in tokens]), rows, self._cache)
        last_rows = {stream: own.stop - 1 for stream, (_, own) in zip(streams, rows.slices(), strict=True)}
        draws = {stream: draw for stream in streams if (draw := stream.draw())}
        logits = self.net.head(hidden[[last_rows[stream] for stream in draws]])
        picked = dict(zip(draws, sample(logits, list(draws.values())).tolist(), strict=True))
        finite = dict(zip(draws, logits.sum(1).isfinite().tolist(), strict=True))

        def record(stream: ChatStream) -> list[Event]:
            check_finite(self.info, finite.get(stream, True))
            return stream.record(picked.get(stream))

        return each(record, streams)
