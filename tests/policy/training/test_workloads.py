import numpy as np
import pytest

from damond_policy.cells import Cells
from damond_policy.errors import InputError
from damond_policy.training import workloads
from damond_policy.training.behaviour import BEHAVIOURS, Behaviours
from damond_policy.training.splits import FOLDS, blocks, forward_folds
from damond_policy.training.tail import Tail
from damond_policy.training.workloads import Sampling, collect


def test_a_label_is_an_access_after_the_tick_and_within_the_horizon(scene, workload):
    accesses, rows = scene(), workload.rows.at_most(2000)
    for time_s, start, horizon_s, hot in zip(
        rows.time_s, rows.start, rows.horizon_s, rows.hot, strict=True
    ):
        assert time_s + horizon_s <= len(accesses) - 1
        assert hot == accesses[int(time_s) + 1 : int(time_s + horizon_s) + 1, start >> 20].any()


def test_a_long_input_is_sampled_evenly_to_the_limit(scene, workload_of):
    rows = workload_of(scene(ticks=1500), max_rows=1000, for_training=False).rows
    assert 800 < len(rows) <= 1000
    assert np.histogram(rows.time_s, 3, (0, 1500))[0].min() > 0.2 * len(rows)


def test_targets_share_the_rows_and_too_many_are_refused(scene, observations, monkeypatch):
    ticks = [(source, each) for each in observations(scene(ticks=100)) for source in "xyz"]
    found = collect("t", ticks, Sampling(max_rows=900))
    assert [each.name for each in found] == ["t: x", "t: y", "t: z"]
    assert all(0 < len(each.rows) <= 300 for each in found)
    monkeypatch.setattr(workloads, "MAX_TARGETS", 2)
    with pytest.raises(InputError, match="limit of 2 targets"):
        collect("t", ticks, Sampling())


def test_the_tail_keeps_the_newest_ticks_that_fit(scene, observations):
    tail, ticks = Tail(20_000), observations(scene())
    for each in ticks:
        tail.add(each)
    kept = list(tail)
    assert 20 < len(kept) < 100
    for found, given in zip(kept, ticks[-len(kept) :], strict=True):
        assert found.time_s == given.time_s
        assert np.array_equal(found.accesses, given.accesses)


def test_behaviours_are_derived_from_the_accesses(scene, workload_of):
    scan = (np.arange(600)[:, None] - 2 * np.arange(8)) % 100 == 0
    rows = workload_of(np.hstack([scene(ticks=600), scan]), for_training=False).rows
    rows = rows[rows.time_s > 350]
    for block, name in enumerate(["hot", "periodic", "bursty", "cold", "scan"]):
        assert (rows.behaviour[rows.start >> 23 == block] == BEHAVIOURS.index(name)).mean() > 0.85
    assert np.median(rows.period_s[rows.start >> 23 == 4]) == 100


def test_folds_train_on_the_past_and_no_label_reaches_the_scored_rows(workload):
    rows, starts = workload.rows, []
    for fold in forward_folds(rows, 10):
        train, scored = rows[fold.train], rows[fold.held_out]
        starts.append(scored.time_s.min())
        assert (train.time_s + np.maximum(train.horizon_s, 10)).max() < starts[-1]
        assert set(scored.horizon_s) == {10}
    assert len(set(starts)) == FOLDS
    assert starts == sorted(starts)


def test_blocks_score_each_row_once_with_a_gap_on_both_sides(workload):
    rows = workload.rows[workload.rows.at_horizon(10)]
    splits = blocks(rows, 10, 4)
    assert (sum(split.held_out.astype(int) for split in splits) == 1).all()
    for split in splits:
        train_s, scored_s = (np.unique(rows.time_s[mask]) for mask in vars(split).values())
        assert np.abs(train_s[:, None] - scored_s).min() > 10


@pytest.mark.parametrize(("spaces", "swept"), [([1, 1, 1], 1), ([1, 1, 2], 0), ([1, 2, 2], 0)])
def test_bursts_in_two_processes_are_no_sweep(spaces, swept):
    one, behaviours = Cells.uniform(3), Behaviours()
    cells = Cells(np.array(spaces), one.start, one.end)
    behaviours.regrid(np.full(3, -1))
    for tick in range(3):
        behaviours.observe(tick, 1, cells, np.arange(3) == tick)
    assert behaviours.swept.tolist() == 3 * [swept]
