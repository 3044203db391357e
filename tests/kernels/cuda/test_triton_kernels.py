"""Each Triton kernel against plain torch: on a GPU if there is one, and otherwise under Triton's interpreter."""

import logging
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support.checkpoints import tiny_chat
from support.driver import Driver
from support.sound import only
from support.targets import load_for

from antiphon import TextDelta, registry
from antiphon.core.inputs import Chat, ChatOptions, Message
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend, target
from antiphon.kernels.cuda import gpu, self_check
from antiphon.kernels.linear import Linear
from antiphon.kernels.rows import Rows, Span
from antiphon.nn import rope
from antiphon.nn.cache import KVCache

pytest.importorskip("triton")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TRITON = target.Target(DEVICE, attention_kernels=True, matmul_kernel=True)


@pytest.fixture(autouse=True)
def no_verdicts(monkeypatch):
    monkeypatch.setattr(gpu, "_verdicts", {})


def rings(kv_heads, capacity, head_dim, dtype, merged=0):
    """Triton's and plain torch's. NaN stands for whatever the slots held before."""
    with target.using(TRITON):
        ours = KVCache(4, 2, kv_heads, capacity, head_dim, dtype, merged).rings[1]
    backend.select("plain")
    plain = KVCache(4, 2, kv_heads, capacity, head_dim, dtype, merged).rings[1]
    backend.select()
    for ring in (ours, plain):
        ring.data.fill_(-1 if dtype == torch.int8 else torch.nan)
    return ours, plain


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03), (torch.int8, 0.03)])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_dim", "window", "merged"),
    [(2, 2, 16, 40, 0), (3, 1, 32, 40, 0), (2, 1, 64, None, 0), (1, 1, 16, None, 8)],
)
def test_attention_over_wrapped_rings_ragged_lengths_pins_and_padding(
    heads, kv_heads, head_dim, window, merged, dtype, tolerance
):
    torch.manual_seed(0)
    ours, plain = rings(kv_heads, 52 if window else 99, head_dim, dtype, merged)
    frequencies = rope.frequencies(head_dim, 1e4)
    chunks, sinks = {2: [13, 13, 1, 13, 13, 13, 1], 0: [1, 2, 1, 7, 1, 1, 3]}, {2: 9 if window else 0, 0: 0}
    for step in range(7):
        spans = [Span(slot, sizes[step], sum(sizes[: step + 1]), sinks[slot]) for slot, sizes in chunks.items()]
        rows = Rows([*spans, Span(3, 1, 1), Span(3, 1, 1)])
        x = torch.randn(rows.total, (heads + 2 * kv_heads) * head_dim)
        x[-1] = x[-2]  # padding rows are alike, and share a slot
        turn = rope.rotation(frequencies, rows.positions)
        to_sinks = rope.to_sinks(frequencies, rows.positions, window) if window else None
        results = []
        for ring, device in ((ours, DEVICE), (plain, torch.device("cpu"))):
            own, layout = x.to(device, copy=True), rows.to(device)
            ring.store(own, layout, heads, turn.to(device))
            results.append(
                ring.attend(own, layout, heads, window, None if to_sinks is None else to_sinks.to(device)).cpu()
            )
        torch.testing.assert_close(*results, atol=tolerance, rtol=0)
    assert (ours.data[1] == -1 if dtype == torch.int8 else ours.data[1].isnan()).all()  # the unused slot


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 64, 32), (5, 200, 45), (70, 130, 100), (0, 64, 8)])
def test_the_low_bit_product_and_its_fallback_use_the_quantised_weights(precision, rows, inputs, outputs):
    torch.manual_seed(0)
    weight, x = torch.randn(outputs, inputs) / inputs**0.5, torch.randn(rows, inputs).bfloat16().float()
    levels, scales = gpu.quantised(torch.nn.functional.pad(weight, (0, -inputs % 64)), precision)
    stored = ((levels.float() - (128 if precision == "int8" else 8)) * scales[:, :, None]).flatten(1)[:, :inputs]
    assert (stored - weight).norm() < (0.01 if precision == "int8" else 0.12) * weight.norm()
    expected = x @ stored.T
    for where, tolerance in ((TRITON, 1e-4), (target.Target(DEVICE), 0.04)):
        with target.using(where):
            product = gpu.Product(weight, precision)
        torch.testing.assert_close(product(x.to(DEVICE)).cpu(), expected, atol=tolerance, rtol=0)


