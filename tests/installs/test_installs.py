"""Each way of installing, and each Python, in a clean environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.isolation import isolated, obstacle

from antiphon import registry

HERE, ROOT, UV = Path(__file__).parent, Path(__file__).parents[2], Path(sys.executable).with_name("uv")
CLASSIFIERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
PYTHONS = [classifier.rpartition(" ")[2] for classifier in CLASSIFIERS if "Python ::" in classifier]
LOWEST = PYTHONS[0], "lowest-direct"
pytestmark = [pytest.mark.installs, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("built")
    leavings = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "dist", "__pycache__")
    shutil.copytree(ROOT, folder / "source", ignore=leavings)
    subprocess.run([UV, "build", "-q", "--python", sys.executable, "-o", folder, folder / "source"], check=True)
    return folder


@pytest.fixture
def run(tmp_path):
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    yield lambda *command, **variables: subprocess.run(command, check=True, cwd=tmp_path, env=clean | variables)
    shutil.rmtree(tmp_path / "env", ignore_errors=True)  # gigabytes


def install(run, built, version, resolution, *more):
    """Without the constraints, as a user would. Only requirements that are named directly can be at their lowest."""
    found = subprocess.run([UV, "python", "find", "--system", "--no-project", version], capture_output=True, text=True)
    is_own = sys.version.startswith(f"{version}.")
    if found.returncode and not is_own:
        pytest.skip(f"there is no python{version} on the PATH; `uv python install {version}` gets one")
    run(UV, "venv", "-q", "--python", sys.executable if is_own else found.stdout.strip(), "env")
    wanted = next(built.glob("*.whl")), "-r", ROOT / "pyproject.toml", "--resolution", resolution
    run(UV, "pip", "install", "-q", "--python", "env", *wanted, *more)


def use(run, tmp_path, kernels="C"):
    folders = [registry.locate(name).path for name in ("whisper-tiny", "smollm2", "piper")]
    command = tmp_path / "env/bin/python", shutil.copy(HERE / "use.py", tmp_path), kernels, *folders
    run(*command, HF_HUB_OFFLINE="1") if obstacle() else run(*isolated(*command))


@pytest.mark.parametrize("way", ["sdist", "git", "no compiler"])
def test_pip_installs_it_and_then_it_converses_and_serves_offline(way, built, run, tmp_path):
    source = f"git+{ROOT.as_uri()}" if way == "git" else next(built.glob("*.tar.gz"))
    pip = "env/bin/python", "-m", "pip", "install", "-q", "--no-compile"
    run(sys.executable, "-m", "venv", "env")
    run(*pip, "torch==2.13.0")
    compiler = {"CC": str(tmp_path / "none")} if way == "no compiler" else {}
    run(*pip, source, PIP_NO_CACHE_DIR="1", **compiler)
    use(run, tmp_path, "plain" if compiler else "C")


def test_the_wheel_installs_and_then_converses_and_serves_offline(built, run, tmp_path):
    cpu_builds = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    install(run, built, f"3.{sys.version_info.minor}", "highest", "torch==2.13.0", *cpu_builds)
    use(run, tmp_path)


@pytest.mark.parametrize(("version", "resolution"), [*((version, "highest") for version in PYTHONS), LOWEST])
def test_each_python_converses_with_the_newest_dependencies_and_the_oldest_with_the_lowest(
    version, resolution, built, run, tmp_path
):
    install(run, built, version, resolution)
    use(run, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "resolution"), [(PYTHONS[-1], "highest"), LOWEST])
def test_the_front_end_works_at_both_ends_of_the_range(version, resolution, built, run, tmp_path):
    """It leaves out torch, which is nearly all of an install's size."""
    (tmp_path / "without.txt").write_text("torch\ntorchaudio\n")
    install(run, built, version, resolution, "--excludes", "without.txt")
    run("env/bin/python", HERE / "front_end.py")
