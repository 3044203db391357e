"""Voxtral's sizes, from either published layout, and its fixed schedule."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from antiphon.loading.checkpoint import read_json
from antiphon.nn.cache import sinks_in
from antiphon.nn.stack import Stack

Layout = Literal["transformers", "mistral"]
WEIGHTS_NAMES: dict[Layout, str] = {"transformers": "model.safetensors", "mistral": "consolidated.safetensors"}
LANGUAGES = ("ar", "de", "en", "es", "fr", "hi", "it", "ja", "ko", "nl", "pt", "ru", "zh")

# A position is one token, 4 encoder frames and 8 mel frames.
POSITION_SAMPLES, POSITION_S = 1280, 0.08
ENCODER_FRAMES = 4
LEFT_PAD = 32  # silent positions before the audio
WORD_TAIL = 11  # silent positions after it, beyond the delay, in which the last word is spelled out
DELAYS = (*range(1, 16), 30)  # in positions; the model was trained on no others
MAX_ROWS = 16  # positions of one stream in a step

START, BLANK, WORD = 1, 32, 33  # control tokens
_DEFAULT_CONTEXT, _NO_WINDOW = 1024, 8192
_ENCODER_BIASES = ("self_attn.q", "self_attn.v", "self_attn.o", "mlp.down")
# A stack's dim, hidden, layers, heads, kv_heads, head_dim and eps.
_KEYS: dict[Layout, list[str]] = {
    "mistral": ["dim", "hidden_dim", "n_layers", "n_heads", "n_kv_heads", "head_dim", "norm_eps"],
    "transformers": [
        *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
        *("head_dim", "rms_norm_eps"),
    ],
}


@dataclass(frozen=True)
class Half:
    stack: Stack
    window: int
    theta: float = 1e6

    @classmethod
    def read(cls, given: dict[str, Any], layout: Layout, biased: tuple[str, ...] = ()) -> Self:
        keys = _KEYS[layout]
        given = {keys[4]: given[keys[3]], **given}
        dim, hidden, layers, heads, kv_heads, head_dim, eps = (given[key] for key in keys)
        theta = (given.get("rope_parameters") or given).get("rope_theta", cls.theta)
        return cls(
            Stack(dim, hidden, layers, heads, kv_heads, head_dim, eps, biased),
            given["sliding_window"] or _NO_WINDOW,
            theta,
        )

    def as_json(self, layout: Layout) -> dict[str, Any]:
        stack = self.stack
        sizes = stack.dim, stack.hidden, stack.layers, stack.heads, stack.kv_heads, stack.head_dim, stack.eps
        rope: dict[str, Any] = {"rope_theta": self.theta}
        rope = rope if layout == "mistral" else {"rope_parameters": {**rope, "rope_type": "default"}}
        return {**dict(zip(_KEYS[layout], sizes, strict=True)), "sliding_window": self.window, **rope}


@dataclass(frozen=True)
class VoxtralConfig:
    encoder: Half = field(default=Half(Stack(1280, 5120, 32, 32, 32, 64, biased=_ENCODER_BIASES), 750))
    decoder: Half = field(default=Half(Stack(3072, 9216, 26, 32, 8, 128), 8192))
    vocabulary: int = 131_072
    layout: Layout = "transformers"
    mels: int = 128
    condition_dim: int = 32  # the delay passes through this many values
    sinks: int = 0  # of the decoder

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The hub's folder has both layouts' configs, and may have only one's weights."""
        is_mistrals = (folder / "params.json").exists() and not any(folder.glob("model*.safetensors*"))
        layout: Layout = "mistral" if is_mistrals else "transformers"
        if layout == "mistral":
            decoder = read_json(folder / "params.json")
            encoder = decoder["multimodal"]["whisper_model_args"]["encoder_args"]
        else:
            given = read_json(folder / "config.json")
            encoder, decoder = given["audio_config"], given["text_config"]
        halves = Half.read(encoder, layout, _ENCODER_BIASES), Half.read(decoder, layout)
        mels = encoder.get("audio_encoding_args", encoder).get("num_mel_bins", cls.mels)
        return cls(
            *halves, decoder["vocab_size"], layout, mels, decoder.get("ada_rms_norm_t_cond_dim", cls.condition_dim)
        )

    def as_json(self) -> dict[str, Any]:
        encoder = self.encoder.as_json(self.layout)
        decoder = {**self.decoder.as_json(self.layout), "vocab_size": self.vocabulary}
        if self.layout == "transformers":
            return {"model_type": "voxtral_realtime", "audio_config": encoder, "text_config": decoder}
        audio = {"whisper_model_args": {"encoder_args": encoder}}
        return {**decoder, "tied_embeddings": True, "ada_rms_norm_t_cond": True, "multimodal": audio}

    def with_context(self, context: int | None) -> Self:
        """Never longer than it was trained for. It learnt to lose its first positions only from that whole window."""
        window = min(self.decoder.window, context or _DEFAULT_CONTEXT)
        sinks = sinks_in(window) if window < self.decoder.window else self.sinks
        return replace(self, decoder=replace(self.decoder, window=window), sinks=sinks)

    @property
    def capacities(self) -> tuple[int, int]:
        """Of the encoder's ring and the decoder's: a window, and room for the other rows of a step."""
        return self.encoder.window + MAX_ROWS * ENCODER_FRAMES - 1, self.decoder.window + MAX_ROWS - 1


def nearest_delay(delay_ms: float) -> int:
    return min(DELAYS, key=lambda delay: abs(1000 * POSITION_S * delay - delay_ms))
