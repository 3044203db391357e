"""Builds VoxCPM2 from its published file, quantising one tensor at a time."""

import math
from pathlib import Path

import torch
from torch import Tensor

from antiphon.core.settings import KVPrecision, Precision
from antiphon.kernels import target
from antiphon.kernels.linear import Linear, Norm
from antiphon.loading import memory
from antiphon.loading.checkpoint import Checkpoint
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.models.voxcpm.layout import SOLVER, tensor_shapes, vae_shapes
from antiphon.models.voxcpm.net import Local, Solver, VoxNet
from antiphon.nn import rope
from antiphon.nn.cache import KVCache, cache_dtype
from antiphon.nn.embedding import Embedding, table_dtype
from antiphon.nn.stack import Stack


def load_net(folder: Path, config: VoxConfig, precision: Precision, sequences: int) -> VoxNet:
    """`sequences` is the most that the local encoder or the solver's stack takes at once."""
    file, shapes = Checkpoint(folder / "model.safetensors"), tensor_shapes(config)
    frames, factors = config.patch_frames, torch.tensor(config.rope_factors, dtype=torch.float64)

    def take(name: str) -> Tensor:
        return file.take(name, *shapes[name])

    def linear(at: str, norm: Norm | None = None) -> Linear:
        """The projections are a hundredth of the weights, and the latents pass straight through them."""
        bias = take(f"{at}.bias") if f"{at}.bias" in shapes else None
        return Linear(take(f"{at}.weight"), "f32" if precision == "f32" else "bf16", bias, norm)

    def local(stack: Stack, at: str, length: int, wanted: range, head: str) -> Local:
        frequencies = target.place(rope.frequencies(stack.head_dim, config.theta) / factors)
        scratch = KVCache(sequences, 1, stack.kv_heads, length, stack.head_dim, torch.float32).rings[0]
        last = linear(head, stack.norm(take, f"{at}.norm"))
        return Local(stack.blocks(take, at, precision, None), frequencies, length, wanted, last, scratch)

    with target.using(target.HOST):  # prompts are put together there
        embedding = Embedding(take("base_lm.embed_tokens.weight"), precision)
    length = 3 + 2 * frames
    net = VoxNet(
        config=config,
        embedding=embedding,
        frequencies=target.place(rope.frequencies(config.base.head_dim, config.theta) / factors),
        base=config.base.blocks(take, "base_lm", precision, config.context),
        base_norm=config.base.norm(take, "base_lm.norm"),
        quantiser=(linear("fsq_layer.in_proj"), linear("fsq_layer.out_proj")),
        fusion=linear("fusion_concat_proj"),
        residual=config.residual.blocks(take, "residual_lm", precision, config.context),
        to_solver=(linear("lm_to_dit_proj"), linear("res_to_dit_proj", config.base.norm(take, "residual_lm.norm"))),
        stop=(linear("stop_proj"), linear("stop_head")),
        solver=Solver(
            local(config.solver, f"{SOLVER}.decoder", length, range(length - frames, length), f"{SOLVER}.out_proj"),
            linear(f"{SOLVER}.in_proj"),
            linear(f"{SOLVER}.cond_proj"),
            tuple(
                (linear(f"{SOLVER}.{n}.linear_1"), linear(f"{SOLVER}.{n}.linear_2"))
                for n in ("time_mlp", "delta_time_mlp")
            ),
        ),
        summary_token=target.place(take("feat_encoder.special_token").flatten(), torch.float32),
        to_encoder=linear("feat_encoder.in_proj"),
        encoder=local(config.encoder, "feat_encoder.encoder", 1 + frames, range(1), "enc_to_lm_proj"),
    )
    file.finish()
    return net


def needs(config: VoxConfig, precision: Precision, kv: KVPrecision | None) -> memory.Needs:
    table = config.vocabulary * config.base.dim
    packed = memory.packed_bytes(sum(map(math.prod, tensor_shapes(config).values())) - table, precision)
    weights = (
        packed + table * table_dtype(precision).itemsize + 4 * sum(map(math.prod, vae_shapes(config.vae).values()))
    )
    return memory.Needs(weights, config.languages.slot_bytes(config.context, cache_dtype(precision, kv)))
