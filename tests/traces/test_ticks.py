import numpy as np
import pytest

from damond.traces.snapshot import Snapshot
from damond.traces.ticks import Ticker
from testkit.traces import as_text, synthetic


def ticks_of(times_s, counts=lambda index: [1], span_s=None):
    ticker, ticks = Ticker(), []
    for index, time_s in enumerate(times_s):
        accesses = np.array(counts(index))
        start = np.arange(len(accesses)) << 20
        snapshot = Snapshot(start * 0, start, start + 4096, accesses, "k", 50 + time_s, span_s)
        ticks += ticker.add(snapshot)
    return ticks + ticker.finish()


def covered(ticks):
    return [round(tick.observation.covered_s, 3) for tick in ticks[1:]]


def test_fast_snapshots_merge_so_that_one_touch_counts_one_and_constant_use_ten():
    ticks = ticks_of(np.arange(21) / 10, lambda index: [20, index == 14, 0])
    assert [tick.observation.accesses.tolist() for tick in ticks[1:]] == [[10, 0, 0], [10, 1, 0]]
    assert covered(ticks) == [1, 1]
    assert [t for tick in ticks for t in tick.snapshot_times_s] == pytest.approx(np.arange(21) / 10)


@pytest.mark.parametrize("interval_s", [0.8, 1.04, 20])
def test_slow_snapshots_pass_through(interval_s):
    ticks = ticks_of(np.arange(4) * interval_s, lambda index: [17])
    assert [tick.observation.accesses.tolist() for tick in ticks] == 4 * [[17]]
    assert covered(ticks) == 3 * [interval_s]


def test_gaps_are_missing_time():
    assert covered(ticks_of([0, 1, 2, 12, 13, 313, 314])) == 6 * [1]
    assert covered(ticks_of([0, 120, 300, 420])) == [1, 1, 1]
    assert covered(ticks_of([0, 10, 20], span_s=0.1)) == [0.1, 0.1]


def test_a_gap_ends_the_tick_before_it():
    ticks = ticks_of([0, 0.1, 0.2, 90, 90.1])
    assert [len(tick.snapshot_times_s) for tick in ticks] == [1, 2, 1, 1]


def test_a_slower_rate_is_soon_believed():
    assert covered(ticks_of([0, 1, 2, 3, 8, 13, 18, 23, 28, 33]))[-2:] == [5, 5]


def test_a_clock_that_stands_still_does_not_grow_a_tick_forever():
    assert max(len(tick.snapshot_times_s) for tick in ticks_of([0] * 600)) <= 256


def test_the_first_half_does_not_depend_on_the_second(read):
    chunks = list(as_text(synthetic(200, 30, adaptive=True, interval_s=0.3)))
    half, whole = read(chunks[:100], ticks=True).items, read(chunks, ticks=True).items
    assert len(half) > 30
    for a, b in zip(half[:-1], whole, strict=False):
        assert a.observation.covered_s == b.observation.covered_s
        assert np.array_equal(a.observation.cells.end, b.observation.cells.end)
        assert np.array_equal(a.observation.accesses, b.observation.accesses)
