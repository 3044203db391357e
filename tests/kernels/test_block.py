from dataclasses import replace

import pytest
import torch

from antiphon.kernels.cpu.block import Memory
from antiphon.kernels.linear import Linear, Norm
from antiphon.kernels.rows import Rows, Span
from antiphon.nn import rope
from antiphon.nn.block import Block, Blocks
from antiphon.nn.cache import KVCache

DIM, HEADS, KV_HEADS, HEAD_DIM = 80, 4, 2, 32


def new_block(precision, hidden=100, window=20):
    def layer(outputs, inputs, **settings):
        return Linear(torch.randn(outputs, inputs) / inputs**0.5, precision, torch.randn(outputs), **settings)

    norm, attended = Norm("rms", 1e-5, torch.rand(DIM)), HEADS * HEAD_DIM
    qkv, up = layer(attended + 2 * KV_HEADS * HEAD_DIM, DIM, norm=norm), layer(200, DIM, norm=norm, activation="swiglu")
    cross = layer(attended, DIM, norm=norm), layer(DIM, attended)
    return Block(HEADS, window, qkv, layer(DIM, attended), up, layer(DIM, hidden), cross=cross)


def new_rings(layers=3, head_dim=HEAD_DIM):
    rings = KVCache(2, layers, KV_HEADS, 40, head_dim, torch.bfloat16).rings
    for ring in rings:
        ring.data.normal_()
    return rings


def new_memory(spans, rows, layers=3):
    return Memory(new_rings(layers), Rows(spans), torch.zeros(layers, rows, HEADS * HEAD_DIM))


@pytest.mark.parametrize("precision", ["f32", "int4"])
def test_one_call_gives_what_its_layers_do_in_turn(each_backend, precision):
    torch.manual_seed(0)
    each, rings, x = [new_block(precision, window=n) for n in (20, 9, 14)], new_rings(), torch.randn(14, DIM)
    rows, frequencies = Rows([Span(1, 1, 70, 5), Span(0, 13, 50)]), rope.frequencies(HEAD_DIM, 100)
    memory = new_memory([Span(1, 1, 33), Span(0, 13, 7)], 14)
    turn, to_sinks = rope.rotation(frequencies, rows.positions), rope.to_sinks(frequencies, rows.positions, 20)
    in_turn, queries, gains = x, torch.zeros_like(memory.queries), torch.rand(3, 14, DIM)
    for n, block in enumerate(each):  # a block that keeps some rows is never fused
        own = Memory(memory.rings[n : n + 1], memory.rows, queries[n : n + 1])
        in_turn = Blocks([block])(
            in_turn, rows, rings[n : n + 1], turn, own, to_sinks, gains[n : n + 1], torch.arange(14)
        )
    for keep in (None, torch.arange(14)):
        memory.queries.zero_()
        assert torch.equal(Blocks(each)(x, rows, rings, turn, memory, to_sinks, gains, keep), in_turn)
        assert torch.equal(memory.queries, queries)


def test_one_call_also_normalises_each_head_of_the_queries_and_keys():
    torch.manual_seed(0)
    plain = replace(new_block("f32"), cross=None)
    block = replace(plain, qk_norms=tuple(Norm("rms", 0.1, torch.rand(HEAD_DIM) + 1) for _ in range(2)))
    rings, rows, x = (
        KVCache(1, 1, KV_HEADS, 40, HEAD_DIM, torch.float32).rings,
        Rows([Span(0, 9, 9)]),
        torch.randn(9, DIM),
    )
    fused = Blocks([block])(x, rows, rings)
    torch.testing.assert_close(fused, Blocks([block])(x, rows, rings, keep=torch.arange(9)), atol=1e-4, rtol=0)
    assert (fused - Blocks([plain])(x, rows, rings)).abs().max() > 0.1


def test_wrong_shapes_never_reach_the_kernel():
    blocks, rows, x = Blocks([new_block("int8")] * 3), Rows([Span(0, 2, 2)]), torch.zeros(2, DIM)
    unequal = Blocks([new_block("int8"), new_block("int8", window=45)])
    for call, message in [
        (lambda: blocks(x[:1], rows, new_rings()), "expected float32 rows"),
        (lambda: blocks(x, rows, new_rings(2)), "expected 3 rings"),
        (lambda: blocks(x, rows, new_rings(2) + new_rings(1, 16)), "rings of one shape"),
        (lambda: blocks(x, rows, new_rings(head_dim=16)), "do not fit the ring"),
        (lambda: blocks(x, Rows([Span(2, 2, 2)]), new_rings()), "at most 2 slots"),
        (lambda: blocks(x, rows, new_rings(), memory=new_memory([Span(0, 3, 9)], 2)), "do not match"),
        (lambda: blocks(x, rows, new_rings(), memory=new_memory([Span(0, 2, 9)], 1)), "room for float32 queries"),
        (lambda: blocks(x, rows, new_rings(), gains=torch.ones(3, 1, DIM)), "expected float32 gains"),
        (lambda: unequal(x, Rows([Span(0, 2, 50)]), new_rings(2)), "has lost positions"),
        (lambda: Blocks([new_block("int8"), new_block("int8", hidden=128)]), "do not make a block"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
