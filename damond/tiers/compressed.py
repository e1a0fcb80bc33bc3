"""Tiers that compress pages in RAM.

What doesn't compress is written to a disk, or kept at full size. A sample finds that out, so the
data is never looked at.
"""

import math
import random
from abc import abstractmethod
from pathlib import Path

from damond.kernel import moves
from damond.kernel.files import PAGE_BYTES
from damond.memory.objects import MemoryObject
from damond.tiers.swapped import Reclaimed, SwapTier, swapped
from damond_policy.arrays import Ints

SAMPLE_PAGES = (1, 8, 32)
"""The sample grows in these steps, while all of it compresses."""
# A pool that grows by what it is given, to within this, holds it uncompressed.
_AS_IS_TOLERANCE = 0.1
# The kernel's reclaim can't be given a sample, so it is asked for little at a time.
_RECLAIM_BYTES = 256 << 10


class CompressedTier(SwapTier):
    compresses = True

    @abstractmethod
    def _totals(self) -> tuple[int, int]:
        """The host's running totals of the bytes that the pool took, and that went past it."""

    @abstractmethod
    def _pool_bytes(self) -> int: ...

    def send(self, owner: MemoryObject, pages: Ints) -> tuple[int, bool]:
        order = random.sample(range(len(pages)), min(len(pages), SAMPLE_PAGES[-1]))
        moved_bytes, totals, pool_bytes, as_is = 0, self._totals(), self._pool_bytes(), True
        for count in (*(n for n in SAMPLE_PAGES if n < len(pages)), len(pages)):
            owner.page_out(pages[sorted(order[:count])] if count < len(pages) else pages)
            left = swapped(owner, pages)
            step_bytes, moved_bytes = len(left) * PAGE_BYTES - moved_bytes, len(left) * PAGE_BYTES
            # Other reclaim raises both totals, so it takes both to show that ours went to the disk.
            before, totals = totals, self._totals()
            to_disk = totals[1] > before[1] and totals[0] - before[0] < step_bytes
            growth_bytes = self._pool_bytes() - pool_bytes if as_is else 0
            as_is = as_is and math.isclose(growth_bytes, moved_bytes, rel_tol=_AS_IS_TOLERANCE)
            if to_disk and count > SAMPLE_PAGES[-1]:
                return moved_bytes, False
            if to_disk or (as_is and moved_bytes and count == SAMPLE_PAGES[-1]):
                # The sample is still in RAM, where it may as well be of use.
                owner.bring_back(left, left[:0])
                return 0, False
            if not moved_bytes and count >= SAMPLE_PAGES[1]:
                break  # Other processes map it, and each try makes a page look used.
        return moved_bytes, True

    def reclaim(self, cgroup: Path, size_bytes: int) -> Reclaimed:
        moved_bytes, totals = 0, self._totals()
        for _ in range(parts := -(-size_bytes // _RECLAIM_BYTES)):
            enough = moves.reclaim(cgroup, part_bytes := size_bytes // parts)
            before, totals = totals, self._totals()
            stored_bytes = totals[0] - before[0]
            disk_bytes = (totals[1] - before[1]) * (stored_bytes < part_bytes)
            # The totals are the host's, and the kernel may take up to twice what it is asked for.
            moved_bytes += min(stored_bytes, 2 * part_bytes)
            if disk_bytes or not enough or moved_bytes >= size_bytes:
                return Reclaimed(moved_bytes, min(disk_bytes, 2 * part_bytes), not enough)
        return Reclaimed(moved_bytes, 0, exhausted=False)
