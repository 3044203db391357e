"""`verify` for VoxCPM2. Every precision goes on from the same patches, so that its error is that of a single step."""

import gc
from collections.abc import Iterator

import torch
from torch import Tensor

from antiphon.audio.encode import encode
from antiphon.core.events import Audio
from antiphon.core.inputs import SpeakOptions
from antiphon.core.settings import PRECISIONS, ModelSettings
from antiphon.library.engine import Engine
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.models.voxcpm.model import VoxCPM
from antiphon.models.voxcpm.weights import needs
from antiphon.registry import Located
from antiphon.verify import checks as common
from antiphon.verify import voxcpm_reference as reference
from antiphon.verify.checks import Check, judged, snr_db

_TEXT = "Please call the office before noon."
_MAX_PATCHES = 40
_REFERENCE_PATCHES = 2  # the quantiser may round a tie either way, and from then on the two say it differently
_MIN_REFERENCE_DB = 30.0


def checks(model: Located, speech: Audio) -> Iterator[Check]:
    config, options = VoxConfig.read(model.path), SpeakOptions(reference=speech.samples.tobytes(), seed=0)
    baseline: Tensor | None = None
    for precision in common.fitting(
        "VoxCPM2", [(precision, needs(config, precision, None)) for precision in PRECISIONS]
    ):
        if isinstance(precision, Check):
            yield precision
            continue
        ours = VoxCPM(model.name, model.path, ModelSettings(weights=precision))
        if baseline is not None:
            latents, _ = reference.trace(ours, _TEXT, options, len(baseline), baseline.__getitem__)
            del ours
            yield Check(
                "cost", f"VoxCPM2 at {precision}: latent error {-snr_db(baseline[: len(latents)], latents):.0f} dB"
            )
            continue
        baseline, audio = reference.trace(ours, _TEXT, options, _MAX_PATCHES)
        del ours
        gc.collect()
        yield Check("ok", f"VoxCPM2 at {precision}: every tensor is there, with its shape")
        with Engine(allow_slow=True) as engine:
            heard = engine.transcribe(encode([audio.numpy()], "wav", config.vae.out_sample_rate)).text
        yield judged(
            common.words_heard(_TEXT, heard) >= common.MIN_WORDS_HEARD, f"Whisper hears it say {heard[:200]!r}"
        )
        if precision != "f32" or not reference.is_installed():
            yield Check(
                "skipped", f"the comparison with the reference; it takes memory for f32, and: {reference.INSTALL}"
            )
            continue
        theirs = reference.generate(reference.load(model.path, torch.float32), _TEXT, options, _REFERENCE_PATCHES)
        latent_db, audio_db = (
            snr_db(their, our[: len(their)]) for their, our in zip(theirs, (baseline, audio), strict=True)
        )
        text = f"VoxCPM2 against voxcpm: latent error {-latent_db:.0f} dB, audio error {-audio_db:.0f} dB"
        yield judged(min(latent_db, audio_db) >= _MIN_REFERENCE_DB, text)
