"""Moshi and PersonaPlex as the engine sees them. Each stage of a frame runs once for the whole batch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from antiphon.core.errors import InputError
from antiphon.core.events import Event
from antiphon.core.inputs import DuplexOptions
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Pending, check_finite, each, finished
from antiphon.core.settings import ModelSettings
from antiphon.kernels.rows import Rows, Span
from antiphon.loading import memory
from antiphon.models.mimi import weights as mimi_weights
from antiphon.models.mimi.config import FRAME_POSITIONS, FRAME_S, FRAME_SAMPLES, SAMPLE_RATE
from antiphon.models.mimi.model import TOO_LOUD
from antiphon.models.moshi import budget, persona
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.moshi.frame import FrameWork
from antiphon.models.moshi.stream import DuplexStream, Shared
from antiphon.models.moshi.text import Tokenizer
from antiphon.models.moshi.weights import load_net
from antiphon.nn.cache import cache_dtype
from antiphon.nn.graphs import Graphs, Step
from antiphon.streaming import profiling
from antiphon.streaming.prompt_cache import PromptCache


class Moshi:
    def __init__(self, name: str, folder: Path, settings: ModelSettings) -> None:
        config, precision = MoshiConfig.read(folder).with_context(settings.context), settings.precision
        slots = budget.slots_that_fit(name, config, precision, settings.kv)
        # What is quick to check comes before the minutes that the weights take.
        tokenizer = Tokenizer(folder / config.tokenizer_name, config.text_size, config.pad_token)
        presets = persona.load_presets(folder, config) if config.is_personaplex else {}
        # The codec is a hundredth of the weights and all of the sound, so it never goes below eight bits.
        codec_precision = "int8" if precision == "int4" else precision
        codec = mimi_weights.load_net(folder / config.mimi_name, config.codec, codec_precision, config.codebooks)
        net = load_net(folder, config, precision)
        cache = net.new_cache(slots + 1, cache_dtype(precision, settings.kv))
        needs = budget.needs(config, precision, settings.kv)
        prompts = PromptCache(needs.scratch_bytes)
        self.shared = Shared(net, codec, tokenizer, presets, cache, *codec.new_states(slots + 1), prompts)
        self.graphs, self._work = Graphs(slots), FrameWork(self.shared, slots)
        self._padding = self._work.padding()
        self._step = self.graphs.add(self._work.frame, *self._padding)
        self._opening_step = Step(self.graphs, self._work.generate, ())
        self.info = ModelInfo(
            name,
            "duplex",
            slots,
            precision,
            SAMPLE_RATE,
            FRAME_S,
            voices=tuple(presets),
            has_role_prompt=config.is_personaplex,
            device=settings.device,
            stream_bytes=needs.stream_bytes,
        )

    @staticmethod
    def check(name: str, folder: Path, settings: ModelSettings) -> None:
        budget.slots_that_fit(
            name, MoshiConfig.read(folder).with_context(settings.context), settings.precision, settings.kv
        )

    @staticmethod
    def needs(folder: Path | None, settings: ModelSettings) -> memory.Needs:
        config = MoshiConfig.read(folder) if folder else MoshiConfig()
        return budget.needs(config.with_context(settings.context), settings.precision, settings.kv)

    def open(self, slot: int, options: DuplexOptions) -> DuplexStream:
        return DuplexStream(self.shared, slot, options)

    def step(self, kind: str, streams: Sequence[DuplexStream]) -> list[Outcome] | Pending:
        if kind == "frame":
            return self._frame(streams)
        if kind in ("prefill", "opening"):
            return self._prefill(streams) if kind == "prefill" else self._opening(streams)
        return each(
            {"begin": DuplexStream.begin, "voice": DuplexStream.encode_voice, "flush": DuplexStream.flush}[kind],
            streams,
        )

    def warm_up(self) -> None:
        self.graphs.capture()
        finished(self._step(*self._padding, then=lambda *_: []))
        shared, config = self.shared, self.shared.net.config

        def read(count: int) -> None:
            x = shared.net.embedding.new_zeros((count, config.dim), dtype=torch.float32)
            shared.net.temporal(x, Rows([Span(0, count, count)]).to(x.device), shared.cache)[-1].cpu()

        if config.is_personaplex:
            positions = profiling.prefill_size(self.info, read, shared.prefill_positions, config.context)
            self.shared = replace(shared, prefill_positions=positions)

    def measure(self) -> CostProfile:
        shared, config = self.shared, self.shared.net.config
        attention = [profiling.Attention(shared.cache, config.heads)]
        attention += [
            profiling.Attention(h.cache, config.codec.heads, FRAME_POSITIONS) for h in (shared.encoder, shared.decoder)
        ]
        calls = profiling.hearing(self, DuplexOptions(prompt=""), FRAME_SAMPLES)
        return CostProfile(profiling.in_batches(self.info, FRAME_S, calls, attention))

    def _prefill(self, streams: Sequence[DuplexStream]) -> list[Outcome]:
        chunks = [stream.prefill_chunk() for stream in streams]
        rows = Rows(
            [Span(s.slot, len(x), s.state.delays.step + len(x), s.sinks) for s, x in zip(streams, chunks, strict=True)]
        )
        self.shared.net.temporal(torch.cat(chunks), rows.to(chunks[0].device), self.shared.cache)
        return each(DuplexStream.record_prefill, streams)

    def _opening(self, streams: Sequence[DuplexStream]) -> list[Outcome]:
        produced = self._opening_step.plain(*self._work.step_inputs(streams, list(persona.SINE)))[0].tolist()
        return each(lambda row: streams[row].record_opening(produced[row]), range(len(streams)))

    def _frame(self, streams: Sequence[DuplexStream]) -> list[Outcome] | Pending:
        def record(heard: Tensor, produced: Tensor, spoken: Tensor, audible: Tensor, finite: Tensor) -> list[Outcome]:
            rows = list(
                zip(heard.tolist(), produced.tolist(), audible.tolist(), finite.tolist(), spoken.numpy(), strict=True)
            )

            def one(row: int) -> list[Event]:
                codes, tokens, is_audible, is_finite, samples = rows[row]
                if not is_audible:
                    raise InputError(TOO_LOUD)
                check_finite(self.info, is_finite)
                is_complete = streams[row].state.delays.completed(tokens) is not None
                return streams[row].record_frame(codes, tokens, samples.copy() if is_complete else None)

            return each(one, range(len(streams)))

        return self._step(*self._work.inputs(streams, [s.state.audio.frames[0][0] for s in streams]), then=record)
