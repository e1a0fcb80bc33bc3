"""Telling whose each region in a kdamond's report is.

The report lists targets in order, but doesn't say where one ends. An address settles that, except
among processes that use the same ones, as forks do. So processes are put in *groups* whose ranges
don't overlap, and each group ends with a marker, which is always reported.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.cells import PAGE_BITS

# A key is a page's number, below that of its group. Addresses have 57 bits at most.
_GROUP_SHIFT = 57 - PAGE_BITS


def _stretches(layout: Sequence[Ints]) -> list[set[int]]:
    """For each process, numbers that it shares with every other whose ranges overlap its own."""
    start, end = np.concatenate(layout).T
    order = start.argsort()
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = (start[order[1:]] >= np.maximum.accumulate(end[order[:-1]])).cumsum()
    cuts = np.cumsum([len(spans) for spans in layout[:-1]], dtype=np.int64)
    return [set(each.tolist()) for each in np.split(numbers, cuts)]


def best_order(layout: Sequence[Ints]) -> list[int]:
    """An order of the processes that needs few groups."""
    depths, ranks = Counter[int](), []
    for own in _stretches(layout) if layout else ():
        ranks.append(rank := max((depths[each] for each in own), default=0))
        for each in own:
            depths[each] = rank + 1
    return sorted(range(len(layout)), key=ranks.__getitem__)


class Groups:
    """For processes' ranges in the order of a kdamond's targets. There must be one at least."""

    def __init__(self, layout: Sequence[Ints]) -> None:
        numbers, number, held = [], 0, set[int]()
        for own in _stretches(layout):
            if not held.isdisjoint(own):
                number, held = number + 1, set()
            held |= own
            numbers.append(number)
        self.ends: list[bool] = (np.diff(numbers, append=number + 1) > 0).tolist()
        """For each process, whether a marker must follow it."""
        groups = np.repeat(numbers, [len(spans) for spans in layout])
        keys = _keys(groups[:, None], np.concatenate(layout))
        self._order = keys[:, 0].argsort()
        self._start, self._end = keys[self._order].T.copy()

    def counts(self, start: Ints, count: Ints, marker: int) -> Floats | None:
        """Each range's count, from the reported regions'. None if they aren't a whole report."""
        marked = start == marker
        if np.count_nonzero(marked) != sum(self.ends):
            return None
        keys = _keys(marked.cumsum(), start)[~marked]
        index = self._end.searchsorted(keys, "right")
        if (index == len(self._end)).any() or (self._start[index] > keys).any():
            return None
        counts = np.zeros(len(self._order), np.float32)
        # Newer kernels split a region that is over a third of all that is watched.
        np.maximum.at(counts, self._order[index], count[~marked].astype(np.float32))
        return counts


def _keys(groups: Ints, addresses: Ints) -> Ints:
    return (groups << _GROUP_SHIFT) + (addresses >> PAGE_BITS)
