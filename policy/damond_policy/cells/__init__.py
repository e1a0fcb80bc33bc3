"""Cells: the fixed address ranges that carry a history."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints

# A key is a page number with its address space's number above it, so one search covers all spaces.
PAGE_BITS, SPACE_SHIFT = 12, 51
_ONES = np.ones(64, np.float32)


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

    @classmethod
    def of_keys(cls, spaces: Ints, start: Ints, end: Ints) -> Self:
        """The reverse of `keys`: `start` and `end` are keys, and `spaces` the sorted spaces."""
        base = start >> SPACE_SHIFT << SPACE_SHIFT
        pages = start - base, end - base
        return cls(spaces[start >> SPACE_SHIFT], *(page << PAGE_BITS for page in pages))

    def keys(self, spaces: Ints) -> tuple[Ints, Ints]:
        """Starts and ends as keys, with each space numbered by its place in `spaces`."""
        return to_keys(spaces.searchsorted(self.space), self.start, self.end)

    def __len__(self) -> int:
        return len(self.start)

    def same_as(self, other: Cells) -> bool:
        names = "start", "end", "space"
        return self is other or all(np.array_equal(vars(self)[n], vars(other)[n]) for n in names)

    def take(self, index: Ints | Bools | slice) -> Self:
        """Some of the cells, in their order."""
        return type(self)(self.space[index], self.start[index], self.end[index])

    @cached_property
    def by_space(self) -> dict[int, slice]:
        """Where each address space's cells are."""
        spaces, first, counts = np.unique(self.space, return_index=True, return_counts=True)
        places = map(slice, first, first + counts, strict=True)
        return dict(zip(spaces.tolist(), places, strict=True))

    @cached_property
    def _space_rank(self) -> Ints:
        """How many address spaces come before each cell's."""
        return np.unique(self.space, return_inverse=True)[1]

    @cached_property
    def _space_limits(self) -> tuple[Ints, Ints]:
        return self.space.searchsorted(self.space), self.space.searchsorted(self.space, "right") - 1

    def step(self, index: Ints, offset: Ints) -> Ints:
        """The indexes of the cells `offset` on from `index`. They stop where its space does."""
        first, last = self._space_limits
        reached: Ints = np.maximum(index + offset, first[index])
        return np.minimum(reached, last[index])

    def around(self, values: np.ndarray, reach: int) -> Floats:
        """The sum over each cell and `reach` cells, 31 at most, on each side of it in its space."""
        places: Ints | slice = slice(None)
        if len(self.by_space) > 1:
            # Zeros between the spaces keep them apart, and one pass still serves them all.
            places = np.arange(len(self)) + reach * self._space_rank
            spread = np.zeros(places[-1] + 1, np.float32)
            spread[places] = values
            values = spread
        sums = np.correlate(values.astype(np.float32, copy=False), _ONES[: 2 * reach + 1], "full")
        return sums[reach:-reach][places]

    @cached_property
    def size_bytes(self) -> Ints:
        return self.end - self.start

    @cached_property
    def follows(self) -> Bools:
        """Whether each cell begins where the one before it ends."""
        follows = np.zeros(len(self), bool)
        follows[1:] = (self.start[1:] == self.end[:-1]) & (self.space[1:] == self.space[:-1])
        return follows

    def origins(self, old: Cells) -> Ints:
        """For each cell, the index of the cell in `old` whose history it inherits, or -1.

        That is the old cell under its middle or, failing that, the first that overlaps it.
        """
        origin = np.full(len(self), -1)
        for space in self.by_space.keys() & old.by_space.keys():
            mine, theirs = self.by_space[space], old.by_space[space]
            start, end = self.start[mine], self.end[mine]
            for point in (start, start + (end - start) // 2):
                found = theirs.start + old.end[theirs].searchsorted(point, "right")
                found = np.minimum(found, theirs.stop - 1)
                overlaps = (old.start[found] < end) & (old.end[found] > start)
                np.copyto(origin[mine], found, where=overlaps)
        return origin

    def among(self, others: Cells) -> Ints:
        """For each cell, the index of the identical cell in `others`, or -1."""
        origin = self.origins(others)
        if not len(others):
            return origin
        same = (others.start[origin] == self.start) & (others.end[origin] == self.end)
        return np.where(same, origin, -1)


def to_keys(space: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """The keys of the pages that hold these address ranges. `space` must be small numbers."""
    base = space << SPACE_SHIFT
    return base + (start >> PAGE_BITS), base - (-end >> PAGE_BITS)


def inherit(values: np.ndarray, origin: Ints, fill: float) -> np.ndarray:
    """Carry values (cells on the last axis) over by `Cells.origins`; new cells get `fill`."""
    carried = np.full((*values.shape[:-1], len(origin)), fill, values.dtype)
    known = origin >= 0
    carried[..., known] = values[..., origin[known]]
    return carried
