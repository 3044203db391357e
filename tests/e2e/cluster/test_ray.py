"""Ray runs only inside a namespace, so `scenes.py` holds the tests proper."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.isolation import isolated, obstacle

SCENES = Path(__file__).with_name("scenes.py")


@pytest.mark.cluster
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_cluster(nodes):
    if reason := obstacle():
        pytest.skip(reason)
    command = isolated(sys.executable, "-m", "pytest", "-x", "-v", "-p", "no:cacheprovider", SCENES)
    assert subprocess.run(command, env=os.environ | {"NODES": str(nodes)}).returncode == 0
