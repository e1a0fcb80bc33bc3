"""Sets of addresses, as sorted and disjoint (start, end) rows of an int64 array."""

from collections.abc import Sequence

import numpy as np

from damond.kernel.files import PAGE_BYTES
from damond_policy.arrays import Bools, Ints, count_from
from damond_policy.cells import Cells
from damond_policy.cells import ranges as bounds


def from_pairs(pairs: Sequence[tuple[int, int]]) -> Ints:
    return np.array(pairs, np.int64).reshape(-1, 2)


def from_pages(addresses: Ints) -> Ints:
    """The runs among ascending page addresses."""
    # Every move asks this several times, so it takes as few calls as can be.
    apart = np.ones(len(addresses) + 1, bool)
    apart[1:-1] = addresses[1:] - addresses[:-1] > PAGE_BYTES
    return np.array([addresses[apart[:-1]], addresses[apart[1:]] + PAGE_BYTES]).T


def of_cells(cells: Cells) -> Ints:
    return np.column_stack([cells.start, cells.end])


def size_bytes(ranges: Ints) -> int:
    return int((ranges[:, 1] - ranges[:, 0]).sum())


def joined(ranges: Ints) -> Ints:
    """The same addresses, with ranges that touch made into one."""
    if len(ranges) < 2:
        return ranges
    start, end = ranges[:, 0], ranges[:, 1]
    return np.column_stack(bounds.joined(start, end, start[1:] > end[:-1]))


def intersection(left: Ints, right: Ints) -> Ints:
    """The addresses in both, cut at every boundary of either."""
    first, stop = bounds.overlapped((right[:, 0], right[:, 1]), left[:, 0], left[:, 1])
    counts = stop - first
    mine, theirs = np.repeat(np.arange(len(left)), counts), count_from(first, counts)
    start = np.maximum(left[mine, 0], right[theirs, 0])
    return np.column_stack([start, np.minimum(left[mine, 1], right[theirs, 1])])


def overlap(left: Ints, right: Ints) -> Bools:
    """For each range on the left, whether it has an address that is on the right too."""
    first, stop = bounds.overlapped((right[:, 0], right[:, 1]), left[:, 0], left[:, 1])
    return stop > first


def cut(ranges: Ints, step: int) -> Ints:
    """The same addresses, cut at every multiple of `step`."""
    return np.column_stack(bounds.cut(ranges[:, 0], ranges[:, 1], step)[:2])


def pages(ranges: Ints) -> Ints:
    """The address of every page."""
    counts = (ranges[:, 1] - ranges[:, 0]) // PAGE_BYTES
    return count_from(ranges[:, 0] // PAGE_BYTES, counts) * PAGE_BYTES
