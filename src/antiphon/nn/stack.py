"""A stack of RMSNorm and SwiGLU blocks under Llama's tensor names, as Voxtral and VoxCPM2 have six of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from antiphon.core.settings import Precision
from antiphon.kernels.linear import Activation, Linear, Norm, stacked
from antiphon.nn import rope
from antiphon.nn.block import Block, Blocks
from antiphon.nn.cache import KVCache, slot_bytes

Take = Callable[[str], Tensor]


@dataclass(frozen=True)
class Stack:
    dim: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    eps: float = 1e-5
    biased: tuple[str, ...] = ()  # the projections that have a bias

    def shapes(self, at: str) -> dict[str, tuple[int, ...]]:
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        projections = {
            **{"self_attn.q": (queries, self.dim), "self_attn.k": (keys, self.dim), "self_attn.v": (keys, self.dim)},
            **{"self_attn.o": (self.dim, queries), "mlp.down": (self.dim, self.hidden)},
            **{"mlp.gate": (self.hidden, self.dim), "mlp.up": (self.hidden, self.dim)},
        }
        layer: dict[str, tuple[int, ...]] = {
            **{f"{name}_proj.weight": shape for name, shape in projections.items()},
            **{f"{name}_proj.bias": projections[name][:1] for name in self.biased},
            **{"input_layernorm.weight": (self.dim,), "post_attention_layernorm.weight": (self.dim,)},
        }
        layers = {f"{at}.layers.{n}.{name}": shape for n in range(self.layers) for name, shape in layer.items()}
        return {**layers, f"{at}.norm.weight": (self.dim,)}

    def new_cache(self, slots: int, capacity: int, dtype: torch.dtype) -> KVCache:
        return KVCache(slots, self.layers, self.kv_heads, capacity, self.head_dim, dtype)

    def slot_bytes(self, capacity: int, dtype: torch.dtype) -> int:
        return slot_bytes(self.layers, self.kv_heads, capacity, self.head_dim, dtype)

    def norm(self, take: Take, at: str) -> Norm:
        return Norm("rms", self.eps, take(f"{at}.weight"))

    def blocks(
        self, take: Take, at: str, precision: Precision, window: int | None, adjacent_pairs: bool = False
    ) -> Blocks:
        def linear(layer: str, names: list[str], norm: Norm | None = None, then: Activation = None) -> Linear:
            weights, bias = [take(f"{layer}.{name}_proj.weight") for name in names], None
            if set(names) & set(self.biased):
                bias = torch.cat(
                    [
                        take(f"{layer}.{name}_proj.bias") if name in self.biased else weight.new_zeros(len(weight))
                        for name, weight in zip(names, weights, strict=True)
                    ]
                )
            reorder = None
            if adjacent_pairs and "self_attn.q" in names:
                reorder = partial(rope.from_adjacent_pairs, head_dim=self.head_dim, heads=self.heads + self.kv_heads)
                bias = None if bias is None else reorder(bias)
            return Linear(stacked(weights, reorder), precision, bias, norm, then)

        def block(layer: str) -> Block:
            first, second = (self.norm(take, f"{layer}.{name}_layernorm") for name in ("input", "post_attention"))
            return Block(
                heads=self.heads,
                window=window,
                qkv=linear(layer, ["self_attn.q", "self_attn.k", "self_attn.v"], first),
                out=linear(layer, ["self_attn.o"]),
                up=linear(layer, ["mlp.gate", "mlp.up"], second, "swiglu"),
                down=linear(layer, ["mlp.down"]),
            )

        return Blocks([block(f"{at}.layers.{n}") for n in range(self.layers)])
