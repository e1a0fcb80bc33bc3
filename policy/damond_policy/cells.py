"""Cells: the fixed address ranges that carry a history."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from damond_policy.arrays import Bools, Ints


@dataclass(frozen=True, eq=False)
class Cells:
    """Disjoint address ranges as int64 arrays, sorted by address space and then by start.

    Observations share one `Cells` object for as long as the layout stays the same.
    """

    space: Ints
    """The address space of each cell: a pid when live, a target's number in a trace."""
    start: Ints
    end: Ints

    @classmethod
    def uniform(cls, count: int, size_bytes: int = 1 << 20) -> Self:
        """`count` adjacent cells of one size, from address 0."""
        start = np.arange(count, dtype=np.int64) * size_bytes
        return cls(np.zeros(count, np.int64), start, start + size_bytes)

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def size_bytes(self) -> Ints:
        return self.end - self.start

    @cached_property
    def follows(self) -> Bools:
        """Whether each cell begins where the one before it ends."""
        follows = np.zeros(len(self), bool)
        follows[1:] = (self.start[1:] == self.end[:-1]) & (self.space[1:] == self.space[:-1])
        return follows

    def origins(self, old: "Cells") -> Ints:
        """For each cell, the index of the cell in `old` whose history it inherits, or -1.

        That is the old cell under its middle or, failing that, the first that overlaps it.
        """
        origin = np.full(len(self), -1)
        for space in np.intersect1d(self.space, old.space):
            mine = slice(*np.searchsorted(self.space, [space, space + 1]))
            first, stop = np.searchsorted(old.space, [space, space + 1])
            start, end = self.start[mine], self.end[mine]
            for point in (start, start + (end - start) // 2):
                found = first + np.searchsorted(old.end[first:stop], point, side="right")
                found = np.minimum(found, stop - 1)
                overlaps = (old.start[found] < end) & (old.end[found] > start)
                origin[mine] = np.where(overlaps, found, origin[mine])
        return origin


def inherit(values: np.ndarray, origin: Ints, fill: float) -> np.ndarray:
    """Carry per-cell values (cells on the last axis) over to a new layout; new cells get `fill`."""
    carried = np.full((*values.shape[:-1], len(origin)), fill, values.dtype)
    known = origin >= 0
    carried[..., known] = values[..., origin[known]]
    return carried
