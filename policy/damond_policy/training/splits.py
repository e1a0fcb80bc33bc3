"""Splits in time. Each workload is cut at the same shares of its own rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Bools, Floats
from damond_policy.training.workloads import WorkloadRows

FOLDS = 4
TEST_SHARE = 0.25


@dataclass(frozen=True)
class Split:
    """Masks of the rows to train on and of those to score."""

    train: Bools
    held_out: Bools


def time_at(rows: WorkloadRows, share: float, horizon_s: float) -> Floats:
    """For each row, the time by which `share` of its workload's scored rows have passed."""
    scored = rows.at_horizon(horizon_s)
    times_s = np.full(rows.workload.max(initial=0) + 1, np.inf)
    for workload in np.unique(rows.workload[scored]) if share < 1 else ():
        own_s = rows.time_s[scored & (rows.workload == workload)]
        times_s[workload] = np.quantile(own_s, share, method="lower")
    by_row_s: Floats = times_s[rows.workload]
    return by_row_s


def split_between(
    rows: WorkloadRows, start_s: Floats, end_s: Floats | float, horizon_s: float
) -> Split:
    """Score a window, and train on the rows whose labels are settled before it begins."""
    train = rows.time_s + np.maximum(rows.horizon_s, horizon_s) < start_s
    inside = (rows.time_s >= start_s) & (rows.time_s < end_s)
    return Split(train, inside & rows.at_horizon(horizon_s))


def _windows(rows: WorkloadRows, count: int, horizon_s: float) -> Iterator[tuple[Floats, Floats]]:
    for block in range(count):
        yield time_at(rows, block / count, horizon_s), time_at(rows, (block + 1) / count, horizon_s)


def forward_folds(rows: WorkloadRows, horizon_s: float) -> list[Split]:
    """`FOLDS` folds in time order, each trained on all that came before it."""
    windows = _windows(rows, FOLDS + 1, horizon_s)
    return [split_between(rows, *window, horizon_s) for window in windows][1:]


def blocks(rows: WorkloadRows, horizon_s: float, count: int) -> list[Split]:
    """Every row is scored once, by what came before and after its block, less a gap each side."""
    splits = []
    for start_s, end_s in _windows(rows, count, horizon_s):
        split = split_between(rows, start_s, end_s, horizon_s)
        splits.append(Split(split.train | (rows.time_s >= end_s + horizon_s), split.held_out))
    return splits
