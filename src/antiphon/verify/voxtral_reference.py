"""Voxtral in `transformers`, on the same files, and our own logits to compare with it."""

import importlib.util
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Event, Samples
from antiphon.core.inputs import Item, TranscribeOptions
from antiphon.models.voxtral.config import BLANK, LEFT_PAD, POSITION_SAMPLES, START, WORD_TAIL
from antiphon.models.voxtral.model import Voxtral
from antiphon.models.voxtral.stream import VoxtralStream
from antiphon.streaming import profiling

INSTALL = "pip install transformers"


def is_installed() -> bool:
    return importlib.util.find_spec("transformers") is not None


def load(folder: Path, dtype: torch.dtype, device: str = "cpu") -> Any:
    import transformers

    model = transformers.VoxtralRealtimeForConditionalGeneration.from_pretrained(folder, dtype=dtype)
    for parameter in model.parameters():  # left in the mapped file, they could be paged out while they are timed
        parameter.data = parameter.data.to(device, copy=True)
    model.generation_config.eos_token_id = None
    return model.to(device).eval()


def padded(samples: Samples, delay: int) -> Samples:
    after = -samples.size % POSITION_SAMPLES + (delay + WORD_TAIL) * POSITION_SAMPLES
    return np.pad(samples, (LEFT_PAD * POSITION_SAMPLES, after))


def features(samples: Samples, is_start: bool = True) -> Tensor:
    """[1, mels, frames]"""
    import transformers

    extract = transformers.VoxtralRealtimeFeatureExtractor()
    return extract(samples, sampling_rate=16_000, center=is_start, return_tensors="pt").input_features


def prompt(delay: int) -> list[int]:
    return [START] + [BLANK] * (LEFT_PAD + delay)


def chunks(samples: Samples, first_positions: int) -> Iterator[Tensor]:
    """The features of padded audio as a stream gives them: the first positions together, then one at a time."""
    yield features(samples[: first_positions * POSITION_SAMPLES + 40])
    for start in range(first_positions * POSITION_SAMPLES - 200, samples.size - 1679, POSITION_SAMPLES):
        yield features(samples[start : start + 1680], is_start=False)


@torch.no_grad()
def generate(model: Any, tokens: list[int], audio: Tensor | Iterator[Tensor], delay: int) -> Tensor:
    """Greedily: the logits [new tokens, vocabulary]."""
    kind = model.device, model.dtype
    audio = audio.to(*kind) if isinstance(audio, Tensor) else (chunk.to(*kind) for chunk in audio)
    settings = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using the model-agnostic default")  # the audio sets the length
        result = model.generate(
            input_ids=torch.tensor([tokens], device=model.device),
            input_features=audio,
            num_delay_tokens=delay,
            **settings,
        )
    return torch.cat(result.logits).float()


def trace(
    model: Voxtral, options: TranscribeOptions, items: list[Item], force: Callable[[int], int] | None = None
) -> tuple[Tensor, list[Event]]:
    """Our logits [tokens, vocabulary] and events. `force` gives the token to take at each choice, by its number."""
    shared, rows, logits, events = model.shared, list[Tensor](), list[Tensor](), list[Event]()

    def head(hidden: Tensor) -> Tensor:
        own = shared.net.head(hidden)
        rows[:] = own.split(1)
        return own

    class Traced(VoxtralStream):
        def record_token(self, token: int, probability: float) -> list[Event]:
            """The rows that followed a wrong guess never get here."""
            if self.run.decoded + len(self.run.next_tokens()) >= self.run.prompt_length:
                token, probability = (force(len(logits)), 1.0) if force else (token, probability)
                logits.append(rows.pop(0))
            return super().record_token(token, probability)

    model.shared = replace(shared, net=replace(shared.net, head=head))
    try:
        stream = Traced(model.shared, 0, options)
        for item in items:
            stream.push(item, 0)
            while (outcomes := profiling.step(model, [stream])) is not None:
                events += outcomes[0]
    finally:
        model.shared = shared
    return torch.cat(logits), events
