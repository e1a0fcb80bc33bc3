"""Sorted, disjoint ranges of addresses or keys, as an array of starts and one of ends."""

import numpy as np

from damond_policy.arrays import Bools, Ints, count_from

type Ranges = tuple[Ints, Ints]


def overlapped(ranges: Ranges, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """For each start and end, the index of the first range that it overlaps, and past the last."""
    return ranges[1].searchsorted(start, "right"), ranges[0].searchsorted(end)


def inside(points: Ints, low: Ints, high: Ints) -> Ints:
    """The points that lie in a range."""
    return points[low.searchsorted(points, "right") > high.searchsorted(points, "right")]


def cut(low: Ints, high: Ints, step: int) -> tuple[Ints, Ints, Ints]:
    """Cut at each multiple of `step`. Gives each piece's start, end and the index of its range."""
    counts = (high - 1) // step - low // step + 1
    whose, start = np.arange(len(low)).repeat(counts), count_from(low // step, counts) * step
    return np.maximum(start, low[whose]), np.minimum(start + step, high[whose]), whose


def joined(low: Ints, high: Ints, apart: Bools) -> Ranges:
    """Join each range to the next, except where `apart` says."""
    return low[np.append(True, apart)], high[np.append(apart, True)]


def union(start: Ints, end: Ints) -> Ranges:
    """Of ranges that may overlap, in any order."""
    start, end = np.sort(start), np.sort(end)
    return joined(start, end, start[1:] > end[:-1])
