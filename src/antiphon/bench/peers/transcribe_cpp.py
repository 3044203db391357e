"""transcribe.cpp as a peer for Voxtral: its own program, on random 4-bit weights of the same shape.

It guesses tokens too, and cannot be made to replay those of speech. So it gets its best case: the last norm's weights
are zeros, which makes it choose one token throughout, and every guess right.
"""

import json
import math
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from antiphon.bench.peers import program
from antiphon.core.errors import ModelError
from antiphon.core.events import Samples
from antiphon.models.voxtral.config import ENCODER_FRAMES, POSITION_SAMPLES, START, Half, VoxtralConfig
from antiphon.models.voxtral.layout import tensor_shapes
from antiphon.nn.mel import FFT_SAMPLES, HOP_SAMPLES
from antiphon.verify.corpus import SAMPLE_RATE

_PROGRAM = program("transcribe-cli")
_BLOCK_VALUES, _BLOCK_BYTES = 32, 18  # of Q4_0, which it runs a little faster than the Q4_K that it publishes
_END_OF_TEXT, _DELAY, _MOST_POSITIONS = 2, 6, 131_072
_RENAMED = {
    r"^(enc|dec)oder": r"\1",
    "layers": "blocks",
    "conv1": "conv.0",
    "conv2": "conv.1",
    r"^enc\.norm": "enc.final_norm",
    r"^dec\.norm": "dec.output_norm",
    "embed_tokens": "token_embd",
    r"adapter\.": "proj.linear_",
    r"ada_rms_norm\.linear": "ada.linear_",
    r"^(enc.*)o_proj": r"\1out",
    **{"self_attn": "attn", "mlp": "ffn", "_proj": ""},
    **{"input_layernorm": "norm_attn", "post_attention_layernorm": "norm_ffn"},
}


def is_installed() -> bool:
    return shutil.which(_PROGRAM) is not None


def file_s(config: VoxtralConfig, samples: Samples, threads: int) -> float:
    """By its own clock, so without loading. All else is at its defaults, flash attention among them."""
    with tempfile.TemporaryDirectory(prefix="antiphon-") as scratch:
        model, wav, listing = (Path(scratch, name) for name in ("model.gguf", "speech.wav", "files.txt"))
        _write(config, model)
        soundfile.write(wav, samples, SAMPLE_RATE)
        listing.write_text(f"{wav}\n")
        flags = f"--backend cpu --threads {threads} --quiet --batch-jsonl".split()
        done = subprocess.run([_PROGRAM, "-m", model, "--batch", listing, *flags], capture_output=True, check=False)
    result = json.loads(done.stdout.splitlines()[-1]) if done.stdout and not done.returncode else {}
    if len(result.get("text", "")) < samples.size // POSITION_SAMPLES:  # a letter for each
        cause = result.get("error") or done.stderr.decode(errors="replace").strip()[-200:]
        raise ModelError(f"{_PROGRAM} did not transcribe the file ({cause}); rebuild it or take it off the PATH")
    return float(result["mel_ms"] + result["encode_ms"] + result["decode_ms"]) / 1000


def _write(config: VoxtralConfig, path: Path) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "voxtral_realtime")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(["a"] * config.vocabulary)
    writer.add_bos_token_id(START)
    writer.add_eos_token_id(_END_OF_TEXT)
    adders: dict[type, Any] = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for group, settings in _settings(config).items():
        for name, value in settings.items():
            adders[type(value)](f"stt.{group}.{name}", value)
    shapes = {**tensor_shapes(config), "dec.time_embed.inv_freq": (config.decoder.stack.dim // 2,)}
    for name, shape in shapes.items():
        for ours, theirs in _RENAMED.items():
            name = re.sub(ours, theirs, name)
        if len(shape) == 1:
            writer.add_tensor(name, np.full(shape, 0 if "bias" in name or "output_norm" in name else 1, np.float32))
        elif shape[-1] % _BLOCK_VALUES:
            writer.add_tensor(name, np.random.default_rng(0).normal(0, 0.02, shape).astype(np.float16))
        else:
            writer.add_tensor(name, _random_blocks(shape), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _random_blocks(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Any bytes are weights, once the float16 scale that starts a block is finite and not subnormal."""
    blocks = np.random.default_rng(0).integers(0, 256, (math.prod(shape) // _BLOCK_VALUES, _BLOCK_BYTES), np.uint8)
    blocks[:, :2] = np.array([0.004], np.float16).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def _settings(config: VoxtralConfig) -> dict[str, dict[str, int | float | str]]:
    def shared(half: Half) -> dict[str, int | float | str]:
        stack = half.stack
        return {
            **{"n_layers": stack.layers, "n_heads": stack.heads, "n_kv_heads": stack.kv_heads},
            **{"head_dim": stack.head_dim, "rms_norm_eps": stack.eps, "hidden_act": "silu"},
            **{"sliding_window": half.window, "rope_theta": float(half.theta)},
            "max_position_embeddings": _MOST_POSITIONS,
        }

    audio, text = config.encoder.stack, config.decoder.stack
    return {
        "voxtral_realtime.encoder": shared(config.encoder)
        | {"d_model": audio.dim, "ffn_dim": audio.hidden, "num_mel_bins": config.mels},
        "voxtral_realtime.decoder": shared(config.decoder)
        | {"hidden_size": text.dim, "intermediate_size": text.hidden, "vocab_size": config.vocabulary},
        "voxtral_realtime.projector": {
            **{"downsample_factor": ENCODER_FRAMES, "input_dim": ENCODER_FRAMES * audio.dim, "hidden_act": "gelu"},
            "audio_length_per_tok": POSITION_SAMPLES // HOP_SAMPLES,
        },
        "voxtral_realtime.time": {
            **{"default_num_delay_tokens": _DELAY, "ada_hidden": config.condition_dim},
            **{"embed_theta": 10_000.0, "embed_dim": text.dim},
        },
        "frontend": {
            **{"type": "mel", "num_mels": config.mels, "sample_rate": SAMPLE_RATE, "window": "hann_periodic"},
            **{"n_fft": FFT_SAMPLES, "win_length": FFT_SAMPLES, "hop_length": HOP_SAMPLES, "normalize": "global"},
            **{"global_log_mel_max": 1.5, "dither": 0.0, "pre_emphasis": 0.0, "f_min": 0.0, "f_max": SAMPLE_RATE / 2},
        },
    }
