"""Builds Moshi or PersonaPlex from its published file, quantising one tensor at a time."""

import itertools
from pathlib import Path

import torch
from torch import Tensor

from antiphon.core.settings import Precision
from antiphon.kernels import target
from antiphon.kernels.linear import Deferred, Linear, Norm, stacked
from antiphon.loading.checkpoint import Checkpoint
from antiphon.models.mimi.projections import attention_weights, for_rope
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.moshi.layout import tensor_shapes
from antiphon.models.moshi.net import DepthStep, MoshiNet
from antiphon.nn import rope
from antiphon.nn.block import Block, Blocks
from antiphon.nn.embedding import stored_table


def load_net(folder: Path, config: MoshiConfig, precision: Precision) -> MoshiNet:
    return _Loader(folder, config, precision).net()


class _Loader:
    def __init__(self, folder: Path, config: MoshiConfig, precision: Precision) -> None:
        self.file, self.config, self.precision = Checkpoint(folder / config.weights_name), config, precision
        self.shapes = tensor_shapes(config)

    def net(self) -> MoshiNet:
        config, out_norm = self.config, self.norm("out_norm")
        tables = ["text_emb.weight", *(f"emb.{n}.weight" for n in range(2 * config.codebooks))]
        starts = [0, *itertools.accumulate(self.shapes[name][0] for name in tables)]
        embedding = stored_table([self.take(name) for name in tables], self.precision)
        to_depth = [self.take(f"depformer_in.{step}.weight") for step in range(config.codebooks)]
        # The largest tensors go first, while the copies that converting makes still fit under the final size.
        net = MoshiNet(
            config=config,
            frequencies=target.place(rope.frequencies(config.dim // config.heads, config.theta)),
            embedding=embedding,
            first_tokens=target.place(torch.tensor(starts[:-1])),
            text_head=Linear(self.take("text_linear.weight"), self.precision, norm=out_norm),
            to_depth=Linear(stacked([to_depth.pop(0) for _ in range(config.codebooks)]), self.precision, norm=out_norm),
            blocks=Blocks([self.temporal_block(f"transformer.layers.{layer}") for layer in range(config.layers)]),
            depth_steps=self.depth_steps(),
        )
        self.skip_the_callers_steps()
        self.file.finish()
        return net

    def temporal_block(self, at: str) -> Block:
        config = self.config
        ((qkv, out),) = attention_weights(self.file, f"{at}.self_attn", config.dim)
        return self.block(at, "gating", for_rope(qkv, config.heads), out, config.heads, config.context)

    def depth_steps(self) -> list[DepthStep]:
        config = self.config
        blocks: list[list[Block]] = [[] for _ in range(config.codebooks)]
        for at in (f"depformer.layers.{layer}" for layer in range(config.depth_layers)):
            stored = list(attention_weights(self.file, f"{at}.self_attn", config.depth_dim, config.stored_depth_steps))
            for step, (qkv, out) in enumerate(stored[: config.codebooks]):
                blocks[step].append(self.block(at, f"gating.{step}", qkv, out, config.depth_heads, config.codebooks))
        return [
            DepthStep(
                stored_table(
                    [self.take(f"depformer_emb.{step - 1}.weight" if step else "depformer_text_emb.weight")],
                    self.precision,
                ),
                Blocks(blocks[step]),
                Linear(self.take(f"linears.{step}.weight"), self.precision),
            )
            for step in range(config.codebooks)
        ]

    def block(self, at: str, gating: str, qkv: Tensor | Deferred, out: Tensor, heads: int, window: int) -> Block:
        return Block(
            heads=heads,
            window=window,
            qkv=Linear(qkv, self.precision, norm=self.norm(f"{at}.norm1")),
            out=Linear(out, self.precision),
            up=Linear(
                self.take(f"{at}.{gating}.linear_in.weight"), self.precision, None, self.norm(f"{at}.norm2"), "swiglu"
            ),
            down=Linear(self.take(f"{at}.{gating}.linear_out.weight"), self.precision),
        )

    def skip_the_callers_steps(self) -> None:
        """PersonaPlex also predicts the caller's audio, which the real audio replaces. Only the shapes are checked."""
        for step in range(self.config.codebooks, self.config.stored_depth_steps):
            own = f"depformer_emb.{step - 1}.", f"depformer_in.{step}.", f"linears.{step}."
            for name in self.shapes:
                if name.startswith(own) or f".gating.{step}." in name:
                    self.take(name)

    def norm(self, at: str) -> Norm:
        return Norm("rms", 1e-8, self.take(f"{at}.alpha").flatten())

    def take(self, name: str) -> Tensor:
        return self.file.take(name, *self.shapes[name])
