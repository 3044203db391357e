"""Token times from the decoder's attention."""

import numpy as np
import pytest
from scipy.ndimage import median_filter

from antiphon.models.whisper.align import _running_median


@pytest.mark.parametrize("positions", [1, 5, 400])
def test_the_running_median_is_scipys(positions):
    rows = np.random.default_rng(0).normal(size=(30, positions)).astype(np.float32)
    np.testing.assert_array_equal(_running_median(rows), median_filter(rows, (1, 7), mode="nearest"))
