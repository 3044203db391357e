"""The names and shapes of Voxtral's tensors in both published layouts, and a random checkpoint in either."""

import base64
import itertools
import json
from pathlib import Path

import torch
from torch import Tensor

from antiphon.loading.synthetic import Shapes, write_random
from antiphon.models.voxtral.config import BLANK, ENCODER_FRAMES, LEFT_PAD, WEIGHTS_NAMES, WORD, Layout, VoxtralConfig

_MODULE = "mm_streams_embeddings.embedding_module"
# From the names used here to each layout's, in order.
_RENAMES: dict[Layout, dict[str, str]] = {
    "transformers": {
        **{"encoder.conv": "encoder.embedder.conv", "encoder.": "audio_tower.", "decoder.": "language_model.model."},
        **{"adapter.": "multi_modal_projector.linear_"},
    },
    "mistral": {
        **{f"encoder.conv{n + 1}": f"{_MODULE}.whisper_encoder.conv_layers.{n}.conv" for n in (0, 1)},
        **{f"encoder.{part}": f"{_MODULE}.whisper_encoder.transformer.{part}" for part in ("layers", "norm")},
        **{"decoder.embed_tokens": f"{_MODULE}.tok_embeddings", "decoder.": ""},
        **{f"adapter.{n + 1}": f"{_MODULE}.audio_language_projection.{2 * n}" for n in (0, 1)},
        **{f"ada_rms_norm.linear{n + 1}": f"ada_rms_norm_t_cond.{2 * n}" for n in (0, 1)},
        **{f"self_attn.{part}_proj": f"attention.w{part}" for part in "qkvo"},
        **{f"mlp.{part}_proj": f"feed_forward.w{n}" for n, part in enumerate(("gate", "down", "up"), 1)},
        **{"input_layernorm": "attention_norm", "post_attention_layernorm": "ffn_norm"},
    },
}
_CONTROLS = 1000
_FIRST_CONTROLS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]
[TOOL_CONTENT]"""


def tensor_shapes(config: VoxtralConfig) -> Shapes:
    """Under the names used here."""
    audio, text = config.encoder.stack.dim, config.decoder.stack.dim
    conditions = {"linear1": (config.condition_dim, text), "linear2": (text, config.condition_dim)}
    return {
        **{"encoder.conv1.weight": (audio, config.mels, 3), "encoder.conv1.bias": (audio,)},
        **{"encoder.conv2.weight": (audio, audio, 3), "encoder.conv2.bias": (audio,)},
        **config.encoder.stack.shapes("encoder"),
        **{"adapter.1.weight": (text, ENCODER_FRAMES * audio), "adapter.2.weight": (text, text)},
        "decoder.embed_tokens.weight": (config.vocabulary, text),
        **config.decoder.stack.shapes("decoder"),
        **{
            f"decoder.layers.{layer}.ada_rms_norm.{name}.weight": shape
            for layer in range(config.decoder.stack.layers)
            for name, shape in conditions.items()
        },
    }


def stored_name(name: str, layout: Layout) -> str:
    if layout == "transformers" and name.startswith("encoder."):
        name = name.replace("input_layernorm", "self_attn_layer_norm").replace("post_attention_layer", "final_layer_")
    for ours, theirs in _RENAMES[layout].items():
        name = name.replace(ours, theirs)
    return name


def stored_shapes(config: VoxtralConfig) -> Shapes:
    return {stored_name(name, config.layout): shape for name, shape in tensor_shapes(config).items()}


def write_synthetic(folder: Path, config: VoxtralConfig, dtype: torch.dtype = torch.bfloat16) -> None:
    write_random(folder / WEIGHTS_NAMES[config.layout], stored_shapes(config), dtype, _lively)
    (folder / ("params.json" if config.layout == "mistral" else "config.json")).write_text(json.dumps(config.as_json()))
    _write_tokenizer(folder / "tekken.json", config.vocabulary)


def _lively(name: str, noise: Tensor) -> Tensor:
    """Values with which every layer matters and the tokens vary."""
    if noise.ndim == 1:
        return 0.1 * noise + name.endswith("weight")
    if "embed_tokens" not in name and "tok_embeddings" not in name:
        return noise.mul_(1.5 / noise[0].numel() ** 0.5)
    noise[:_CONTROLS] *= 0.5  # or most choices would print nothing
    return noise.mul_(1 / noise.shape[1] ** 0.5)


def _write_tokenizer(path: Path, size: int) -> None:
    """Every byte, and made-up words."""
    words = (f" {''.join(letters)}".encode() for letters in itertools.product("bdfgklmnprst", "aeiou", repeat=3))
    spellings = itertools.chain((bytes([byte]) for byte in range(256)), words)
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(spelling).decode(), "token_str": None}
        for rank, spelling in zip(range(size - _CONTROLS), spellings, strict=False)
    ]
    named = dict(enumerate(_FIRST_CONTROLS.split()))
    named |= {24: "[AUDIO]", 25: "[BEGIN_AUDIO]", BLANK: "[STREAMING_PAD]", WORD: "[STREAMING_WORD]"}
    controls = [{"rank": n, "token_str": named.get(n, f"<SPECIAL_{n}>"), "is_control": True} for n in range(WORD + 1)]
    sizes = {"num_vocab_tokens": len(vocab), "default_vocab_size": size, "default_num_special_tokens": _CONTROLS}
    audio = {
        **{"sampling_rate": 16_000, "frame_rate": 12.5, "transcription_format": "streaming"},
        "audio_encoding_config": {"num_mel_bins": VoxtralConfig.mels, "hop_length": 160, "window_size": 400},
        **{"transcription_delay_ms": 480, "streaming_n_left_pad_tokens": LEFT_PAD},
        **{"streaming_look_ahead_ms": 2.5, "streaming_look_back_ms": 52.5},
    }
    config = {"pattern": r" ?\w+|.", "version": "v7", **sizes}
    path.write_text(json.dumps({"config": config, "vocab": vocab, "special_tokens": controls, "audio": audio}))
