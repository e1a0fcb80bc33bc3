"""The seam for kinds of memory."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from damond.kernel import ranges
from damond.kernel.pagemap import Flags
from damond.kernel.process import Process
from damond_policy.arrays import Floats, Ints

# Less than this in a MiB, or in a mapping on its own, isn't worth a cell.
MIN_BLOCK_BYTES = 64 << 10
MIN_EXTENT_BYTES = 256 << 10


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

    It never changes, so any thread may hold it: a new survey makes a new object.
    """

    @property
    def process(self) -> Process:
        """One that maps it. Addresses are that process's, and moves go through it."""

    @property
    def cgroup(self) -> Path:
        """Whose limits apply to it."""

    @property
    def survey(self) -> Survey: ...

    @property
    def hold_reason(self) -> str | None:
        """Why none of it may be paged out."""

    def page_flags(self, spans: Ints) -> Flags:
        """Where each page of these ranges is now, in pagemap's terms."""

    def far_ranges(self) -> Ints:
        """Where any of it is out of RAM now, inside the survey or not."""

    def far_bytes(self) -> int:
        """The kernel's count of that."""
