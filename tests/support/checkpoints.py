"""Tiny random checkpoints in the published layouts."""

import json
from dataclasses import replace

import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from antiphon.models.mimi.config import MimiConfig
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.moshi.layout import write_synthetic
from antiphon.models.voxcpm import layout as voxcpm_layout
from antiphon.models.voxcpm.config import VaeConfig, VoxConfig
from antiphon.models.voxtral import layout as voxtral_layout
from antiphon.models.voxtral.config import Half, VoxtralConfig
from antiphon.nn.stack import Stack

TINY_MIMI = MimiConfig(dim=32, filters=4, layers=2, heads=2, hidden=40, window=14, code_dim=16)
TINY_MOSHI = MoshiConfig(
    dim=64,
    layers=2,
    heads=4,
    context=24,
    text_size=600,
    depth_dim=32,
    depth_layers=2,
    depth_heads=2,
    depth_feedforward=132,
    codec=TINY_MIMI,
)
TINY_PERSONAPLEX = replace(TINY_MOSHI, is_personaplex=True, stored_depth_steps=16, context=96)
TINY_VOXTRAL = VoxtralConfig(
    encoder=Half(
        replace(VoxtralConfig.encoder.stack, dim=32, hidden=40, layers=2, heads=3, kv_heads=3, head_dim=16), 30
    ),
    decoder=Half(Stack(48, 72, 2, 4, 2, 16), 44),
    vocabulary=2000,
)
TINY_VOXCPM = VoxConfig(
    base=Stack(64, 88, 2, 4, 2, 16),
    encoder=Stack(32, 40, 2, 4, 2, 16),
    solver=Stack(48, 56, 2, 4, 2, 16),
    residual_layers=1,
    vocabulary=600,
    rope_factors=tuple(1 + n / 2 for n in range(8)),
    quantiser_dim=16,
    vae=VaeConfig(encoder_dim=2, decoder_dim=64),
)
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_WHISPER_CONTROLS = "endoftext startoftranscript en fr de translate transcribe startofprev nospeech notimestamps"
# Loud embeddings, sharp attention and a confident head keep the decoder from settling on one token.
_GAINS = {"decoder.embed": 12, "encoder_attn.q_proj": 5, "proj_out": 6}


def _write_tokenizer(folder, controls):
    """Every byte, and enough whole words that random tokens read as many different words."""
    spellings = sorted(pre_tokenizers.ByteLevel.alphabet())
    spellings += [f"Ġ{first}{vowel}{last}" for first in "bdfgklmprstv" for vowel in "aeiou" for last in "nkstlmp"]
    tokenizer = Tokenizer(models.BPE({spelling: number for number, spelling in enumerate(spellings)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in controls.split()])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def _randomise(model):
    """The library's own initialisation is so small that the output ignores the input."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim > 1:
            gain = next((gain for part, gain in _GAINS.items() if part in name), 1.5)
            parameter.data = noise * gain / parameter[0].numel() ** 0.5
        else:
            parameter.data = 0.1 * noise + ("norm" in name and name.endswith("weight"))
    return model.eval()


def tiny_whisper(folder, mels=80, **saving):
    tokenizer = _write_tokenizer(folder, _WHISPER_CONTROLS)
    end = tokenizer.token_to_id("<|endoftext|>")
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 72}
    config = transformers.WhisperConfig(
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), end),
        vocab_size=tokenizer.get_vocab_size(),
        d_model=32,
        num_mel_bins=mels,
        max_target_positions=64,
        decoder_start_token_id=end + 1,
        begin_suppress_tokens=None,
        tie_word_embeddings=False,
    )
    model = _randomise(transformers.WhisperForConditionalGeneration(config))
    model.save_pretrained(folder, **saving)
    return model


def tiny_chat(folder, family="llama", template=CHAT_TEMPLATE, **settings):
    tokenizer = _write_tokenizer(folder, "im_start im_end")
    defaults = {
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": 64,
        "intermediate_size": 88,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "eos_token_id": tokenizer.token_to_id("<|im_end|>"),
    }
    config = transformers.AutoConfig.for_model(family, **defaults | settings)
    model = _randomise(transformers.AutoModelForCausalLM.from_config(config))
    model.save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "<|im_end|>"}))
    return model


def tiny_moshi(folder, config=TINY_MOSHI):
    folder.mkdir(parents=True, exist_ok=True)
    write_synthetic(folder, config, torch.float32)
    return folder


def tiny_voxtral(folder, config=TINY_VOXTRAL):
    folder.mkdir(parents=True, exist_ok=True)
    voxtral_layout.write_synthetic(folder, config, torch.float32)
    return folder


def tiny_voxcpm(folder, config=TINY_VOXCPM, stops="at once"):
    """It stops "at once", which is after four patches, or "sometimes", or "never"."""
    folder.mkdir(parents=True, exist_ok=True)
    voxcpm_layout.write_synthetic(folder, config, torch.float32)
    if stops != "never":
        tensors = {
            name: tensor.clone() for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items()
        }
        tensors["stop_proj.bias"][:2] = torch.tensor([10, 0 if stops == "at once" else 9.3])
        tensors["stop_head.weight"][1, :2] = torch.tensor([1.0, -1.0])
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder
