"""What needs no running Ray."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from antiphon import InputError
from antiphon.cluster import app
from antiphon.cluster.scaling import FULLNESS, replicas_wanted


@pytest.mark.parametrize(
    ("fullness", "wanted"), [({"a": 0.7, "b": 0.7}, 2), ({"a": 1, "b": 0.75}, 2.5), ({"a": 0, "gone": 1}, 0), ({}, 3)]
)
def test_replicas_follow_calls_against_capacity(fullness, wanted):
    context = SimpleNamespace(aggregated_metrics={FULLNESS: fullness}, running_replicas="ab", target_num_replicas=3)
    assert replicas_wanted(context)[0] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({}, "key"),
        ({"api_key": "k", "treads": 2}, "treads"),
        ({"api_key": "k", "replicas": 3, "max_replicas": 2}, "less than --replicas"),
        ({"api_key": "k", "device": "cuda:1"}, "Ray gives each replica its GPU"),
        ({"api_key": "k", "limit": ["idle=3"]}, "no limit 'idle'"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(args, cause, monkeypatch):
    monkeypatch.delenv("ANTIPHON_API_KEY", raising=False)
    with pytest.raises(InputError, match=cause):
        app(args)


def test_the_single_server_does_not_import_ray():
    code = "import sys, antiphon.cli.main, antiphon.server.run, antiphon.worker.process; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
