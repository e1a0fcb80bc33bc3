from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.observation import Observation
from damond_policy.predict.features import FEATURES, NAMES, Features
from damond_policy.predict.history import History
from damond_policy.predict.rhythm import NEVER_S
from damond_policy.training.simulator import simulate
from tests.policy.scenes import MIB, block, observations


def watch(ticks):
    history = History()
    for observation in ticks:
        history.observe(observation)
    return history


def features_of(history, cell=0, horizon_s=10):
    return dict(zip(NAMES, Features(history).rows(horizon_s)[cell].tolist(), strict=True))


def test_a_periodic_cell_has_the_features_of_their_definitions():
    accesses = sum(block(191, 3, 30, offset, level=6) for offset in range(3))
    found = features_of(watch(observations(accesses)), cell=1)
    expected = {
        "accesses_t": 0,
        "mean_5": 0,
        "mean_20": 0.9,
        "mean_100": 0.66,
        "frac_active_20": 0.15,
        "since_last": 8,
        "est_period": 28,
        "phase": 8 / 28,
        "neighbors_mean_5": 0,
        "until_next": 20,
        "period": 30,
        "since_burst": 10,
        "gap_median": 30,
        "gap_spread": 0,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_periods_are_measured_in_seconds_and_not_in_ticks():
    slow = [
        replace(o, time_s=o.time_s * 1.3, covered_s=1.3) for o in observations(block(106, 1, 20))
    ]
    assert features_of(watch(slow))["until_next"] == pytest.approx(15 * 1.3)


def test_a_long_period_is_found_beneath_a_short_one():
    accesses = block(2095, 1, 20) + block(2095, 1, 523, offset=7)
    assert features_of(watch(observations(accesses)))["until_next"] == pytest.approx(5, abs=0.5)


def test_a_burst_that_sampling_missed_does_not_double_the_period():
    accesses = block(191, 1, 25)
    accesses[150] = 0
    found = features_of(watch(observations(accesses)))
    assert (found["period"], found["until_next"]) == pytest.approx((25, 10))


def test_a_rhythm_that_stopped_is_given_up():
    accesses = block(500, 1, 25)
    accesses[200:] = 0
    assert features_of(watch(observations(accesses)))["until_next"] == NEVER_S


def test_a_cell_borrows_the_rhythm_of_neighbours_that_fire_together():
    accesses = block(195, 9, 40)
    accesses[:, 4] = 0
    assert features_of(watch(observations(accesses)), cell=4)["until_next"] == pytest.approx(6)


def test_a_travelling_scan_is_expected_on_its_first_pass():
    accesses = block(21, 30)
    accesses[np.arange(11) * 2, np.arange(11)] = 1
    assert features_of(watch(observations(accesses)), cell=14)["sweep_due"] == pytest.approx(0.8)


def test_missed_polls_are_neither_idle_time_nor_missed_bursts():
    ticks = observations(block(1011, 1, 25))
    found = features_of(watch(ticks[:206] + ticks[1005:]))
    assert found["since_last"] == 5 + 6
    assert found["until_next"] == pytest.approx(15)


def test_a_cell_that_was_not_seen_does_not_age():
    accesses = block(50, 2)
    accesses[10:, 1] = np.nan
    history = watch(observations(accesses))
    assert [features_of(history, cell)["since_last"] for cell in (0, 1)] == [50, 10]


def test_history_stays_with_its_addresses_when_the_layout_changes():
    history = watch(observations(np.hstack([block(130, 2), block(130, 2, 30)])))
    start = np.array([3, 20]) * MIB
    moved = Cells(np.zeros(2, np.int64), start, start + MIB)
    history.observe(Observation(130, 1, moved, np.zeros(2, np.float32)))
    assert features_of(history, 0)["until_next"] == pytest.approx(20)
    assert features_of(history, 1)["since_last"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_some_rows_equal_the_same_rows_of_all_and_are_finite(seed):
    history, rng = History(), np.random.default_rng(seed)
    for observation in simulate(seed, ticks=250, cells=60):
        history.observe(observation)
        features, cells = Features(history), np.flatnonzero(rng.random(60) < 0.3)
        whole = features.rows(7.0)
        assert np.isfinite(whole).all()
        some = features.rows(np.full(len(cells), 7, np.float32), cells)
        np.testing.assert_allclose(some, whole[cells], rtol=1e-5, atol=1e-6)


def test_the_manual_lists_each_feature_as_it_is_declared():
    manual = (Path(__file__).parents[2] / "docs" / "policy.md").read_text()
    table = "".join(f"| `{f.name}` | {f.unit} | {f.meaning} |\n" for f in FEATURES)
    assert manual.endswith("|---|\n" + table)


@pytest.mark.parametrize("sizes", [(100, 100), (1, 2, 60, 5, 132)])
def test_a_process_has_the_features_that_it_would_have_alone(sizes):
    ticks, alone = list(simulate(3, 300)), Cells.uniform(200)
    for tick, seen in enumerate(ticks):
        seen.accesses[tick % 200] += 1  # A scan that runs up to each boundary.
    cells = Cells(np.arange(len(sizes)).repeat(sizes) + 40, alone.start, alone.end)
    histories = {space: History() for space in cells.by_space}
    layouts = {space: cells.take(own) for space, own in cells.by_space.items()}
    together = History()
    for seen in ticks:
        together.observe(replace(seen, cells=cells))
        for space, own in cells.by_space.items():
            histories[space].observe(
                replace(seen, cells=layouts[space], accesses=seen.accesses[own])
            )
        apart = np.vstack([Features(each).rows(10) for each in histories.values()])
        np.testing.assert_allclose(Features(together).rows(10), apart, rtol=1e-4, atol=1e-5)
