"""Moshi and PersonaPlex as the engine sees them. Each stage of a frame runs once for the whole batch."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from antiphon.core.errors import InputError
from antiphon.core.events import Event, Samples
from antiphon.core.inputs import DuplexOptions
from antiphon.core.model import LoadOptions, ModelInfo, Outcome, check_finite, each
from antiphon.kernels.attention import Rows, Span
from antiphon.models.mimi import weights as mimi_weights
from antiphon.models.mimi.config import FRAME_S, FRAME_SAMPLES, SAMPLE_RATE
from antiphon.models.mimi.model import TOO_LOUD
from antiphon.models.mimi.net import Pass
from antiphon.models.moshi import budget, persona
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.moshi.delays import initial_tokens
from antiphon.models.moshi.stream import DuplexStream, Shared
from antiphon.models.moshi.text import Tokenizer
from antiphon.models.moshi.weights import load_net
from antiphon.models.prompt_cache import PromptCache
from antiphon.nn.cache import cache_dtype
from antiphon.nn.sampling import Draw, sample

_WARM_UP_FRAMES = 4


class Moshi:
    def __init__(self, name: str, folder: Path, options: LoadOptions) -> None:
        config, width = MoshiConfig.read(folder).with_context(options.context), options.weights or "int8"
        slots = budget.slots_that_fit(name, config, width, options.kv)
        # What is quick to check comes before the minutes that the weights take.
        tokenizer = Tokenizer(folder / config.tokenizer_name, config.text_size, config.pad_token)
        presets = persona.load_presets(folder, config) if config.is_personaplex else {}
        # The codec is a hundredth of the weights and all of the sound, so it never goes below eight bits.
        codec_width = "int8" if width == "int4" else width
        codec = mimi_weights.load_net(folder / config.mimi_name, config.codec, codec_width, config.codebooks)
        net = load_net(folder, config, width)
        cache, prompts = (
            net.new_cache(slots, cache_dtype(width, options.kv)),
            PromptCache(budget.needs(config, width, options.kv).scratch_bytes),
        )
        self.shared = Shared(net, codec, tokenizer, presets, cache, *codec.new_states(slots), prompts)
        self._depth_cache = net.new_depth_cache(slots)
        self.info = ModelInfo(
            name,
            "duplex",
            slots,
            width,
            SAMPLE_RATE,
            FRAME_S,
            voices=tuple(presets),
            has_role_prompt=config.is_personaplex,
        )

    def open(self, slot: int, options: DuplexOptions) -> DuplexStream:
        return DuplexStream(self.shared, slot, options)

    def step(self, kind: str, streams: Sequence[DuplexStream]) -> list[Outcome]:
        if batched := {"frame": self._frame, "prefill": self._prefill, "opening": self._opening}.get(kind):
            return batched(streams)
        return each(
            {"begin": DuplexStream.begin, "voice": DuplexStream.encode_voice, "flush": DuplexStream.flush}[kind],
            streams,
        )

    def warm_up(self) -> None:
        """Also measures a frame, by which live calls are admitted."""
        shared, net, times_s = self.shared, self.shared.net, []
        for _ in range(_WARM_UP_FRAMES):
            started = time.perf_counter()
            shared.codec.encode(torch.zeros(1, FRAME_SAMPLES), net.config.codebooks, Pass(shared.encoder, [0], [0]))
            hidden = net.temporal(
                net.embed(torch.tensor([initial_tokens(net.config)])), Rows([Span(0, 1, 1)]), shared.cache
            )
            text = sample(net.text_head(hidden), [Draw(1.0, 25)])
            codes = net.depth(hidden, text, self._depth_cache, lambda _, logits: sample(logits, [Draw(1.0, 250)]))
            shared.codec.decode(codes[None], Pass(shared.decoder, [0], [0]))
            times_s.append(time.perf_counter() - started)
        self.info = replace(self.info, step_s=min(times_s))

    def _prefill(self, streams: Sequence[DuplexStream]) -> list[Outcome]:
        chunks = [stream.prefill_chunk() for stream in streams]
        rows = Rows(
            [Span(s.slot, len(x), s.state.delays.step + len(x), s.pinned) for s, x in zip(streams, chunks, strict=True)]
        )
        self.shared.net.temporal(torch.cat(chunks), rows, self.shared.cache)
        return each(DuplexStream.record_prefill, streams)

    def _opening(self, streams: Sequence[DuplexStream]) -> list[Outcome]:
        produced, _ = self._generate(streams, [list(persona.SINE)] * len(streams))
        return each(lambda row: streams[row].record_opening(produced[row]), range(len(streams)))

    def _frame(self, streams: Sequence[DuplexStream]) -> list[Outcome]:
        shared, states = self.shared, [stream.state for stream in streams]
        listening = Pass(shared.encoder, [stream.slot for stream in streams], [state.encoded for state in states])
        audio = torch.from_numpy(np.stack([state.audio.frames[0][0] for state in states]))
        codes, audible = shared.codec.encode(audio, shared.net.config.codebooks, listening)
        heard = codes[:, 0].tolist()
        produced, finite = self._generate(streams, heard)
        complete = {
            row: frame[1:] for row, state in enumerate(states) if (frame := state.delays.completed(produced[row]))
        }
        samples: dict[int, Samples] = {}
        if complete:
            speaking = Pass(
                shared.decoder, [streams[row].slot for row in complete], [states[row].decoded for row in complete]
            )
            spoken = shared.codec.decode(torch.tensor(list(complete.values()))[:, None], speaking).numpy()
            samples = {row: frame.copy() for row, frame in zip(complete, spoken, strict=True)}
            speaking.commit()
        listening.commit()

        def record(row: int) -> list[Event]:
            if not audible[row]:
                raise InputError(TOO_LOUD)
            check_finite(self.info, finite[row] and bool(np.isfinite(samples.get(row, 0)).all()))
            return streams[row].record_frame(heard[row], produced[row], samples.get(row))

        return each(record, range(len(streams)))

    def _generate(self, streams: Sequence[DuplexStream], heard: list[list[int]]) -> tuple[list[list[int]], list[bool]]:
        """Each stream's text token and codebooks, and whether its arithmetic stayed finite."""
        net = self.shared.net
        tokens = torch.tensor([stream.state.delays.input(codes) for stream, codes in zip(streams, heard, strict=True)])
        rows = Rows([Span(stream.slot, 1, stream.state.delays.step + 1, stream.pinned) for stream in streams])
        hidden = net.temporal(net.embed(tokens), rows, self.shared.cache)
        logits = net.text_head(hidden)
        finite = logits.sum(1).isfinite().tolist()
        for stream, own in zip(streams, logits, strict=True):
            stream.shape_text_logits(own)
        text = sample(logits, [stream.draw(None) for stream in streams])
        codes = net.depth(
            hidden, text, self._depth_cache, lambda n, logits: sample(logits, [s.draw(n) for s in streams])
        )
        return torch.cat([text[:, None], codes], dim=1).tolist(), finite
