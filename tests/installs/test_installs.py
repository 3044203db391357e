"""Each way of installing, into a clean environment outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.isolation import isolated, obstacle

from antiphon.runtime import registry

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.installs, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("built")
    leavings = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "dist", "__pycache__")
    shutil.copytree(ROOT, folder / "source", ignore=leavings)
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, folder / "source"], check=True)
    return folder


@pytest.mark.parametrize("way", [pytest.param("wheel", marks=pytest.mark.slow), "sdist", "git", "no compiler"])
def test_it_installs_and_then_converses_and_serves_offline(way, built, tmp_path):
    source = f"git+{ROOT.as_uri()}" if way == "git" else next(built.glob("*.whl" if way == "wheel" else "*.tar.gz"))
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    python = tmp_path / "env" / "bin" / "python"

    def run(*command, **variables):
        subprocess.run(command, check=True, cwd=tmp_path, env=clean | variables)

    run(sys.executable, "-m", "venv", "env")
    run(python, "-m", "pip", "install", "-q", "--no-compile", "torch==2.13.0")
    compiler = {"CC": str(tmp_path / "none")} if way == "no compiler" else {}
    run(python, "-m", "pip", "install", "-q", "--no-compile", source, PIP_NO_CACHE_DIR="1", **compiler)
    folders = [registry.locate(name).path for name in ("whisper-tiny", "smollm2", "piper")]
    command = python, shutil.copy(Path(__file__).with_name("use.py"), tmp_path), "plain" if compiler else "C", *folders
    if obstacle():
        run(*command, HF_HUB_OFFLINE="1")
    else:
        run(*isolated(*command))
    shutil.rmtree(tmp_path / "env")  # over a gigabyte
