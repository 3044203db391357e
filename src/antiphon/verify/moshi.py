"""`verify` for Moshi, PersonaPlex and Mimi."""

import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from antiphon.core.errors import ModelError
from antiphon.core.events import Audio
from antiphon.core.settings import Precision
from antiphon.kernels.rows import Rows, Span
from antiphon.loading import memory
from antiphon.models.mimi import weights as mimi_weights
from antiphon.models.mimi.config import FRAME_SAMPLES, find_weights
from antiphon.models.mimi.net import MAX_FRAMES, MimiNet, Pass, chunk_rows
from antiphon.models.moshi import budget, persona
from antiphon.models.moshi import weights as moshi_weights
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.moshi.delays import with_initial_tokens
from antiphon.models.moshi.text import Tokenizer
from antiphon.nn.cache import cache_dtype
from antiphon.registry import Located
from antiphon.verify import moshi_reference
from antiphon.verify.checks import Check, divergence, judged, share_equal, snr_db

_FRAMES = 64
_CODEBOOKS = 8
_MIN_SAME_CODES, _MIN_REFERENCE_DB = 0.98, 60.0  # a tie between two entries may fall either way
_MIN_ENVELOPE_MATCH = 0.8
# The reference rounds its activations to bfloat16, which on random weights costs about 0.03.
_MAX_REFERENCE_NATS = 0.1


