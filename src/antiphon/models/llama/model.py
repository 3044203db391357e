"""The chat model as the engine sees it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from antiphon.core.events import Event
from antiphon.core.inputs import ChatOptions
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Pending, check_finite, each, finished
from antiphon.core.settings import ModelSettings
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.loading import memory
from antiphon.models.llama.stream import PREFILL_TOKENS, TOKEN_S, ChatStream
from antiphon.models.llama.template import ChatTemplate
from antiphon.models.llama.weights import check_config, load_net, needs
from antiphon.nn.cache import cache_dtype
from antiphon.nn.graphs import Graphs
from antiphon.nn.sampling import Draw, as_rows, sample
from antiphon.streaming import profiling
from antiphon.streaming.prompt_cache import PromptCache

_SLOTS = 8
_PREAMBLE_BYTES = 32 << 20


class Llama:
    def __init__(self, name: str, folder: Path, settings: ModelSettings) -> None:
        self.template, dtype = ChatTemplate(folder), cache_dtype(settings.precision, settings.kv)
        self.net = load_net(folder, settings.precision, settings.context, name, settings.kv)
        slots = memory.small_model_slots(_SLOTS, self.net.slot_bytes(dtype))
        self._cache = self.net.new_cache(slots + 1, dtype)
        self._preambles, self._prefill_tokens = PromptCache(_PREAMBLE_BYTES), PREFILL_TOKENS
        self.graphs = Graphs(slots)
        self._step = self.graphs.add(self._choose, Rows([Span(slots, 1, 1)]), torch.tensor([0]), as_rows([Draw()]))
        self.info = ModelInfo(
            name, "llm", slots, settings.precision, device=settings.device, stream_bytes=self._cache.slot_bytes
        )

    @staticmethod
    def check(name: str, folder: Path, settings: ModelSettings) -> None:
        ChatTemplate(folder)
        check_config(folder, settings.precision, settings.context, name, settings.kv)

    @staticmethod
    def needs(folder: Path, settings: ModelSettings) -> memory.Needs:
        return needs(folder, settings.context, settings.kv, settings.precision)

    def open(self, slot: int, options: ChatOptions) -> ChatStream:
        return ChatStream(self.template, self._cache, self._preambles, slot, options, self._prefill_tokens)

    def step(self, kind: str, streams: Sequence[ChatStream]) -> list[Outcome] | Pending:
        return each(ChatStream.begin_turn, streams) if kind == "prompt" else self._tokens(streams)

    def warm_up(self) -> None:
        self.graphs.capture()

        def read(count: int) -> None:
            rows = Rows([Span(0, count, count)])
            self._step.plain(rows, torch.tensor([0] * count), as_rows([Draw()]), wanted=rows.last)

        read(2)
        self._prefill_tokens = profiling.prefill_size(self.info, read, PREFILL_TOKENS, self.net.context)

    def measure(self) -> CostProfile:
        def replying(slots: list[int]) -> profiling.Round:
            rows, tokens = Rows([Span(slot, 1, 1) for slot in slots]), torch.tensor([0] * len(slots))
            return lambda: finished(self._step(rows, tokens, as_rows([Draw()] * len(slots)), then=lambda *_: []))

        attention = profiling.Attention(self._cache, self.net.blocks.heads)
        return CostProfile(profiling.in_batches(self.info, TOKEN_S, replying, [attention]))

    def _choose(
        self, rows: Layout, tokens: Tensor, draws: Tensor, wanted: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The token after each wanted row, and whether its arithmetic stayed finite."""
        hidden = self.net(tokens, rows, self._cache)
        logits = self.net.head(hidden if wanted is None else hidden[wanted])
        return sample(logits, draws), logits.sum(1).isfinite()

    def _tokens(self, streams: Sequence[ChatStream]) -> list[Outcome] | Pending:
        feeds = [stream.feed() for stream in streams]
        rows = Rows([Span(stream.slot, len(tokens), end) for stream, (tokens, end) in zip(streams, feeds, strict=True)])
        draws = {number: draw for number, stream in enumerate(streams) if (draw := stream.draw())}

        def record(chosen: Tensor, finite: Tensor) -> list[Outcome]:
            results = dict(zip(draws, zip(chosen.tolist(), finite.tolist(), strict=True), strict=True))

            def one(number: int) -> list[Event]:
                token, is_finite = results.get(number, (None, True))
                check_finite(self.info, is_finite)
                return streams[number].record(token)

            return each(one, range(len(streams)))

        tokens = torch.tensor([token for tokens, _ in feeds for token in tokens])
        prefill = {} if len(draws) == rows.total else {"wanted": rows.last[list(draws)]}
        return self._step(rows, tokens, as_rows(list(draws.values())), then=record, **prefill)
