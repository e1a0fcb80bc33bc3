import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damond_policy.predict.windows import LENGTHS, Windows


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.integers(1, 260))
def test_running_means_equal_the_means_of_the_ticks_that_were_seen(seed, ticks):
    rng = np.random.default_rng(seed)
    seen = rng.random((ticks, 4)) < 0.8
    counts = (rng.integers(0, 21, seen.shape) * (rng.random(seen.shape) < 0.5) * seen).astype("f4")
    windows = Windows()
    windows.regrid(np.full(4, -1))
    for row, row_seen in zip(counts, seen, strict=True):
        windows.push(row, row > 0, row_seen)
    for length in LENGTHS:
        known = np.maximum(seen[-length:].sum(axis=0), 1)
        assert windows.mean(length) == pytest.approx(counts[-length:].sum(axis=0) / known)
        assert windows.active_share(length) == pytest.approx((counts[-length:] > 0).sum(0) / known)
