"""What this machine has, in the words of a bug report."""

import platform
import re
from importlib import metadata
from pathlib import Path

import psutil
import torch

from antiphon.kernels import backend
from antiphon.kernels.cuda import devices, self_check
from antiphon.loading import memory

_PACKAGES = "antiphon", "torch", "triton", "onnxruntime"


def described(threads: int, *other_packages: str) -> list[str]:
    """Lines that each start with their subject. The kernels must have been started."""
    versions = [*filter(None, map(_version, (*_PACKAGES, *other_packages)))]
    free_gb, total_gb = memory.free_host_bytes() / 1e9, psutil.virtual_memory().total / 1e9
    kernels = f"{backend.name} kernels" if backend.name != backend.PLAIN else f"plain torch: {backend.why_plain()}"
    return [
        f"versions  {', '.join(versions)}",
        f"system    Python {platform.python_version()} on {platform.platform()}",
        f"processor {_processor()}, {threads} threads, {kernels}",
        f"memory    {free_gb:.1f} GB free of {total_gb:.1f}",
        *(f"GPU       {text}" for text in [*map(_gpu, devices.gpus())] or [f"none: {devices.count_in_words()}"]),
    ]


def _version(package: str) -> str | None:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return None


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _gpu(name: str) -> str:
    if why := devices.why_unusable(name):
        return f"{name} is not used: {why}"
    card, checked = torch.cuda.get_device_properties(name), self_check.find(name)
    passed = checked.attention_kernels and checked.matmul_kernel
    kernels = "Triton's kernels pass" if passed else "a kernel FAILED; check Triton and the C compiler"
    sizes = f"{torch.cuda.mem_get_info(name)[0] / 1e9:.1f} GB free of {card.total_memory / 1e9:.1f}"
    return f"{name} {card.name}, sm_{card.major}{card.minor}, CUDA {torch.version.cuda}, {sizes}; {kernels}"
