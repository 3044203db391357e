"""`verify` for Voxtral. Every version is fed the same tokens, so that one different choice does not change the rest."""

import gc
from collections.abc import Iterator

import torch
from torch import Tensor

from antiphon.core.events import Audio, Samples, Transcript
from antiphon.core.inputs import End, TranscribeOptions
from antiphon.core.settings import ModelSettings, Precision
from antiphon.models.voxtral.config import VoxtralConfig
from antiphon.models.voxtral.model import Voxtral
from antiphon.models.voxtral.weights import needs
from antiphon.registry import Located
from antiphon.verify import checks as common
from antiphon.verify import voxtral_reference as reference
from antiphon.verify.checks import Check, divergence, judged

_DELAY = 6
_MAX_REFERENCE_NATS = 0.1  # the reference rounds its activations to bfloat16


def checks(model: Located, speech: Audio) -> Iterator[Check]:
    config = VoxtralConfig.read(model.path).with_context(None)
    samples = speech.samples * (0.5 / abs(speech.samples).max())  # the reference does not raise quiet speech
    precisions: tuple[Precision, ...] = ("bf16", "int8", "int4")
    baseline: Tensor | None = None
    for precision in common.fitting(
        "Voxtral", [(precision, needs(config, precision, precision, None)) for precision in precisions]
    ):
        if isinstance(precision, Check):
            yield precision
            continue
        logits, events = reference.trace(
            Voxtral(model.name, model.path, ModelSettings(weights=precision)),
            TranscribeOptions(live=False, delay_ms=80 * _DELAY),
            [samples, End()],
            None if baseline is None else baseline.argmax(1).tolist().__getitem__,
        )
        if baseline is not None:
            yield Check("cost", f"Voxtral at {precision}: {divergence(baseline, logits)[1]}")
            continue
        baseline, text = logits, next(event.text for event in events if isinstance(event, Transcript))
        yield Check("ok", f"Voxtral at {precision}: every tensor is there, with its shape")
        heard = common.words_heard(speech.text, text) >= common.MIN_WORDS_HEARD if speech.text else bool(text)
        yield judged(heard, f"Voxtral hears {text[:200]!r}")
        if precision != "bf16" or config.layout != "transformers" or not reference.is_installed():
            cause = f"it takes the transformers layout, memory for bf16, and: {reference.INSTALL}"
            yield Check("skipped", f"the comparison with the reference; {cause}")
            continue
        gc.collect()
        nats, words = divergence(_reference_logits(model, reference.padded(samples, _DELAY), baseline), baseline)
        yield judged(nats <= _MAX_REFERENCE_NATS, f"Voxtral against transformers: {words}")


@torch.no_grad()
def _reference_logits(model: Located, padded: Samples, ours: Tensor) -> Tensor:
    tokens = torch.tensor([reference.prompt(_DELAY) + ours.argmax(1).tolist()])
    features = reference.features(padded).bfloat16()
    logits = reference.load(model.path, torch.bfloat16)(tokens, features, num_delay_tokens=_DELAY).logits
    return logits[0, -len(ours) - 1 : -1].float()
