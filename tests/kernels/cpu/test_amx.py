"""The AMX kernels pass the kernels' tests on a processor without AMX, with the tiles emulated."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import antiphon
from antiphon.kernels import backend

HERE = Path(__file__).parent
SOURCES = "avx512", "chain", "layers", "module", "pool", "signs"
LEFT_OUT = "avxvnni", "avx512bw", "avx2"  # each would take half a minute to compile


@pytest.mark.slow
@pytest.mark.skipif(backend.AVAILABLE[0] != "avx512", reason="is for a processor with AVX-512 VNNI and no AMX")
def test_the_kernel_tests_pass(tmp_path):
    kernels = shutil.copytree(Path(antiphon.__file__).parent, tmp_path / "antiphon") / "kernels"
    compiler = ["gcc", "-O2", "-shared", "-fPIC", "-pthread", "-fno-math-errno", f"-I{sysconfig.get_path('include')}"]
    compiler += ["-include", HERE / "amx_in_software.h", *(f"-D{name}_kernels=avx512_kernels" for name in LEFT_OUT)]
    sources = [kernels / "cpu" / "csrc" / f"{name}.c" for name in SOURCES]
    subprocess.run([*compiler, *sources, "-lm", "-o", kernels / "_native.abi3.so"], check=True)
    files = [HERE.parent / f"test_{name}.py" for name in ("linear", "attention", "block")]
    command = [sys.executable, "-m", "pytest", "-rp", "-k", "not avx512 and not plain", *files]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert run.stdout.count("[amx") > 50
