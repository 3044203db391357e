"""Who speaks: a request's recordings as the model sees them, its noise, and the prompt for each piece of its text."""

import hashlib
import secrets
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from antiphon.core.errors import InputError
from antiphon.core.inputs import SpeakOptions
from antiphon.models.voxcpm import text as texts
from antiphon.models.voxcpm.config import AUDIO_START, REFERENCE_END, REFERENCE_START, VoxConfig
from antiphon.models.voxcpm.net import VoxNet
from antiphon.streaming.prompt_cache import PromptCache

_PATCHES_PER_TOKEN, _SPARE_PATCHES = 6, 10
MIN_PATCHES = 4
# Without a recording the model draws a new voice for every piece, so its first 3 to 15 s become the recording.
_MIN_OWN_PATCHES, _MAX_OWN_PATCHES = 19, 94


@dataclass
class Clip:
    """Each row of `patches` is a patch's latents and then its embedding."""

    key: bytes
    patches: Tensor
    unencoded: Tensor  # [patches, samples]

    @classmethod
    def of(cls, recording: bytes, is_prompt: bool, config: VoxConfig, cache: PromptCache) -> "Clip":
        """A prompt is padded at its start, so that the speech goes on from its very end."""
        samples = np.frombuffer(recording, np.float32)
        missing = -samples.size % config.clip_patch_samples
        padded = np.pad(samples, (missing, 0) if is_prompt else (0, missing))
        key, whole = hashlib.sha256(padded.data).digest(), torch.from_numpy(padded).view(-1, config.clip_patch_samples)
        if (known := cache.get(key)) is not None:
            return cls(key, known, torch.empty(0))
        return cls(key, torch.empty(0, config.patch_frames * config.vae.latent_dim + config.base.dim), whole)


@dataclass
class Piece:
    """A text that is being said."""

    inputs: Tensor  # [positions from `fed` on, dim]
    is_audio: Tensor  # [the same, 1]
    previous: Tensor  # the last patch's latents, flat
    tokens: int
    max_patches: int
    reference_length: int  # the positions that every piece in this voice starts with
    fed: int = 0
    patches: int = 0


class Speaker:
    def __init__(self, options: SpeakOptions, config: VoxConfig, cache: PromptCache) -> None:
        self.options, self._config = options, config
        self.reference = Clip.of(options.reference, False, config, cache)
        self.prompt = Clip.of(options.prompt, True, config, cache)
        self._own: list[Tensor] = []
        self._generator = torch.Generator().manual_seed(
            secrets.randbits(63) if options.seed is None else int(options.seed)
        )
        self.noise = self._draw()

    @property
    def unencoded(self) -> Clip | None:
        return next((clip for clip in (self.reference, self.prompt) if len(clip.unencoded)), None)

    def begin(self, text: str, net: VoxNet, tokenizer: texts.Tokenizer) -> Piece:
        config, latents = self._config, self._config.patch_frames * self._config.vae.latent_dim
        if self._is_finding_a_voice and self._own:
            own = torch.stack(self._own)
            self.reference = Clip(hashlib.sha256(own.numpy().data).digest(), own, torch.empty(0))
        text = texts.described(text, self.options.instructions)
        reference, prompt = self.reference.patches[:, latents:], self.prompt.patches[:, latents:]
        parts: list[list[int] | Tensor] = [[REFERENCE_START], reference, [REFERENCE_END]] if len(reference) else []
        parts += [[*tokenizer(self.options.prompt_text + text), AUDIO_START], prompt]
        inputs = torch.cat([net.embedding(torch.tensor(part)) if isinstance(part, list) else part for part in parts])
        if (room := config.context - len(inputs)) < MIN_PATCHES:
            raise InputError(f"the voice and the text take {len(inputs)} of {config.context} positions; shorten them")
        return Piece(
            inputs=inputs,
            is_audio=torch.cat([torch.full((len(part), 1), not isinstance(part, list)) for part in parts]),
            previous=self.prompt.patches[-1, :latents] if len(prompt) else torch.zeros(latents),
            tokens=(tokens := len(tokenizer(text))),
            max_patches=min(_PATCHES_PER_TOKEN * tokens + _SPARE_PATCHES, room),
            reference_length=len(reference) and len(reference) + 2,
        )

    def record(self, patch: Tensor) -> None:
        """patch: its latents and then its embedding"""
        if self._is_finding_a_voice and len(self._own) < _MAX_OWN_PATCHES:
            self._own.append(patch)
        self.noise = self._draw()

    @property
    def _is_finding_a_voice(self) -> bool:
        return not self.options.reference and not self.options.prompt and len(self.reference.patches) < _MIN_OWN_PATCHES

    def _draw(self) -> Tensor:
        """[frames, latent], in the reference's order. It is drawn a step ahead, so a failed step changes nothing."""
        return torch.randn(self._config.vae.latent_dim, self._config.patch_frames, generator=self._generator).T
