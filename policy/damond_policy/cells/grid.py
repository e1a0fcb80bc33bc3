"""Laying a bounded number of cells over populated memory."""

from collections.abc import Mapping

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints, count_from
from damond_policy.cells import PAGE_BITS, Cells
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
    used_start, used_end = used.take(np.isin(used.space, spaces)).keys(spaces)
    start, end = low[heads], np.maximum.reduceat(high, heads)
    for goal, idle_weight in ((count // 2, 1.0), (count, _IDLE_WEIGHT)):
        while len(start) < goal:
            meets_use = used_start.searchsorted(end) > used_end.searchsorted(start, "right")
            weight = np.where(meets_use | _hollow(start, end, populated), 1, idle_weight)
            start, end = _halve_largest(start, end, weight, goal - len(start), populated)
    hollow, (first, last) = _hollow(start, end, populated), _largest_piece(start, end, populated)
    return Cells.of_keys(spaces, np.where(hollow, first, start), np.where(hollow, last, end))


def _hollow(start: Ints, end: Ints, populated: tuple[Ints, Ints]) -> Bools:
    """Whether a cell is nearly all hole, so that DAMON would sample little else."""
    low, high = populated
    before = np.append(0, (high - low).cumsum())
    first, last = high.searchsorted(start, "right"), low.searchsorted(end) - 1
    pages = before[last + 1] - before[first] - (start - low[first]) - (high[last] - end)
    hollow: Bools = pages < _LEAST_POPULATED_SHARE * (end - start)
    return hollow


def _largest_piece(start: Ints, end: Ints, populated: tuple[Ints, Ints]) -> tuple[Ints, Ints]:
    """Each cell's longest range without a hole."""
    low, high = np.union1d(start, populated[0]), np.union1d(end, populated[1])
    by_cell_then_size = np.lexsort((low - high, start.searchsorted(low, "right")))
    largest = by_cell_then_size[low.searchsorted(start)]
    return low[largest], high[largest]


def _halve_largest(
    start: Ints, end: Ints, weight: Floats, most: int, populated: tuple[Ints, Ints]
) -> tuple[Ints, Ints]:
    """Cut up to `most` cells at their most aligned inner address, and drop the hole around it."""
    half = np.int64(1) << np.frexp(start ^ (end - 1))[1] >> 1
    gain = (end - start) * weight * (half >= MIN_CELL_BYTES >> PAGE_BITS)
    chosen = np.flatnonzero(gain > gain.max() / 2)
    chosen = chosen[np.argsort(-gain[chosen], kind="stable")[:most]]
    cut, (low, high) = (end[chosen] - 1) & -half[chosen], populated
    return (
        np.sort(np.append(start, np.maximum(cut, low[high.searchsorted(cut, "right")]))),
        np.sort(np.append(end, np.minimum(cut, high[low.searchsorted(cut) - 1]))),
    )


def _blocks(extents: Cells) -> tuple[Ints, Ints, Bools]:
    """Each extent's first block of the smallest size, its number of them, and if it shares one."""
    first, last = extents.start // MIN_CELL_BYTES, (extents.end - 1) // MIN_CELL_BYTES
    shares = np.zeros(len(extents), bool)
    shares[1:] = (first[1:] == last[:-1]) & (extents.space[1:] == extents.space[:-1])
    return first, last - first + 1, shares


def _finest_count(extents: Cells) -> int:
    _, blocks, shares = _blocks(extents)
    return int(blocks.sum() - shares.sum())


def _finest(extents: Cells) -> Cells:
    first, blocks, shares = _blocks(extents)
    extent, block = np.arange(len(extents)).repeat(blocks), count_from(first, blocks)
    start = np.maximum(block * MIN_CELL_BYTES, extents.start[extent])
    end = np.minimum((block + 1) * MIN_CELL_BYTES, extents.end[extent])
    heads = np.delete(np.arange(len(extent)), (blocks.cumsum() - blocks)[shares])
    return Cells(extents.space[extent[heads]], start[heads], np.maximum.reduceat(end, heads))
