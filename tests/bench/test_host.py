"""The benchmark of the host's cost runs every kind of step that it reports."""

import pytest

from antiphon.bench import host
from antiphon.kernels import backend


@pytest.mark.slow
def test_it_times_each_stage_of_each_flagship():
    figures = host.run(dict.fromkeys(host.STREAMS, 3), steps=4)
    backend.start(None)
    stages = "moshi_frame", "voxtral_listen", "voxtral_encode", "voxtral_decode", "voxcpm2_patch", "voxcpm2_decode"
    for stage in stages:
        assert 0 < figures[f"{stage}_ms"] < figures[f"{stage.split('_')[0]}_step_ms_mean"]
