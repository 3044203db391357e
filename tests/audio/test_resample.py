import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly

from antiphon import InputError
from antiphon.audio.resample import Resampler

RATES = [8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000, 176400, 192000]
NOISE = np.random.default_rng(0).uniform(-1, 1, 3001).astype(np.float32)


def test_every_usual_pair_of_rates_equals_scipy():
    for (source, target), length in itertools.product(itertools.product(RATES, RATES), (1, 7, 3001)):
        expected = resample_poly(NOISE[:length].astype(np.float64), target, source, window=("kaiser", 5.0))
        actual = Resampler(source, target).process(NOISE[:length], final=True)
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0, err_msg=f"{source} to {target}")


@given(st.sampled_from(RATES), st.sampled_from(RATES), st.lists(st.sampled_from([0, 1, 2, 13, 160, 999]), max_size=30))
def test_the_output_does_not_depend_on_the_cuts(source, target, sizes):
    resampler = Resampler(source, target)
    cut = [resampler.process(chunk) for chunk in np.split(NOISE, np.cumsum(sizes, dtype=int))]
    cut.append(resampler.process([], final=True))
    resampler.reset()
    np.testing.assert_array_equal(np.concatenate(cut), resampler.process(NOISE, final=True))


@pytest.mark.parametrize(
    ("source", "target", "named"),
    [
        (0, 16000, "0"),
        (-8000, 16000, "-8000"),
        (16000, 10**9, "1000000000"),
        (8000.5, 8000, "8000.5"),
        (191999, 16000, "ratio"),
    ],
)
def test_absurd_rates_are_refused_by_name(source, target, named):
    with pytest.raises(InputError, match=named):
        Resampler(source, target)


@pytest.mark.parametrize("target", [16000, 48000])
def test_misuse_is_refused_and_loses_nothing(target):
    resampler = Resampler(48000, target)
    first = resampler.process(NOISE[:1000])
    for bad, message in [(np.zeros((10, 2)), "mono"), (np.array([np.nan]), "NaN"), (np.array(["a"]), "floating")]:
        with pytest.raises(InputError, match=message):
            resampler.process(bad)
    whole = np.concatenate([first, resampler.process(NOISE[1000:], final=True)])
    np.testing.assert_array_equal(whole, Resampler(48000, target).process(NOISE, final=True))
    assert resampler.process([], final=True).size == 0
    with pytest.raises(InputError, match="reset"):
        resampler.process(NOISE)


def test_scratch_is_reported_truly_and_does_not_grow():
    resampler = Resampler(44100, 16000)
    reported = resampler.scratch_bytes
    tracemalloc.start()
    for _ in range(1000):
        resampler.process(NOISE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert resampler.scratch_bytes == reported
    assert reported / 2 < peak < 1.5 * reported


def test_audio_and_the_front_end_do_not_import_torch():
    modules = "antiphon.audio.decode, antiphon.audio.encode, antiphon.cli.main, antiphon.server.run"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
