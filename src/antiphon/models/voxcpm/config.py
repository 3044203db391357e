"""VoxCPM2's sizes, from its config.json."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from antiphon.core.errors import ModelError
from antiphon.loading.checkpoint import read_json
from antiphon.nn.stack import Stack

AUDIO_START, REFERENCE_START, REFERENCE_END = 101, 103, 104  # control tokens
_MAX_CONTEXT = 4096  # holds two recordings of a minute and the longest piece of text
# Settings with which another value would be another architecture.
_FIXED_VAE = {"depthwise": True, "use_noise_block": False, "cond_type": "scale_bias", "cond_out_layer": False}


@dataclass(frozen=True)
class VaeConfig:
    encoder_dim: int = 128
    encoder_rates: tuple[int, ...] = (2, 5, 8, 8)
    latent_dim: int = 64
    decoder_dim: int = 2048
    decoder_rates: tuple[int, ...] = (8, 6, 5, 2, 2, 2)
    sr_bin_boundaries: tuple[int, ...] = (20_000, 30_000, 40_000)
    sample_rate: int = 16_000  # of what is encoded
    out_sample_rate: int = 48_000


@dataclass(frozen=True)
class VoxConfig:
    base: Stack = field(default=Stack(2048, 6144, 28, 16, 2, 128))
    encoder: Stack = field(default=Stack(1024, 4096, 12, 16, 2, 128))
    solver: Stack = field(default=Stack(1024, 4096, 12, 16, 2, 128))
    residual_layers: int = 8
    vocabulary: int = 73_448
    theta: float = 10_000
    rope_factors: tuple[float, ...] = (1.0,) * 64  # each frequency is divided by its own
    quantiser_dim: int = 512
    quantiser_scale: int = 9
    patch_frames: int = 4
    context: int = _MAX_CONTEXT
    vae: VaeConfig = field(default=VaeConfig())

    @property
    def residual(self) -> Stack:
        return replace(self.base, layers=self.residual_layers)

    @property
    def languages(self) -> Stack:
        """Both language models, which share one cache."""
        return replace(self.base, layers=self.base.layers + self.residual_layers)

    @property
    def clip_patch_samples(self) -> int:
        return self.patch_frames * math.prod(self.vae.encoder_rates)

    @property
    def patch_samples(self) -> int:
        return self.patch_frames * math.prod(self.vae.decoder_rates)

    @classmethod
    def read(cls, folder: Path) -> Self:
        given = read_json(folder / "config.json")
        if given["architecture"].lower() != "voxcpm2":
            raise ModelError(f"{folder} is an earlier VoxCPM, which is another architecture; use voxcpm2")
        lm, vae = given["lm_config"], given.get("audio_vae_config") or {}
        scaling = lm["rope_scaling"]
        odd = [key for key, value in _FIXED_VAE.items() if vae.get(key, value) != value]
        departures = {
            "use_mup": lm.get("use_mup", True),
            "residual_lm_no_rope": not given.get("residual_lm_no_rope"),
            "dit_mean_mode": given["dit_config"].get("dit_mean_mode"),
            "max_position_embeddings": lm["max_position_embeddings"] != scaling["original_max_position_embeddings"],
        }
        if odd := odd + [key for key, departs in departures.items() if departs]:
            raise ModelError(f"{folder} departs from VoxCPM2's architecture in {', '.join(odd)}; use the plain release")

        def stack(own: dict[str, Any], *keys: str) -> Stack:
            dim, hidden, layers, heads = (own[key] for key in keys)
            head_dim = own.get("kv_channels") or dim // heads
            return Stack(dim, hidden, layers, heads, lm["num_key_value_heads"], head_dim, lm["rms_norm_eps"])

        local = "hidden_dim", "ffn_dim", "num_layers", "num_heads"
        sizes: dict[str, Any] = {key.name: vae[key.name] for key in fields(VaeConfig) if key.name in vae}
        sizes |= {key: tuple(value) for key, value in sizes.items() if isinstance(value, list)}
        return cls(
            base=stack(lm, "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
            encoder=stack(given["encoder_config"], *local),
            solver=stack(given["dit_config"], *local),
            residual_layers=given["residual_lm_num_layers"],
            vocabulary=lm["vocab_size"],
            theta=lm["rope_theta"],
            rope_factors=tuple(scaling["short_factor"]),
            quantiser_dim=given["scalar_quantization_latent_dim"],
            quantiser_scale=given.get("scalar_quantization_scale", cls.quantiser_scale),
            patch_frames=given.get("patch_size", cls.patch_frames),
            context=min(given.get("max_length", _MAX_CONTEXT), _MAX_CONTEXT),
            vae=VaeConfig(**sizes),
        )

    def as_json(self, dtype: str) -> dict[str, Any]:
        def local(stack: Stack) -> dict[str, Any]:
            sizes = {"hidden_dim": stack.dim, "ffn_dim": stack.hidden, "num_layers": stack.layers}
            return {**sizes, "num_heads": stack.heads, "kv_channels": stack.head_dim}

        base, factors = self.base, dict.fromkeys(("long_factor", "short_factor"), self.rope_factors)
        lm = {
            **{"hidden_size": base.dim, "intermediate_size": base.hidden, "num_hidden_layers": base.layers},
            **{"num_attention_heads": base.heads, "num_key_value_heads": base.kv_heads, "kv_channels": base.head_dim},
            **{"rms_norm_eps": base.eps, "rope_theta": self.theta, "vocab_size": self.vocabulary},
            **{"bos_token_id": 1, "eos_token_id": 2, "max_position_embeddings": 32_768},
            **{"use_mup": False, "scale_emb": 12, "dim_model_base": 256, "scale_depth": 1.4},
            "rope_scaling": {"type": "longrope", "original_max_position_embeddings": 32_768, **factors},
        }
        return {
            **{"architecture": "voxcpm2", "lm_config": lm, "encoder_config": local(self.encoder)},
            **{"dit_config": {**local(self.solver), "cfm_config": {}}, "audio_vae_config": asdict(self.vae)},
            **{"patch_size": self.patch_frames, "feat_dim": self.vae.latent_dim, "max_length": 8192, "dtype": dtype},
            **{"residual_lm_num_layers": self.residual_layers, "residual_lm_no_rope": True},
            **{"scalar_quantization_latent_dim": self.quantiser_dim, "scalar_quantization_scale": self.quantiser_scale},
        }