def checks(model: Located, speech: Audio) -> Iterator[Check]:
    frames = min(_FRAMES, speech.samples.size // FRAME_SAMPLES)
    audio = torch.from_numpy(speech.samples[: frames * FRAME_SAMPLES])[None]
    config = MoshiConfig.read(model.path) if model.role == "duplex" else None
    path, codec = (model.path / config.mimi_name, config.codec) if config else find_weights(model.path)
    codebooks = config.codebooks if config else min(_CODEBOOKS, codec.codebooks)
    codes, decoded = _round_trip(mimi_weights.load_net(path, codec, "f32"), audio, codebooks)
    yield Check("ok", "Mimi: every tensor is there, with its shape")
    match = _envelope_match(audio, decoded)
    yield judged(
        match > _MIN_ENVELOPE_MATCH, f"Mimi: speech survives a round trip (its loudness correlates {match:.2f})"
    )
    if moshi_reference.is_installed():
        with torch.no_grad():
            reference = moshi_reference.mimi(path, codec, codebooks)
            same = share_equal(reference.encode(audio[None])[0].T, codes)
            db = snr_db(reference.decode(codes.T[None])[0], decoded)
        yield judged(
            same >= _MIN_SAME_CODES and db >= _MIN_REFERENCE_DB,
            f"Mimi against moshi: {same:.1%} of codes equal, audio error {-db:.0f} dB",
        )
    else:
        yield Check("skipped", f"the comparison with the reference; to run it: {moshi_reference.INSTALL}")
    narrower: tuple[Precision, ...] = ("bf16", "int8", "int4")
    for precision in narrower:
        its_codes, its_audio = _round_trip(mimi_weights.load_net(path, codec, precision), audio, codebooks, codes)
        same, db = share_equal(its_codes, codes), snr_db(decoded, its_audio)
        yield Check("cost", f"Mimi at {precision}: {same:.1%} of codes as in f32, audio error {-db:.0f} dB")
    if config:
        yield from _language_model_checks(model.path, config, codes)


def _language_model_checks(folder: Path, config: MoshiConfig, codes: Tensor) -> Iterator[Check]:
    """Every version is fed the same tokens, so that one different choice does not change all that follow."""
    Tokenizer(folder / config.tokenizer_name, config.text_size, config.pad_token)
    voices = f" and {len(persona.load_presets(folder, config))} voices" if config.is_personaplex else ""
    yield Check("ok", f"Moshi: the tokenizer{voices} can be read")
    frames = torch.cat([torch.full((len(codes), 1), config.pad_token), codes, codes.flip(0)], dim=1)[: config.context]
    delayed = torch.stack([frames[:, stream].roll(delay) for stream, delay in enumerate(config.delays)], dim=1)
    tokens = torch.tensor([with_initial_tokens(row, step, config) for step, row in enumerate(delayed.tolist())])
    baseline, baseline_name = None, ""
    settings: tuple[tuple[Precision, Literal["int8"] | None], ...] = (
        ("bf16", None),
        ("int8", None),
        ("int8", "int8"),
        ("int4", None),
    )
    for precision, kv in settings:
        name = f"{precision} with an int8 cache" if kv else precision
        gc.collect()
        if budget.needs(config.with_context(_FRAMES), precision, kv).least_bytes > memory.free_bytes():
            yield Check("skipped", f"Moshi at {name}, which does not fit in memory")
            continue
        logits = _forced_logits(folder, config, precision, cache_dtype(precision, kv), tokens)
        if baseline is not None:
            yield Check("cost", f"Moshi at {name} against {baseline_name}: {_difference(baseline, logits)[1]}")
            continue
        baseline, baseline_name = logits, name
        finite = all(bool(part.isfinite().all()) for part in logits)
        yield judged(
            finite, f"Moshi at {name}: every tensor is there, with its shape; checked that its outputs are finite"
        )
        if precision == "bf16" and moshi_reference.is_installed():
            gc.collect()
            nats, text = _difference(_reference_logits(folder, config, tokens), logits)
            yield judged(nats <= _MAX_REFERENCE_NATS, f"Moshi against moshi: {text}")
    if baseline is None:
        raise ModelError("the language model could not be checked, since no precision of it fits in memory")


def _round_trip(
    net: MimiNet, audio: Tensor, codebooks: int, codes_to_decode: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """[frames, codebooks] and [1, samples]"""
    (encoder, decoder), codes, decoded = net.new_states(1), [], []
    for done in range(0, audio.shape[1] // FRAME_SAMPLES, MAX_FRAMES):
        rows = chunk_rows([0], [done], min(MAX_FRAMES, audio.shape[1] // FRAME_SAMPLES - done))
        listening, speaking = Pass(encoder, rows), Pass(decoder, rows)
        codes.append(
            net.encode(audio[:, done * FRAME_SAMPLES : (done + MAX_FRAMES) * FRAME_SAMPLES], codebooks, listening)[0]
        )
        decoded.append(
            net.decode(
                codes[-1] if codes_to_decode is None else codes_to_decode[None, done : done + MAX_FRAMES], speaking
            )
        )
        listening.commit()
        speaking.commit()
    return torch.cat(codes, dim=1)[0], torch.cat(decoded, dim=1)


def _forced_logits(
    folder: Path, config: MoshiConfig, precision: Precision, cache: torch.dtype, tokens: Tensor
) -> tuple[Tensor, Tensor]:
    """The text's [steps, tokens] and the audio's [codebooks * steps, tokens]."""
    net, inputs, targets, audio = moshi_weights.load_net(folder, config, precision), tokens[:-1], tokens[1:], []
    hidden = net.temporal(net.embed(inputs), Rows([Span(0, len(inputs), len(inputs))]), net.new_cache(1, cache))

    def force(codebook: int, logits: Tensor) -> Tensor:
        audio.append(logits)
        return targets[:, 1 + codebook]

    net.depth(hidden, targets[:, 0], net.new_depth_cache(len(inputs)), force)
    return net.text_head(hidden), torch.cat(audio)


@torch.no_grad()
def _reference_logits(
    folder: Path, config: MoshiConfig, tokens: Tensor, dtype: torch.dtype = torch.bfloat16
) -> tuple[Tensor, Tensor]:
    model = moshi_reference.language_model(folder, config, dtype)
    hidden, text = model.forward_text(tokens[:-1].T[None])
    return text[0, 0].float(), model.forward_depformer_training(tokens[1:].T[None], hidden)[0].flatten(0, 1).float()


def _difference(expected: tuple[Tensor, Tensor], actual: tuple[Tensor, Tensor]) -> tuple[float, str]:
    """The larger mean Kullback-Leibler divergence of text and audio, and both in words."""
    (text_nats, text), (audio_nats, audio) = map(divergence, expected, actual)
    return float(np.max([text_nats, audio_nats])), f"text {text}; audio {audio}"


def _envelope_match(original: Tensor, decoded: Tensor) -> float:
    """A codec keeps the sound and not the waveform, so the frames' levels are compared."""
    levels = torch.cat([original, decoded]).unflatten(1, (-1, FRAME_SAMPLES)).std(2)
    return float(torch.corrcoef(levels)[0, 1])
