"""Tells the people in one channel apart by their voices."""

import importlib.util
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from antiphon.core.errors import InputError
from antiphon.core.events import Samples
from antiphon.sessions.diarization.channels import Passage
from antiphon.sessions.diarization.clustering import Vectors, unit, voices_in
from antiphon.sessions.diarization.spool import MIX, Mask, Span, Spool, spans
from antiphon.streaming.asr.vad import FRAME_SAMPLES
from antiphon.streaming.asr.vad_buffer import frames_in

Run = Callable[..., Any]  # calls a function with arguments, here or in another process

_WINDOW, _HOP = frames_in(1.54), frames_in(0.5)
_PAUSE, _MIN_SPEECH = frames_in(0.2), frames_in(0.16)
_LEVEL = 10 ** (-18 / 20)  # the encoder hears loudness, so every window gets the same
_BATCH = 64


def weights_path() -> Path:
    # Found, not imported: the package would bring in librosa and a voice detector of its own.
    package = importlib.util.find_spec("resemblyzer")
    if package is None or package.origin is None or importlib.util.find_spec("sklearn") is None:
        raise InputError(
            "telling speakers apart by voice needs the speakers extra: "
            'run pip install ".[speakers]" in the checkout, or give each speaker a channel'
        )
    return Path(package.origin).with_name("pretrained.pt")


def passages_by_voice(
    spool: Spool, count: int | None, known: Vectors, run: Run
) -> Generator[None, None, tuple[list[Passage], Vectors]]:
    """Yields after each batch. Returns the passages in order, and each speaker's voice."""
    if not (windows := _windows(spool.speech[MIX])):
        return [], known[:0]
    batches = []
    for at in range(0, len(windows), _BATCH):
        batches.append(_embedded((spool.samples(MIX, *window) for window in windows[at : at + _BATCH]), run))
        yield
    embeddings = np.concatenate(batches)
    voices = run(voices_in, embeddings, np.array(windows), count, known)
    scores = np.zeros((spool.speech.shape[1], len(voices)), np.float32)
    for (start, end), cosines in zip(windows, embeddings @ voices.T, strict=True):
        scores[start:end] += np.hamming(end - start)[:, None] * (1 + cosines)
    speakers = np.where(scores.any(axis=1), scores.argmax(axis=1), -1)
    return sorted(Passage(*span, MIX, own) for own in range(len(voices)) for span in spans(speakers == own)), voices


def voice_of(speech: Mask, samples: Callable[[int, int], Samples], run: Run) -> Vectors:
    """[256] of one person, from windows spread over all their speech."""
    windows = _windows(speech) or [(0, speech.size)]
    return unit(_embedded((samples(*window) for window in windows[:: -(-len(windows) // _BATCH)]), run).sum(axis=0))


def _windows(speech: Mask) -> Sequence[Span]:
    """None spans a pause, which is where speakers mostly change."""
    return [
        (int(at), min(end, int(at) + _WINDOW))
        for start, end in spans(speech, _PAUSE)
        if end - start >= _MIN_SPEECH
        for at in np.linspace(start, max(start, end - _WINDOW), max(1, round((end - start - _WINDOW) / _HOP) + 1))
    ]


def _embedded(windows: Iterable[Samples], run: Run) -> Vectors:
    batch = np.stack([np.resize(samples, _WINDOW * FRAME_SAMPLES) for samples in windows])  # a short one repeats
    batch -= batch.mean(axis=1, keepdims=True)
    return run(_embed, weights_path(), batch * (_LEVEL / (batch.std(axis=1, keepdims=True) + 1e-9)))


def _embed(weights: Path, batch: Vectors) -> Vectors:
    from antiphon.sessions.diarization.encoder import embed  # a server's own process never imports torch

    return embed(weights, batch)
