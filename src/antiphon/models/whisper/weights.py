"""Builds the network from a checkpoint in the `transformers` layout."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from antiphon.core.errors import ModelError
from antiphon.core.settings import Precision
from antiphon.kernels.linear import Activation, Linear, Norm, stacked
from antiphon.kernels.target import place
from antiphon.loading import memory
from antiphon.loading.checkpoint import read_json, transformers_checkpoint
from antiphon.models.whisper.net import WhisperNet
from antiphon.nn.block import Block, Blocks
from antiphon.nn.cache import slot_bytes, storage_dtype
from antiphon.nn.conv import Conv
from antiphon.nn.embedding import stored_table
from antiphon.nn.mel import LogMel

_MAX_GUESSED_HEADS = 32


def check_config(folder: Path, precision: Precision, name: str) -> None:
    """Whether this is a Whisper that can be run, and whether it fits. It needs no weights."""
    config = read_json(folder / "config.json")
    if config["encoder_attention_heads"] != config["decoder_attention_heads"] or config.get("scale_embedding"):
        raise ModelError(f"{folder} departs from Whisper's architecture (head counts, or scale_embedding)")
    memory.check_small_model(name, precision, partial(needs, config))


def needs(config: Mapping[str, Any], precision: Precision) -> memory.Needs:
    dim, positions = config["d_model"], config["max_source_positions"] + config["max_target_positions"]
    table_size = config["vocab_size"] * dim
    size = table_size + dim * (positions + 3 * dim + 3 * config["num_mel_bins"])
    for side, projections in (("encoder", 4), ("decoder", 8)):
        size += config[f"{side}_layers"] * dim * (projections * dim + 2 * config[f"{side}_ffn_dim"])
    stream_bytes = slot_bytes(config["decoder_layers"], 1, positions, dim, storage_dtype(precision))
    return memory.small_model_needs(size, table_size, stream_bytes, precision)


def load_net(folder: Path, precision: Precision, name: str = "the model") -> WhisperNet:
    check_config(folder, precision, name)
    return _Loader(folder, precision).net()


class _Loader:
    def __init__(self, folder: Path, precision: Precision) -> None:
        self.config = read_json(folder / "config.json")
        self.generation = read_json(folder / "generation_config.json", optional=True)
        self.file = transformers_checkpoint(folder)
        self.precision = precision
        self.dim: int = self.config["d_model"]
        self.heads: int = self.config["decoder_attention_heads"]

    def net(self) -> WhisperNet:
        config, dim = self.config, self.dim
        layers, mels, vocabulary = config["decoder_layers"], config["num_mel_bins"], config["vocab_size"]
        embedding = self.take("decoder.embed_tokens.weight", vocabulary, dim)
        head = self.file.take("proj_out.weight", vocabulary, dim) if "proj_out.weight" in self.file else embedding
        net = WhisperNet(
            heads=self.heads,
            alignment_heads=(aligning := self.alignment_heads(layers)),
            alignment_numbers=place(torch.tensor([layer * self.heads + head for layer, head in aligning])),
            log_mel=LogMel(mels),
            stem=(self.conv("encoder.conv1", mels, stride=1), self.conv("encoder.conv2", dim, stride=2)),
            audio_positions=self.positions("encoder", config["max_source_positions"]),
            encoder=[Blocks([self.block("encoder", layer)]) for layer in range(config["encoder_layers"])],
            to_memory=[
                self.projections(f"decoder.layers.{layer}.encoder_attn", "kv", self.norm("encoder.layer_norm"))
                for layer in range(layers)
            ],
            embedding=stored_table([embedding], self.precision),
            token_positions=self.positions("decoder", config["max_target_positions"]),
            decoder=Blocks([self.block("decoder", layer) for layer in range(layers)]),
            head=Linear(head, self.precision, norm=self.norm("decoder.layer_norm")),
        )
        self.file.finish()
        return net

    def alignment_heads(self, layers: int) -> list[tuple[int, int]]:
        named = [(layer, head) for layer, head in self.generation.get("alignment_heads") or ()]
        if named and all(layer < layers and head < self.heads for layer, head in named):
            return named
        # Fine-tuned and distilled checkpoints may name none, or their parent's. The upper layers align best.
        upper = [(layer, head) for layer in range(layers // 2, layers) for head in range(self.heads)]
        return upper[:: -(-len(upper) // _MAX_GUESSED_HEADS)]

    def block(self, side: str, layer: int) -> Block:
        at, dim, hidden = f"{side}.layers.{layer}", self.dim, self.config[f"{side}_ffn_dim"]
        cross = None
        if side == "decoder":
            query = self.projections(f"{at}.encoder_attn", "q", self.norm(f"{at}.encoder_attn_layer_norm"))
            cross = query, self.linear(f"{at}.encoder_attn.out_proj", dim, dim)
        return Block(
            heads=self.heads,
            window=self.config["max_target_positions"] if side == "decoder" else None,
            qkv=self.projections(f"{at}.self_attn", "qkv", self.norm(f"{at}.self_attn_layer_norm")),
            out=self.linear(f"{at}.self_attn.out_proj", dim, dim),
            up=self.linear(f"{at}.fc1", hidden, dim, self.norm(f"{at}.final_layer_norm"), "gelu"),
            down=self.linear(f"{at}.fc2", dim, hidden),
            cross=cross,
        )

    def projections(self, at: str, parts: str, norm: Norm) -> Linear:
        weights = [self.take(f"{at}.{part}_proj.weight", self.dim, self.dim) for part in parts]
        biases = [torch.zeros(self.dim) if p == "k" else self.take(f"{at}.{p}_proj.bias", self.dim) for p in parts]
        return Linear(stacked(weights), self.precision, torch.cat(biases), norm)

    def linear(self, at: str, outputs: int, inputs: int, norm: Norm | None = None, then: Activation = None) -> Linear:
        return Linear(
            self.take(f"{at}.weight", outputs, inputs), self.precision, self.take(f"{at}.bias", outputs), norm, then
        )

    def conv(self, at: str, inputs: int, stride: int) -> Conv:
        weight, bias = self.take(f"{at}.weight", self.dim, inputs, 3), self.take(f"{at}.bias", self.dim)
        # Every later layer inherits the stem's errors, and it is too small to be worth four bits.
        return Conv(weight, bias, "int8" if self.precision == "int4" else self.precision, stride, "gelu")

    def norm(self, at: str) -> Norm:
        return Norm("layer", 1e-5, self.take(f"{at}.weight", self.dim), self.take(f"{at}.bias", self.dim))

    def positions(self, side: str, count: int) -> Tensor:
        return place(self.take(f"{side}.embed_positions.weight", count, self.dim), torch.float32)

    def take(self, name: str, *shape: int) -> Tensor:
        return self.file.take(f"model.{name}", *shape)
