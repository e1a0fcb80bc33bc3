"""The pages that stand for a cell in pagemap: all of a small cell, four stripes of a large one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from damond.kernel.files import PAGE_BYTES
from damond.kernel.pagemap import EXCLUSIVE, Flags
from damond.memory.objects import MemoryObject
from damond.tiers.ladder import Ladder
from damond.tiers.tier import BLOCK_BYTES
from damond_policy.arrays import Bools, Ints
from damond_policy.cells import Cells

STRIPES, STRIPE_PAGES = 4, 64
PROBE_PAGES = STRIPES * STRIPE_PAGES


@dataclass(frozen=True)
class Probes:
    """A row per cell. Per-page values have `PROBE_PAGES` columns, padded for a small cell."""

    start: Ints
    """The address of each stripe."""
    pages: Ints
    """The length of each stripe."""

    @classmethod
    def over(cls, cells: Cells) -> Self:
        total = (cells.size_bytes // PAGE_BYTES)[:, None]
        stride = -(-total // STRIPES)
        first = np.arange(STRIPES) * stride
        pages = np.clip(total - first, 0, np.minimum(stride, STRIPE_PAGES))
        return cls(cells.start[:, None] + first * PAGE_BYTES, pages)

    def take(self, index: Ints) -> Self:
        return type(self)(self.start[index], self.pages[index])

    def rows(self, of_ranges: Callable[[Ints], Flags]) -> Flags:
        """A value for each page, from a function that takes the ranges."""
        real = self.pages > 0
        spans = np.column_stack([self.start[real], (self.start + self.pages * PAGE_BYTES)[real]])
        if len(found := of_ranges(spans)) < len(self.start) * PROBE_PAGES:
            padded = np.zeros((*self.pages.shape, STRIPE_PAGES), np.uint8)
            padded[np.arange(STRIPE_PAGES) < self.pages[..., None]] = found
            found = padded
        return found.reshape(-1, PROBE_PAGES)

    def read(self, ladder: Ladder, owner: MemoryObject, avoid: Ints) -> Flags:
        """The flags of cells of one object. Pages of the blocks to `avoid` can't move."""
        found = self.rows(partial(ladder.page_flags, owner))
        if len(avoid):
            stripes = found.reshape(-1, STRIPE_PAGES)
            stripes[np.isin(self.start.ravel() // BLOCK_BYTES, avoid)] &= ~np.uint8(EXCLUSIVE)
        return found

    def middles(self) -> Ints:
        """A probed page near the middle of each cell, as a range."""
        start = self.start[:, STRIPES // 2]
        return np.column_stack([start, start + PAGE_BYTES])

    def addresses(self, chosen: Bools) -> Ints:
        """The chosen pages, in ascending order."""
        stripe, page = np.divmod(np.flatnonzero(chosen), STRIPE_PAGES)
        addresses: Ints = self.start.ravel()[stripe] + page * PAGE_BYTES
        return addresses


def count_pages(pages: Bools) -> Ints:
    """Per row. Counting packed bits is several times faster than summing booleans."""
    counts: Ints = np.bitwise_count(np.packbits(pages, axis=1).view(np.uint64)).sum(1, np.int16)
    return counts
