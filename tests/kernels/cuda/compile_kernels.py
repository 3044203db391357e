"""Compiles the kernels ahead of time, with the flagships' real sizes. It needs no GPU, but no interpreter either.

Given a flagship's name, it takes every launch of that model's steps in each precision. Without one it takes a sample.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
import triton
from support.targets import launches_of
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from antiphon.kernels import target
from antiphon.kernels.cuda import gpu, triton_kernels
from antiphon.kernels.rows import Rows, Span
from antiphon.loading.checkpoint import Checkpoint
from antiphon.models.moshi import layout as moshi
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.voxcpm import layout as voxcpm
from antiphon.models.voxcpm.config import VaeConfig, VoxConfig
from antiphon.models.voxtral import layout as voxtral
from antiphon.models.voxtral.config import VoxtralConfig
from antiphon.nn.cache import KVCache

META = torch.device("meta")
TYPES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.int8: "i8", torch.uint8: "u8", torch.int64: "i64"}
SHARED_BYTES = 99 << 10  # the least that a GPU from sm_80 on gives a block
PUBLISHED = {  # the VAE is float32, and launches none of these kernels
    "moshi": (moshi, MoshiConfig(), moshi.tensor_shapes),
    "voxtral": (voxtral, VoxtralConfig(), voxtral.stored_shapes),
    "voxcpm2": (voxcpm, VoxConfig(vae=VaeConfig(encoder_dim=2, decoder_dim=64)), voxcpm.tensor_shapes),
}


def compile_instead(name, grid, *arguments, **settings):
    kernel = getattr(triton_kernels, name)
    options = {key: settings.pop(key) for key in ("num_warps", "num_stages") if key in settings}
    kinds = [f"*{TYPES[given.dtype]}" if isinstance(given, torch.Tensor) else "i32" for given in arguments]
    signature = dict(zip(kernel.arg_names, kinds + ["constexpr"] * len(settings), strict=True))
    aligned = {(number,): [["tt.divisibility", 16]] for number, kind in enumerate(kinds) if kind != "i32"}
    for arch in (80, 89, 90):
        compiled = triton.compile(ASTSource(kernel, signature, settings, aligned), GPUTarget("cuda", arch, 32), options)
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= SHARED_BYTES, (name, settings, compiled.metadata.shared)
        print(name, arch, compiled.metadata.shared, flush=True)


def attention(heads, kv_heads, head_dim, capacity, window, dtype, count, pins=False, merged=0):
    ring = KVCache(49, 32, kv_heads, capacity, head_dim, dtype, merged).rings[0]
    rows = Rows([Span(0, count, count)]).to(META)
    x, turn = (
        torch.empty(count, (heads + 2 * kv_heads) * head_dim, device=META),
        torch.empty(count, 2, head_dim // 2, device=META),
    )
    ring.store(x, rows, heads, turn)
    ring.attend(x, rows, heads, window, turn if pins else None)


def sample():
    gpu.launch = compile_instead
    with target.using(target.Target(META, attention_kernels=True, matmul_kernel=True)):
        attention(32, 32, 128, 3000, 3000, torch.int8, 1, pins=True)  # Moshi
        attention(32, 8, 128, 1039, 1024, torch.bfloat16, 16)  # Voxtral's decoder, reading its prompt
        attention(32, 32, 64, 813, 750, torch.bfloat16, 4)  # its encoder
        attention(16, 2, 128, 11, None, torch.float32, 11)  # VoxCPM2's solver
        attention(8, 8, 64, 1500, None, torch.bfloat16, 1, merged=64)  # Whisper's decoder, listening
        for precision, rows in (("int8", 1), ("int8", 48), ("int4", 1), ("int4", 160)):
            gpu.Product(torch.empty(4096, 11_264, device=META), precision)(torch.empty(rows, 11_264, device=META))


def weightless(module, shapes):
    """Stands in for the model's largest file, with tensors that have only a shape."""

    class Weightless(Checkpoint):
        def __init__(self, path):
            self._path, self._names, self._unused = path, set(shapes), set(shapes)

        def _read(self, name):
            is_hosts = "ada_rms_norm" in name or "embed_tokens" in name
            return torch.zeros(1, device="cpu" if is_hosts else META).expand(shapes[name])

    return mock.patch(module.__name__.replace("layout", "weights.Checkpoint"), Weightless)


def published(name):
    (module, config, shapes), done = PUBLISHED[name], set()
    with tempfile.TemporaryDirectory() as folder, weightless(module, shapes(config)):
        with mock.patch.object(module, "write_random", lambda path, *_: path.touch()):
            module.write_synthetic(Path(folder), config)
        for options in ({"weights": "bf16"}, {"weights": "int8", "kv": "int8"}, {"weights": "int4"}):
            for kernel, arguments, settings in launches_of(folder, card_gb=84, **options):
                has_prompts = kernel == "attend" and settings["NARROW"]  # which take the larger block of queries
                for own in (settings, settings | {"QUERIES": 64})[: 1 + has_prompts]:
                    if (key := repr((kernel, own, [getattr(given, "dtype", 0) for given in arguments]))) not in done:
                        done.add(key)
                        compile_instead(kernel, None, *arguments, **own)


published(sys.argv[1]) if sys.argv[1:] else sample()
