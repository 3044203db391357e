import pytest
import torch

from antiphon.kernels.block import Memory
from antiphon.kernels.linear import Linear, Norm
from antiphon.kernels.rows import Rows, Span
from antiphon.nn import rope
from antiphon.nn.block import Block
from antiphon.nn.cache import KVCache

DIM, HEADS, KV_HEADS, HEAD_DIM = 80, 4, 2, 32


def new_block(width, hidden=100):
    def layer(outputs, inputs, **settings):
        return Linear(torch.randn(outputs, inputs) / inputs**0.5, width, torch.randn(outputs), **settings)

    norm, attended = Norm("rms", 1e-5, torch.rand(DIM)), HEADS * HEAD_DIM
    qkv, up = layer(attended + 2 * KV_HEADS * HEAD_DIM, DIM, norm=norm), layer(200, DIM, norm=norm, activation="swiglu")
    cross = layer(attended, DIM, norm=norm), layer(DIM, attended)
    return Block(HEADS, 20, qkv, layer(DIM, attended), up, layer(DIM, hidden), cross=cross)


def new_ring(head_dim=HEAD_DIM):
    ring = KVCache(2, 1, KV_HEADS, 40, head_dim, torch.bfloat16).rings[0]
    ring.data.normal_()
    return ring


@pytest.mark.parametrize("width", ["f32", "int4"])
def test_one_call_gives_what_its_layers_do_in_turn(each_backend, width):
    torch.manual_seed(0)
    block, ring, x, queries = new_block(width), new_ring(), torch.randn(14, DIM), []
    rows, frequencies = Rows([Span(1, 1, 70, 5), Span(0, 13, 50)]), rope.frequencies(HEAD_DIM, 100)
    memory = Memory(new_ring(), Rows([Span(1, 1, 33), Span(0, 13, 7)]), queries.append)
    arguments = rope.rotation(frequencies, rows.positions), memory, rope.to_pinned(frequencies, rows.positions, 20)
    in_turn = block(x, rows, ring, *arguments, keep=torch.arange(14))
    assert torch.equal(block(x, rows, ring, *arguments), in_turn)
    assert torch.equal(*queries)


def test_wrong_shapes_never_reach_the_kernel():
    block, rows, x = new_block("int8"), Rows([Span(0, 2, 2)]), torch.zeros(2, DIM)
    for call, message in [
        (lambda: block(x[:1], rows, new_ring()), "expected float32 rows"),
        (lambda: block(x, rows, new_ring(16)), "do not fit the ring"),
        (lambda: block(x, Rows([Span(2, 2, 2)]), new_ring()), "at most 2 slots"),
        (lambda: block(x, rows, new_ring(), memory=Memory(new_ring(), Rows([Span(0, 3, 9)]))), "do not match"),
        (lambda: new_block("int8", hidden=128)(x, rows, new_ring()), "do not make a block"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
