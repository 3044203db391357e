"""VoxCPM2 as the engine sees it. Each stage runs once for the whole batch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Audio, Event, Samples
from antiphon.core.inputs import Flush, SpeakOptions
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Pending, check_finite, each
from antiphon.core.settings import ModelSettings, Precision
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.loading import memory
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.models.voxcpm.stream import VAE_PATCHES, Shared, SpeechStream
from antiphon.models.voxcpm.text import LANGUAGES, Tokenizer
from antiphon.models.voxcpm.vae import load_vae
from antiphon.models.voxcpm.weights import load_net, needs
from antiphon.nn.cache import cache_dtype
from antiphon.nn.chain import Carried, new_tails
from antiphon.nn.graphs import Graphs, Step
from antiphon.streaming import profiling
from antiphon.streaming.prompt_cache import PromptCache

_PROMPT_BYTES = 128 << 20
_MOST_VAE_PATCHES = 128  # in one graph. Each takes about 10 MB of float32 on its way to 48 kHz


def slots_that_fit(name: str, config: VoxConfig, settings: ModelSettings) -> int:
    precision = settings.precision
    narrower: tuple[Precision, ...] = ("int8", "int4")
    smaller = {f"--weights {own}": needs(config, own, settings.kv) for own in narrower}
    return memory.slots_that_fit(
        name, precision, needs(config, precision, settings.kv), smaller, "piper needs under 1 GB"
    )


class VoxCPM:
    def __init__(self, name: str, folder: Path, settings: ModelSettings) -> None:
        config, precision = VoxConfig.read(folder), settings.precision
        slots, tokenizer = slots_that_fit(name, config, settings), Tokenizer(folder)
        encoder, decoder = load_vae(folder, config.vae, settings.precision)  # first, while a whole pickle still fits
        net = load_net(folder, config, precision, slots * VAE_PATCHES)
        cache = config.languages.new_cache(slots + 1, config.context, cache_dtype(precision, settings.kv))
        tails = new_tails(slots + 1, encoder.tail_values), new_tails(slots + 1, decoder.tail_values)
        self.shared = Shared(net, tokenizer, encoder, decoder, cache, *tails, PromptCache(_PROMPT_BYTES))
        self.graphs, row, patch = (
            Graphs(slots),
            Rows([Span(slots, 1, 1)]),
            torch.zeros(1, config.patch_frames, config.vae.latent_dim),
        )
        inputs = torch.zeros(1, config.base.dim), torch.tensor([[True]])
        self._patch_step = self.graphs.add(self._make_patch, row, *inputs, patch, patch, torch.ones(1))
        self._decode_steps = {
            n: self.graphs.add(self._make_audio, row, patch.repeat(1, n, 1), most=_MOST_VAE_PATCHES // n)
            for n in (1, VAE_PATCHES)
        }
        self._voice_step, self._prefill_step = (Step(self.graphs, own, ()) for own in (self._encode_clips, self._read))
        rate, clip_rate = config.vae.out_sample_rate, config.vae.sample_rate
        patch_s = config.patch_samples / rate
        self.info = ModelInfo(
            name,
            "tts",
            slots,
            precision,
            rate,
            patch_s,
            clip_rate=clip_rate,
            sets_speed=False,
            languages=LANGUAGES,
            device=settings.device,
            stream_bytes=cache.slot_bytes,
        )

    @staticmethod
    def check(name: str, folder: Path, settings: ModelSettings) -> None:
        slots_that_fit(name, VoxConfig.read(folder), settings)

    @staticmethod
    def needs(folder: Path | None, settings: ModelSettings) -> memory.Needs:
        return needs(VoxConfig.read(folder) if folder else VoxConfig(), settings.precision, settings.kv)

    def open(self, slot: int, options: SpeakOptions) -> SpeechStream:
        return SpeechStream(self.shared, slot, options)

    def step(self, kind: str, streams: Sequence[SpeechStream]) -> list[Outcome] | Pending:
        if kind == "text":
            return each(SpeechStream.read, streams)
        if kind in ("decode", "decode_many"):
            return self._decode(streams, 1 if kind == "decode" else VAE_PATCHES)
        if kind != "patch":
            return self._voice(streams) if kind == "voice" else self._prefill(streams)
        # Patches are held during this stage alone, and they go out before an error does.
        try:
            return self._patch(streams)
        except Exception as error:
            if len(streams) > 1:
                raise
            streams[0].fail(error)
            return [[]]

    def warm_up(self) -> None:
        self.graphs.capture()
        shared, config = self.shared, self.shared.net.config

        def read(count: int) -> None:
            inputs = torch.zeros(count, config.base.dim), torch.zeros(count, 1, dtype=torch.bool)
            self._prefill_step.plain(Rows([Span(0, count, count)]), *inputs)

        rows = profiling.prefill_size(self.info, read, shared.prefill_rows, config.context)
        self.shared = replace(shared, prefill_rows=rows)
        self._speaking([0])

    def measure(self) -> CostProfile:
        attention = profiling.Attention(self.shared.cache, self.shared.net.config.languages.heads)
        loads = profiling.in_batches(self.info, self.info.chunk_s, self._speaking, [attention])
        return CostProfile(loads, profiling.fastest_s(lambda: self._speaking([0])) if loads[0] <= 1 else 0)

    def _speaking(self, slots: list[int]) -> profiling.Round:
        """Returns after their first audio. A round makes the next patch's."""
        streams = [self.open(slot, SpeakOptions(seed=0)) for slot in slots]

        def speak() -> None:
            while True:
                if (events := profiling.step(self, streams)) is None:
                    for stream in streams:
                        stream.push(profiling.SENTENCE, 0)
                        stream.push(Flush(), 0)
                elif any(isinstance(event, Audio) for event in events[0]):
                    return

        speak()
        return speak

    # The stages, as functions of tensors

    def _encode_clips(self, rows: Layout, samples: Tensor) -> list[Tensor]:
        """[batch, samples, 1] -> [batch * patches, latents and embedding]"""
        net, carried = self.shared.net, Carried(self.shared.encoder_tails, rows)
        patches = self.shared.encoder(samples, carried.tails).view(
            -1, net.config.patch_frames, net.config.vae.latent_dim
        )
        embedded = torch.cat([patches.flatten(1), net.embed_patches(patches)], dim=1)
        carried.commit()
        return [embedded]

    def _read(self, rows: Layout, inputs: Tensor, is_audio: Tensor) -> list[Tensor]:
        """Its one value is only there to be waited for, so that the step's time is the device's."""
        return [self.shared.net.advance(inputs, is_audio, rows, self.shared.cache)[1][-1, :1]]

    def _make_patch(
        self,
        rows: Layout,
        inputs: Tensor,
        is_audio: Tensor,
        previous: Tensor,
        noise: Tensor,
        guidance: Tensor,
        steps: list[int] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """[batch, latents and embedding], and [batch, 2]: whether it is the last, and whether it is finite"""
        net = self.shared.net
        conditions, stops = net.conditions(*net.advance(inputs, is_audio, rows, self.shared.cache))
        if steps is None:
            latents = net.solver(conditions, previous, noise, guidance, SpeakOptions.steps)
        else:
            latents = noise.clone()
            for count in set(steps):
                own = [row for row, wanted in enumerate(steps) if wanted == count]
                latents[own] = net.solver(conditions[own], previous[own], noise[own], guidance[own], count)
        patches = torch.cat([latents.flatten(1), net.embed_patches(latents)], dim=1)
        return patches, torch.stack([stops, patches.sum(1).isfinite()], dim=1)

    def _make_audio(self, rows: Layout, latents: Tensor) -> list[Tensor]:
        """[batch, frames, latent] -> [batch, samples]"""
        carried = Carried(self.shared.decoder_tails, rows)
        audio = self.shared.decoder(latents, carried.tails)[:, :, 0].tanh()
        carried.commit()
        return [audio]

    # Their inputs from the streams, and their results back

    def _voice(self, streams: Sequence[SpeechStream]) -> list[Outcome]:
        clips = [clip for stream in streams if (clip := stream.state.speaker.unencoded)]
        count = min(VAE_PATCHES, *(len(clip.unencoded) for clip in clips))
        rows = _chunks(streams, [len(clip.patches) > 0 for clip in clips])
        (patches,) = self._voice_step.plain(rows, torch.stack([clip.unencoded[:count].view(-1, 1) for clip in clips]))
        return each(lambda part: part[0].record_voice(part[1]), zip(streams, patches.split(count), strict=True))

    def _prefill(self, streams: Sequence[SpeechStream]) -> list[Outcome]:
        self._prefill_step.plain(*_feeds(streams, [stream.row_count() for stream in streams]))
        return each(SpeechStream.record_prefill, streams)

    def _patch(self, streams: Sequence[SpeechStream]) -> list[Outcome] | Pending:
        def record(patches: Tensor, flags: Tensor) -> list[Outcome]:
            return [one(*row) for row in zip(streams, patches, flags.tolist(), strict=True)]

        def one(stream: SpeechStream, patch: Tensor, flags: list[bool]) -> list[Event]:
            try:
                check_finite(self.info, flags[1])
                return stream.record_patch(patch.clone(), flags[0])
            except Exception as error:
                stream.fail(error)
                return []

        speakers = [stream.state.speaker for stream in streams]
        noise, steps = torch.stack([own.noise for own in speakers]), [int(own.options.steps) for own in speakers]
        previous = torch.stack([stream.piece.previous for stream in streams]).view_as(noise)
        guidance = torch.tensor([float(speaker.options.guidance) for speaker in speakers])
        unusual = {} if set(steps) == {SpeakOptions.steps} else {"steps": steps}
        return self._patch_step(*_feeds(streams, [1] * len(streams)), previous, noise, guidance, then=record, **unusual)

    def _decode(self, streams: Sequence[SpeechStream], count: int) -> list[Outcome] | Pending:
        def record(audio: Tensor) -> list[Outcome]:
            return each(lambda row: one(*row), zip(streams, audio.numpy(), strict=True))

        def one(stream: SpeechStream, samples: Samples) -> list[Event]:
            check_finite(self.info, bool(np.isfinite(samples).all()))
            return stream.record_audio(count, samples.copy())

        latents = torch.cat([patch for stream in streams for patch in stream.state.held[:count]])
        rows, size = _chunks(streams, [s.state.is_decoding for s in streams]), self.shared.net.config.vae.latent_dim
        return self._decode_steps[count](rows, latents.view(len(streams), -1, size), then=record)


def _chunks(streams: Sequence[SpeechStream], have_begun: list[bool]) -> Rows:
    """For the VAE, which has no positions and only needs to know a first chunk from a later one."""
    return Rows([Span(stream.slot, 1, 1 + later) for stream, later in zip(streams, have_begun, strict=True)])


def _feeds(streams: Sequence[SpeechStream], counts: list[int]) -> tuple[Rows, Tensor, Tensor]:
    feeds = list(zip(streams, counts, strict=True))
    rows = Rows([Span(stream.slot, count, stream.piece.fed + count) for stream, count in feeds])
    inputs = torch.cat([stream.piece.inputs[:count] for stream, count in feeds])
    return rows, inputs, torch.cat([stream.piece.is_audio[:count] for stream, count in feeds])