def test_nan_stays_in_its_row():
    with target.using(TRITON):
        layer = Linear(torch.ones(4, 64), "int8")
    x = torch.ones(3, 64, device=DEVICE)
    x[1, 5] = torch.nan
    assert layer(x).isnan().all(1).tolist() == [False, True, False]
    (ring, _), rows = rings(1, 8, 16, torch.int8), Rows([Span(0, 1, 1), Span(1, 1, 1)]).to(DEVICE)
    x = torch.ones(2, 48, device=DEVICE)
    x[0, 40] = torch.nan
    ring.store(x, rows, 1)
    assert ring.attend(x, rows, 1, 8).isnan().any(1).tolist() == [True, False]


@pytest.mark.slow
def test_the_self_check_passes_and_a_wrong_or_failing_kernel_is_logged_and_left_out(monkeypatch, caplog):
    assert self_check.checked(DEVICE) == target.Target(DEVICE, True, True, True, True)
    assert not caplog.records
    launch = gpu.launch

    def faulty(name, grid, *arguments, **settings):
        if name == "store":
            raise RuntimeError("no compiler")
        launch(name, grid, *arguments, **settings)
        arguments[3][-1, -1] += 1

    monkeypatch.setattr(gpu, "launch", faulty)
    gpu._verdicts.clear()
    with caplog.at_level(logging.WARNING):
        assert self_check.checked(DEVICE) == target.Target(DEVICE)
    assert ("no compiler" in caplog.text, "differs from plain torch" in caplog.text) == (True, True)


@pytest.mark.parametrize("fault", ["fails", "differs"])
def test_a_kernel_that_is_wrong_only_at_a_models_own_sizes_is_left_out_there(monkeypatch, caplog, fault):
    launch, launched = gpu.launch, []

    def faulty(name, grid, *arguments, **settings):
        is_wrong = settings.get("DIM") == 128 or settings.get("INPUTS") == 128
        launched.append(is_wrong)
        if is_wrong and fault == "fails":
            raise RuntimeError("out of resource: shared memory")
        launch(name, grid, *arguments, **settings)
        arguments[{"store": 0, "attend": -1, "low_bit_matmul": 3}[name]].add_(is_wrong)

    def outputs(where, size):
        torch.manual_seed(0)
        with target.using(where):
            ring, layer = (
                KVCache(2, 1, 1, 3, size, torch.int8).rings[0],
                Linear(torch.randn(3 * size, size) / 9, "int8"),
            )
        results = []
        for end in (1, 2, 3, 4):
            launched.clear()
            x, rows = layer(torch.randn(1, size).to(DEVICE)), Rows([Span(1, 1, end)]).to(DEVICE)
            ring.store(x, rows, 1)
            results.append(ring.attend(x, rows, 1, 3))
        return torch.cat(results)

    sound = {size: outputs(TRITON, size) for size in (16, 128)}
    monkeypatch.setattr(gpu, "launch", faulty)
    for size, last_launches, warnings in ((16, [False] * 3, 0), (128, [], 3)):
        torch.testing.assert_close(outputs(replace(TRITON, tries_shapes=True), size), sound[size], atol=0.06, rtol=0)
        assert (launched, len(caplog.records)) == (last_launches, warnings)


@pytest.mark.slow
def test_a_whole_model_through_the_kernels_says_what_the_cpu_says(tmp_path):
    tiny_chat(tmp_path)
    located, chat = registry.locate(str(tmp_path)), Chat((Message("user", "Hi"),), 8)
    models = (
        load_for(TRITON, located, ModelSettings(weights="f32")),
        registry.load(located, ModelSettings(weights="f32")),
    )
    ours, expected = (only(TextDelta, Driver(model).alone(ChatOptions(0.8), [chat])) for model in models)
    assert ours == expected
    assert len(expected) > 3


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    "model",
    [
        pytest.param([], marks=pytest.mark.slow, id="a sample"),
        *(pytest.param([name], marks=pytest.mark.long, id=name) for name in ("moshi", "voxtral", "voxcpm2")),
    ],
)
def test_every_kernel_compiles_for_sm_80_sm_89_and_sm_90(tmp_path, model):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    result = subprocess.run(
        [sys.executable, script, *model], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr[-3000:]
    compiled = {tuple(line.split()[:2]) for line in result.stdout.splitlines()}
    assert compiled == {(name, arch) for name in ("store", "attend", "low_bit_matmul") for arch in ("80", "89", "90")}
