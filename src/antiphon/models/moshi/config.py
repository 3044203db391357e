"""Moshi's sizes: the published ones, or those of a `moshi` package's config.json."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from antiphon.core.errors import ModelError
from antiphon.loading.checkpoint import read_json
from antiphon.models.mimi import WEIGHTS_NAME as MIMI_FILE
from antiphon.models.mimi import config as mimi

# Settings with which another value would be another architecture.
_FIXED: dict[str, Any] = {
    **{"causal": True, "gating": "silu", "norm": "rms_norm_f32", "positional_embedding": "rope", "layer_scale": None},
    **{"depformer_gating": "silu", "depformer_pos_emb": "none", "depformer_layer_scale": None},
    **{"depformer_multi_linear": True, "depformer_weights_per_step": True},
}
_UNSUPPORTED = (
    "conditioners",
    "cross_attention",
    "lora",
    "quantize",
    "demux_second_stream",
    "depformer_low_rank_embeddings",
)
_KEYS = {  # ours: theirs
    **{"dim": "dim", "layers": "num_layers", "heads": "num_heads", "hidden_scale": "hidden_scale"},
    **{"context": "context", "theta": "max_period", "text_size": "text_card", "codebook_size": "card"},
    **{"depth_dim": "depformer_dim", "depth_layers": "depformer_num_layers", "depth_heads": "depformer_num_heads"},
    **{"stored_depth_steps": "dep_q", "pad_token": "existing_text_padding_id"},
    **{"weights_name": "moshi_name", "mimi_name": "mimi_name", "tokenizer_name": "tokenizer_name"},
}
STANDARD_DELAYS = (0, *(0, 1, 1, 1, 1, 1, 1, 1) * 2)


@dataclass(frozen=True)
class MoshiConfig:
    is_personaplex: bool = False
    dim: int = 4096
    layers: int = 32
    heads: int = 32
    hidden_scale: float = 4.125
    context: int = 3000
    theta: float = 10_000
    text_size: int = 32_000
    codebook_size: int = 2048
    depth_dim: int = 1024
    depth_layers: int = 6
    depth_heads: int = 16
    depth_feedforward: int = 4224
    stored_depth_steps: int = 8  # PersonaPlex also stores steps that predict the caller, which are never run
    delays: tuple[int, ...] = STANDARD_DELAYS  # of the text, the model's codebooks and the caller's
    pad_token: int = 3
    weights_name: str = "model.safetensors"
    mimi_name: str = MIMI_FILE
    tokenizer_name: str = "tokenizer_spm_32k_3.model"
    codec: mimi.MimiConfig = field(default_factory=mimi.MimiConfig)

    @property
    def codebooks(self) -> int:
        """For each speaker."""
        return len(self.delays) // 2

    @property
    def hidden(self) -> int:
        return _gated_size(self.dim, int(self.hidden_scale * self.dim))

    @property
    def depth_hidden(self) -> int:
        return _gated_size(self.depth_dim, self.depth_feedforward)

    @classmethod
    def read(cls, folder: Path) -> Self:
        given = read_json(folder / "config.json", optional=True)
        is_personaplex = given.get("model_type") == "personaplex"
        sizes: dict[str, Any] = {"stored_depth_steps": 16 if is_personaplex else 8}
        sizes |= {ours: given[theirs] for ours, theirs in _KEYS.items() if given.get(theirs) is not None}
        feedforward = int(given.get("hidden_scale", cls.hidden_scale) * given.get("depformer_dim", cls.depth_dim))
        others: dict[str, Any] = {
            "depth_feedforward": given.get("depformer_dim_feedforward") or feedforward,
            "delays": tuple(given.get("delays", STANDARD_DELAYS)),
            "codec": mimi.MimiConfig.read(folder / (given.get("mimi_config_name") or mimi.CONFIG_NAME)),
        }
        config = cls(is_personaplex, **sizes | others)
        config._check(given, folder)
        return config

    def with_context(self, context: int | None) -> Self:
        """Never longer than it was trained for."""
        return replace(self, context=min(self.context, context or self.context))

    def as_json(self) -> dict[str, Any]:
        """In the `moshi` package's layout."""
        return {
            "model_type": "personaplex" if self.is_personaplex else "moshi",
            **_FIXED,
            **{theirs: getattr(self, ours) for ours, theirs in _KEYS.items()},
            **{
                "n_q": 2 * self.codebooks,
                "delays": list(self.delays),
                "depformer_dim_feedforward": self.depth_feedforward,
            },
            **({} if self.codec == mimi.MimiConfig() else {"mimi_config_name": mimi.CONFIG_NAME}),
        }

    def _check(self, given: dict[str, Any], folder: Path) -> None:
        streams, kind = given.get("n_q", 16), given.get("model_type", "moshi")
        two_speakers = self.stored_depth_steps in ((streams // 2, streams) if self.is_personaplex else (streams / 2,))
        if kind not in ("moshi", "personaplex") or not two_speakers or len(self.delays) != streams + 1:
            raise ModelError(
                f"{folder} is not a full-duplex model: it is of type {kind!r} and predicts {self.stored_depth_steps} "
                f"of its {streams} audio streams; use moshiko, moshika or personaplex"
            )
        odd = [key for key in _FIXED if given.get(key, _FIXED[key]) != _FIXED[key]]
        odd += [key for key in _UNSUPPORTED if given.get(key)]
        if self.is_personaplex and (self.delays != STANDARD_DELAYS or self.codebook_size != MoshiConfig.codebook_size):
            odd.append("the codebooks, for which its prompts are made")
        if self.codebook_size != self.codec.codebook_size or self.codebooks > self.codec.codebooks:
            odd.append("the codebooks, which are not its codec's")
        if odd:
            raise ModelError(
                f"{folder} departs from Moshi's architecture in {', '.join(odd)}; use a plain bf16 release"
            )


def _gated_size(dim: int, feedforward: int) -> int:
    return 21 * dim // 8 if feedforward == 4 * dim else 2 * feedforward // 3
