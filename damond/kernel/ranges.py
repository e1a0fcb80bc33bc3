"""Sets of addresses, as sorted and disjoint (start, end) rows of an int64 array."""

from collections.abc import Sequence

import numpy as np

from damond.kernel.files import PAGE_BYTES
from damond_policy.arrays import Bools, Ints, count_from
from damond_policy.cells import Cells


def from_pairs(pairs: Sequence[tuple[int, int]]) -> Ints:
    return np.array(pairs, np.int64).reshape(-1, 2)


def from_pages(addresses: Ints) -> Ints:
    """The runs among ascending page addresses."""
    return joined(np.column_stack([addresses, addresses + PAGE_BYTES]))


def of_cells(cells: Cells) -> Ints:
    return np.column_stack([cells.start, cells.end])


def size_bytes(ranges: Ints) -> int:
    return int((ranges[:, 1] - ranges[:, 0]).sum())


def joined(ranges: Ints) -> Ints:
    """The same addresses, with ranges that touch made into one."""
    if not len(ranges):
        return ranges
    apart = ranges[1:, 0] > ranges[:-1, 1]
    return np.column_stack([ranges[np.r_[True, apart], 0], ranges[np.r_[apart, True], 1]])


def intersection(left: Ints, right: Ints) -> Ints:
    """The addresses in both, cut at every boundary of either."""
    first = np.searchsorted(right[:, 1], left[:, 0], side="right")
    counts = np.searchsorted(right[:, 0], left[:, 1]) - first
    mine, theirs = np.repeat(np.arange(len(left)), counts), count_from(first, counts)
    start = np.maximum(left[mine, 0], right[theirs, 0])
    return np.column_stack([start, np.minimum(left[mine, 1], right[theirs, 1])])


def overlap(left: Ints, right: Ints) -> Bools:
    """For each range on the left, whether it has an address that is on the right too."""
    first = np.searchsorted(right[:, 1], left[:, 0], side="right")
    found: Bools = np.searchsorted(right[:, 0], left[:, 1]) > first
    return found


def cut(ranges: Ints, step: int) -> Ints:
    """The same addresses, cut at every multiple of `step`."""
    first = ranges[:, 0] // step
    counts = (ranges[:, 1] - 1) // step - first + 1
    block = count_from(first, counts) * step
    whole = np.repeat(ranges, counts, axis=0)
    return np.column_stack([np.maximum(whole[:, 0], block), np.minimum(whole[:, 1], block + step)])


def pages(ranges: Ints) -> Ints:
    """The address of every page."""
    counts = (ranges[:, 1] - ranges[:, 0]) // PAGE_BYTES
    return count_from(ranges[:, 0] // PAGE_BYTES, counts) * PAGE_BYTES
