"""VoxCPM2 as the engine sees it. Each stage runs once for the whole batch."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Event
from antiphon.core.inputs import Flush, SpeakOptions
from antiphon.core.model import LoadOptions, ModelInfo, Outcome, Width, check_finite, each
from antiphon.kernels.attention import Rows, Span
from antiphon.models import memory
from antiphon.models.prompt_cache import PromptCache
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.models.voxcpm.speaker import MIN_PATCHES
from antiphon.models.voxcpm.stream import VAE_PATCHES, Shared, SpeechStream
from antiphon.models.voxcpm.text import Tokenizer
from antiphon.models.voxcpm.vae import Half, load_vae
from antiphon.models.voxcpm.weights import load_net, needs
from antiphon.nn.cache import cache_dtype
from antiphon.nn.conv import Tails

_PROMPT_BYTES = 128 << 20


def slots_that_fit(name: str, config: VoxConfig, options: LoadOptions) -> int:
    width = options.weights or "int8"
    narrower: tuple[Width, ...] = ("int8", "int4")
    smaller = {f"--weights {own}": needs(config, own, options.kv) for own in narrower}
    return memory.slots_that_fit(name, width, needs(config, width, options.kv), smaller, "piper needs under 1 GB")


class VoxCPM:
    def __init__(self, name: str, folder: Path, options: LoadOptions) -> None:
        config, width = VoxConfig.read(folder), options.weights or "int8"
        slots, tokenizer = slots_that_fit(name, config, options), Tokenizer(folder)
        encoder, decoder = load_vae(folder, config.vae)  # first, while a pickle that is read whole still fits
        net = load_net(folder, config, width, slots * VAE_PATCHES)
        cache = config.languages.new_cache(slots, config.context, cache_dtype(width, options.kv))
        tails = encoder.new_tails(slots), decoder.new_tails(slots)
        self.shared = Shared(net, tokenizer, encoder, decoder, cache, *tails, PromptCache(_PROMPT_BYTES))
        rate, clip_rate = config.vae.out_sample_rate, config.vae.sample_rate
        patch_s = config.patch_samples / rate
        self.info = ModelInfo(name, "tts", slots, width, rate, patch_s, clip_rate=clip_rate, sets_speed=False)

    def open(self, slot: int, options: SpeakOptions) -> SpeechStream:
        return SpeechStream(self.shared, slot, options)

    def step(self, kind: str, streams: Sequence[SpeechStream]) -> list[Outcome]:
        if kind == "text":
            return each(SpeechStream.read, streams)
        if kind == "patch":
            return self._patch_or_fail(streams)
        return {"voice": self._voice, "prefill": self._prefill, "decode": self._decode}[kind](streams)

    def warm_up(self) -> None:
        """Also measures a patch, by which live streams are admitted."""
        stream, times_s = self.open(0, SpeakOptions(seed=0)), defaultdict[str, list[float]](list)
        for item in ("Hello.", Flush()):
            stream.push(item, 0)
        while len(times_s["decode"]) < MIN_PATCHES and (work := stream.next(np.inf)):
            started = time.perf_counter()
            if isinstance(outcome := self.step(work.kind, [stream])[0], Exception):
                raise outcome
            times_s[work.kind].append(time.perf_counter() - started)
        self.info = replace(self.info, step_s=min(times_s["patch"]) + min(times_s["decode"]))

    def _voice(self, streams: Sequence[SpeechStream]) -> list[Outcome]:
        shared, config = self.shared, self.shared.net.config
        clips = [clip.unencoded[:VAE_PATCHES].view(-1, 1) for s in streams if (clip := s.state.speaker.unencoded)]
        latents, tails = _through(shared.encoder, shared.encoder_tails, streams, clips)
        patches = torch.cat(latents).unflatten(0, (-1, config.patch_frames))
        rows = torch.cat([patches.flatten(1), shared.net.embed_patches(patches)], dim=1)
        shared.encoder_tails.data[[stream.slot for stream in streams]] = tails
        parts = zip(streams, rows.split([len(own) // config.patch_frames for own in latents]), strict=True)
        return each(lambda part: part[0].record_voice(part[1]), parts)

    def _prefill(self, streams: Sequence[SpeechStream]) -> list[Outcome]:
        self._advance(streams)
        return each(SpeechStream.record_prefill, streams)

    def _patch_or_fail(self, streams: Sequence[SpeechStream]) -> list[Outcome]:
        """This is the only stage during which patches are held. They go out before an error does."""
        try:
            outcomes = self._patch(streams)
        except Exception as error:
            if len(streams) > 1:
                raise
            outcomes = [error]
        for stream, outcome in zip(streams, outcomes, strict=True):
            if isinstance(outcome, Exception):
                stream.fail(outcome)
        return [[] if isinstance(outcome, Exception) else outcome for outcome in outcomes]

    def _patch(self, streams: Sequence[SpeechStream]) -> list[Outcome]:
        net, speakers = self.shared.net, [stream.state.speaker for stream in streams]
        conditions, stops = net.conditions(*self._advance(streams))
        latents = torch.stack([speaker.noise for speaker in speakers])
        previous = torch.stack([stream.piece.previous for stream in streams]).view_as(latents)
        guidance = torch.tensor([float(speaker.options.guidance) for speaker in speakers])
        for steps, own in _groups(int(speaker.options.steps) for speaker in speakers):
            latents[own] = net.solver(conditions[own], previous[own], latents[own], guidance[own], steps)
        patches = torch.cat([latents.flatten(1), net.embed_patches(latents)], dim=1)
        flags = torch.stack([stops, patches.sum(1).isfinite()], dim=1).tolist()

        def record(row: int) -> list[Event]:
            check_finite(self.info, flags[row][1])
            return streams[row].record_patch(patches[row].clone(), flags[row][0])

        return each(record, range(len(streams)))

    def _advance(self, streams: Sequence[SpeechStream]) -> tuple[Tensor, Tensor]:
        """Both language models' state at each stream's last row."""
        feeds = [(stream.piece, stream.row_count()) for stream in streams]
        rows = Rows([Span(s.slot, count, piece.fed + count) for s, (piece, count) in zip(streams, feeds, strict=True)])
        inputs = torch.cat([piece.inputs[:count] for piece, count in feeds])
        is_audio = torch.cat([piece.is_audio[:count] for piece, count in feeds])
        base, residual = self.shared.net.advance(inputs, is_audio, rows, self.shared.cache)
        last = [own.stop - 1 for _, own in rows.slices()]
        return base[last], residual[last]

    def _decode(self, streams: Sequence[SpeechStream]) -> list[Outcome]:
        shared = self.shared
        latents = [torch.cat(stream.state.held).view(-1, shared.net.config.vae.latent_dim) for stream in streams]
        signals, tails = _through(shared.decoder, shared.decoder_tails, streams, latents)
        audio = np.split(torch.cat(signals).tanh_().numpy().ravel(), np.cumsum([len(own) for own in signals]))
        shared.decoder_tails.data[[stream.slot for stream in streams]] = tails

        def record(row: int) -> list[Event]:
            check_finite(self.info, bool(np.isfinite(audio[row]).all()))
            return streams[row].record_audio(audio[row].copy())

        return each(record, range(len(streams)))


def _groups(keys: Iterable[int]) -> Iterable[tuple[int, list[int]]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return rows.items()


def _through(
    half: Half, tails: Tails, streams: Sequence[SpeechStream], inputs: list[Tensor]
) -> tuple[list[Tensor], Tensor]:
    """Each stream's [time, channels] through half of the VAE, those of equal length together, and their new tails."""
    outputs, new_tails = list(inputs), tails.data[[stream.slot for stream in streams]]
    for _, own in _groups(map(len, inputs)):
        carried = new_tails[own]
        for row, output in zip(own, half(torch.stack([inputs[row] for row in own]), tails.views(carried)), strict=True):
            outputs[row] = output
        new_tails[own] = carried
    return outputs, new_tails
