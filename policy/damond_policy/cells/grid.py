"""Laying a bounded number of cells over populated memory. Bare starts and ends are keys."""

from collections.abc import Mapping

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells import PAGE_BITS, Cells, ranges
from damond_policy.cells.ranges import Ranges
from damond_policy.predict.history import History

MIN_CELL_BYTES = 1 << 20
FIRST_LOOK_S = 60.0
"""Memory counts as used until it has been watched for this long,"""
USED_FOR_S = 9000.0
"""and for this long after an access, which keeps an hourly job's cells fine between its runs."""

# Small enough that idle memory is halved only once all used memory is in the smallest cells.
_IDLE_WEIGHT = 2.0**-32
_LEAST_POPULATED_SHARE = 1 / 8


def share_budget(extents: Mapping[str, Cells], budget: int) -> dict[str, int]:
    """Each target's number of cells. A small target gets all it can use, and large ones the same.

    Every address space takes a cell, so there must be no more of them than `budget`.
    """
    least = {name: len(np.unique(own.space)) for name, own in extents.items()}
    wanted = {name: _finest_count(own) - least[name] for name, own in extents.items()}
    left, counts = budget - sum(least.values()), dict[str, int]()
    for name in sorted(extents, key=lambda name: (wanted[name], name)):
        more = min(wanted[name], left // (len(extents) - len(counts)))
        counts[name], left = least[name] + more, left - more
    return counts


def used_cells(history: History) -> Cells:
    """Where finer cells can pay."""
    lately = history.last_active_s[0] > history.time_s - USED_FOR_S
    return history.cells.take(lately | (history.watched_s < FIRST_LOOK_S))


def lay_out(extents: Cells, count: int, used: Cells) -> Cells:
    """At most `count` cells. Half of them cut `extents` evenly, and the rest go where `used` is.

    A cell reaches from the first to the last populated byte of an aligned block. Alignment keeps it
    in place when the memory around it comes and goes. If the cells are too few to go around the
    holes, some memory is left without one.
    """
    if _finest_count(extents) <= count:
        return _finest(extents)
    spaces, heads = np.unique(extents.space, return_index=True)
    populated = low, high = extents.keys(spaces)
    in_use = used.take(np.isin(used.space, spaces)).keys(spaces)
    start, end = low[heads], np.maximum.reduceat(high, heads)
    for goal, idle_weight in ((count // 2, 1.0), (count, _IDLE_WEIGHT)):
        while len(start) < goal:
            meets_use = np.less(*ranges.overlapped(in_use, start, end))
            weight = np.where(meets_use | _hollow(start, end, populated), 1, idle_weight)
            start, end = _halve_largest(start, end, weight, goal - len(start), populated)
    hollow, (first, last) = _hollow(start, end, populated), _largest_piece(start, end, populated)
    return Cells.of_keys(spaces, np.where(hollow, first, start), np.where(hollow, last, end))


def _hollow(start: Ints, end: Ints, populated: Ranges) -> Bools:
    """Whether a cell is nearly all hole, so that DAMON would sample little else."""
    low, high = populated
    before = np.append(0, (high - low).cumsum())
    first, stop = ranges.overlapped(populated, start, end)
    pages = before[stop] - before[first] - (start - low[first]) - (high[stop - 1] - end)
    hollow: Bools = pages < _LEAST_POPULATED_SHARE * (end - start)
    return hollow


def _largest_piece(start: Ints, end: Ints, populated: Ranges) -> Ranges:
    """Each cell's longest range without a hole."""
    low, high = np.union1d(start, populated[0]), np.union1d(end, populated[1])
    by_cell_then_size = np.lexsort((low - high, start.searchsorted(low, "right")))
    largest = by_cell_then_size[low.searchsorted(start)]
    return low[largest], high[largest]


def _halve_largest(start: Ints, end: Ints, weight: Floats, most: int, populated: Ranges) -> Ranges:
    """Cut up to `most` cells at their most aligned inner address, and drop the hole around it."""
    half = np.int64(1) << np.frexp(start ^ (end - 1))[1] >> 1
    gain = (end - start) * weight * (half >= MIN_CELL_BYTES >> PAGE_BITS)
    chosen = np.flatnonzero(gain > gain.max() / 2)
    chosen = chosen[np.argsort(-gain[chosen], kind="stable")[:most]]
    cut, (low, high) = (end[chosen] - 1) & -half[chosen], populated
    after, stop = ranges.overlapped(populated, cut, cut)
    starts, ends = np.maximum(cut, low[after]), np.minimum(cut, high[stop - 1])
    return np.sort(np.append(start, starts)), np.sort(np.append(end, ends))


def _new_block(cells: Cells) -> Bools:
    """Whether each begins in another block of the smallest size than the one before ends in."""
    new = np.ones(len(cells), bool)
    first, last = cells.start[1:] // MIN_CELL_BYTES, (cells.end[:-1] - 1) // MIN_CELL_BYTES
    new[1:] = (first != last) | (cells.space[1:] != cells.space[:-1])
    return new


def _finest_count(extents: Cells) -> int:
    inner_cuts = (extents.end - 1) // MIN_CELL_BYTES - extents.start // MIN_CELL_BYTES
    return int(inner_cuts.sum() + _new_block(extents).sum())


def _finest(extents: Cells) -> Cells:
    start, end, whose = ranges.cut(extents.start, extents.end, MIN_CELL_BYTES)
    space = extents.space[whose]
    heads = np.flatnonzero(_new_block(Cells(space, start, end)))
    return Cells(space[heads], start[heads], np.maximum.reduceat(end, heads))
