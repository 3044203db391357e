"""Builds the network from a checkpoint in the `transformers` layout."""

import math
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from antiphon.core.errors import ModelError
from antiphon.core.settings import KVPrecision, Precision
from antiphon.kernels.linear import Activation, Linear, Norm, stacked
from antiphon.kernels.target import place
from antiphon.loading import memory
from antiphon.loading.checkpoint import Checkpoint, read_json, transformers_checkpoint
from antiphon.models.llama.net import LlamaNet
from antiphon.nn import rope
from antiphon.nn.block import Block, Blocks
from antiphon.nn.cache import cache_dtype, slot_bytes
from antiphon.nn.embedding import stored_table

_DEFAULT_CONTEXT = 2048  # twice this would take a busy default server past 2 GB


def check_config(folder: Path, precision: Precision, context: int | None, name: str, kv: KVPrecision | None) -> None:
    """Whether this is a chat model that can be run, and whether it fits. It needs no weights."""
    _Loader(folder, precision, context).frequencies()
    memory.check_small_model(name, precision, partial(needs, folder, context, kv))


def needs(folder: Path, context: int | None, kv: KVPrecision | None, precision: Precision) -> memory.Needs:
    loader = _Loader(folder, precision, context)
    config, dim = loader.config, loader.dim
    layers, table_size = config["num_hidden_layers"], config["vocab_size"] * dim
    size = table_size * (1 if config.get("tie_word_embeddings") else 2)
    size += layers * dim * (2 * (loader.heads + loader.kv_heads) * loader.head_dim + 3 * config["intermediate_size"])
    stream_bytes = slot_bytes(layers, loader.kv_heads, loader.context, loader.head_dim, cache_dtype(precision, kv))
    return memory.small_model_needs(size, table_size, stream_bytes, precision)


def load_net(
    folder: Path,
    precision: Precision,
    context: int | None = None,
    name: str = "the model",
    kv: KVPrecision | None = None,
) -> LlamaNet:
    check_config(folder, precision, context, name, kv)
    return _Loader(folder, precision, context).net()


class _Loader:
    def __init__(self, folder: Path, precision: Precision, context: int | None) -> None:
        self.config = config = read_json(folder / "config.json")
        if config.get("hidden_act", "silu") != "silu" or "quantization_config" in config:
            raise ModelError(f"{folder} is quantised already, or its activation is not SiLU; use the plain release")
        self.folder, self.precision = folder, precision
        self.dim: int = config["hidden_size"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_dim: int = config.get("head_dim") or self.dim // self.heads
        self.context: int = min(context or _DEFAULT_CONTEXT, config["max_position_embeddings"])

    @cached_property
    def file(self) -> Checkpoint:
        return transformers_checkpoint(self.folder)

    def net(self) -> LlamaNet:
        shape = self.config["vocab_size"], self.dim
        embedding = self.file.take("model.embed_tokens.weight", *shape)
        tied = self.config.get("tie_word_embeddings") and "lm_head.weight" not in self.file
        head = embedding if tied else self.file.take("lm_head.weight", *shape)
        net = LlamaNet(
            kv_heads=self.kv_heads,
            context=self.context,
            frequencies=place(self.frequencies()),
            embedding=stored_table([embedding], self.precision),
            blocks=Blocks([self.block(layer) for layer in range(self.config["num_hidden_layers"])]),
            head=Linear(head, self.precision, norm=self.norm("model.norm", self.dim)),
        )
        self.file.skip("rotary_emb.inv_freq")  # older checkpoints store what the config implies
        self.file.finish()
        return net

    def block(self, layer: int) -> Block:
        at, dim, hidden = f"model.layers.{layer}", self.dim, self.config["intermediate_size"]
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        qk_norms = None
        if self.config["model_type"] == "qwen3":
            qk_norms = (
                self.norm(f"{at}.self_attn.q_norm", self.head_dim),
                self.norm(f"{at}.self_attn.k_norm", self.head_dim),
            )
        before_attention = self.norm(f"{at}.input_layernorm", dim)
        before_mlp = self.norm(f"{at}.post_attention_layernorm", dim)
        return Block(
            heads=self.heads,
            window=self.window(layer),
            qkv=self.linear(f"{at}.self_attn", {"q": queries, "k": keys, "v": keys}, dim, before_attention),
            out=self.linear(f"{at}.self_attn", {"o": dim}, queries),
            up=self.linear(f"{at}.mlp", {"gate": hidden, "up": hidden}, dim, before_mlp, "swiglu"),
            down=self.linear(f"{at}.mlp", {"down": dim}, hidden),
            qk_norms=qk_norms,
        )

    def linear(
        self, at: str, outputs: dict[str, int], inputs: int, norm: Norm | None = None, then: Activation = None
    ) -> Linear:
        """The named projections, one above the other."""
        weight = stacked([self.file.take(f"{at}.{part}_proj.weight", size, inputs) for part, size in outputs.items()])
        bias = None
        if any(f"{at}.{part}_proj.bias" in self.file for part in outputs):
            bias = torch.cat([self.file.take(f"{at}.{part}_proj.bias", size) for part, size in outputs.items()])
        return Linear(weight, self.precision, bias, norm, then)

    def norm(self, at: str, size: int) -> Norm:
        return Norm("rms", self.config.get("rms_norm_eps", 1e-6), self.file.take(f"{at}.weight", size))

    def window(self, layer: int) -> int:
        config = self.config
        if config.get("layer_types"):
            slides = config["layer_types"][layer] == "sliding_attention"
        else:
            late = config.get("use_sliding_window") and layer >= config.get("max_window_layers", 0)
            slides = config["model_type"] == "mistral" or late
        return (slides and config.get("sliding_window")) or self.context

    def frequencies(self) -> Tensor:
        scaling = self.config.get("rope_parameters") or self.config.get("rope_scaling") or {}
        plain = rope.frequencies(self.head_dim, scaling.get("rope_theta") or self.config.get("rope_theta", 10_000))
        match scaling.get("rope_type") or scaling.get("type") or "default":
            case "default" | "dynamic":  # dynamic scaling starts past the trained context, which is never reached
                return plain
            case "linear":
                return plain / scaling["factor"]
            case "llama3":
                turns = plain * scaling["original_max_position_embeddings"] / (2 * math.pi)
                low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
                return torch.lerp(plain / scaling["factor"], plain, ((turns - low) / (high - low)).clamp(0, 1))
            case other:
                raise ModelError(f"RoPE scaling {other!r} is not supported; use the model's short-context release")
