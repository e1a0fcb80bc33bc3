"""The seam for kinds of memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from damond.kernel import ranges
from damond.kernel.pagemap import Flags
from damond.kernel.process import Process
from damond.kernel.smaps import Mapping as Entry
from damond_policy.arrays import Bools, Floats, Ints

# Less than this in a MiB, or in a mapping on its own, isn't worth a cell.
MIN_BLOCK_BYTES = 64 << 10
MIN_EXTENT_BYTES = 256 << 10
# Each view costs the access source as much as the cells do.
MAX_VIEWS = 3
_SETTLED_S = 30.0


class View(NamedTuple):
    """Where one process maps an object."""

    process: Process
    start: int = 0
    end: int = 1 << 62
    offset: int = 0
    """The object's own address for `start`."""

    def shows(self, start: Ints, end: Ints) -> Bools:
        """For ranges of the object."""
        return (start >= self.offset) & (end <= self.offset + self.end - self.start)

    def addresses(self, places: Ints) -> Ints:
        return places + (self.start - self.offset)


def best_views(weighted: Iterable[tuple[View, int]]) -> tuple[View, ...]:
    """A few that will last and have the most bytes mapped. Small changes don't alter the choice."""

    def rank(entry: tuple[View, int]) -> tuple[bool, int, int]:
        process = entry[0].process
        return process.age_s() < _SETTLED_S, -(entry[1].bit_length() // 2), process.pid

    return tuple(view for view, _ in sorted(weighted, key=rank)[:MAX_VIEWS])


@dataclass(frozen=True)
class Survey:
    """Where an object's movable memory is. Summed over objects, no page counts twice."""

    pieces: Ints = field(default_factory=lambda: ranges.from_pairs([]))
    """Its populated parts, as ranges that may touch."""
    own_bytes: Floats = field(default_factory=lambda: np.empty(0))
    """For each piece, the memory in it that is this object's alone, resident or not."""
    skipped_bytes: Counter[str] = field(default_factory=Counter)
    """Memory that can't be moved, by cause."""
    hugetlb_bytes: Mapping[int, int] = field(default_factory=dict)
    """By inode, since smaps doesn't divide it among the processes that map it."""
    swap_share: float = 0.0
    """The part of its swapped memory that is left once forks have had theirs."""
    forked: Ints = field(default_factory=lambda: ranges.from_pairs([]))
    """The blocks that are left out because forks share them,"""
    forked_bytes: Floats = field(default_factory=lambda: np.empty(0))
    """and this process's share of what is resident in each."""
    shared_mappings: tuple[Entry, ...] = ()
    """Its mappings of shared memory, which are objects of their own."""

    @cached_property
    def extents(self) -> Ints:
        extents = ranges.joined(self.pieces)
        return extents[extents[:, 1] - extents[:, 0] >= MIN_EXTENT_BYTES]

    @cached_property
    def size_bytes(self) -> int:
        return ranges.size_bytes(self.extents)

    def own_bytes_in(self, spans: Ints) -> Floats:
        """For each range. Within a piece, the memory is taken to be spread evenly."""
        if not len(self.pieces):
            return np.zeros(len(spans))
        total = self.own_bytes.cumsum()
        below = np.column_stack([total - self.own_bytes, total])
        found: Floats = np.diff(np.interp(spans, self.pieces.ravel(), below.ravel())).ravel()
        return found


class MemoryObject(Protocol):
    """Pages that are watched and moved as one address space, as of their last survey.

    Any thread may hold it, since a new survey makes a new object. `pages` are ascending addresses.
    """

    @property
    def space(self) -> int:
        """The number of its address space: see `damond.spaces`."""

    @property
    def process(self) -> Process:
        """The oldest that maps it. The object ends with it."""

    @property
    def views(self) -> tuple[View, ...]:
        """The mappings to watch it through."""

    @property
    def shared(self) -> bool:
        """Whether several processes use it, so that some uses may show in no view."""

    @property
    def cgroup(self) -> Path:
        """Whose limits apply to it."""

    @property
    def survey(self) -> Survey: ...

    @property
    def hold_reason(self) -> str | None:
        """Why none of it may be paged out."""

    def held(self) -> AbstractContextManager[MemoryObject]:
        """The same object, with what it needs for many calls kept open."""

    def page_flags(self, spans: Ints) -> Flags:
        """Where each page of these ranges is now, in pagemap's terms."""

    def far_ranges(self) -> Ints:
        """Where any of it is out of RAM now, inside the survey or not."""

    def far_bytes(self) -> int:
        """The kernel's count of that."""

    def page_out(self, pages: Ints) -> None:
        """Ask the kernel to reclaim these. Only `page_flags` tells which of them left."""

    def begin_fetch(self, spans: Ints) -> None:
        """Ask for the swapped pages of these ranges, in their order, and don't wait for them."""

    def bring_back(self, pages: Ints, witnesses: Ints) -> None:
        """The witnesses must go on reading as swapped until the target uses them."""

    def touch(self, pages: Ints) -> None:
        """Have the kernel take resident pages for recently used."""
