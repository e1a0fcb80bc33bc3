"""Finding out which memory compresses by paging out a sample of it, never by reading it.

What zswap can't compress, it writes to the swap device or, since Linux 6.18, keeps at full size.
"""

import math

import numpy as np

from damond.kernel import moves, pagemap, ranges, swap
from damond.kernel.files import PAGE_BYTES
from damond.kernel.process import Process
from damond_policy.arrays import Ints

BLOCK_BYTES = 1 << 20
"""The aligned unit that is sampled, and then moved or left alone."""
SAMPLE_PAGES = (1, 8, 32)
"""The sample grows in these steps, while all of it compresses."""
FIRST_RETRY_S = 3600.0
# A pool that grows by what it is given, to within this, holds it uncompressed.
_AS_IS_TOLERANCE = 0.1


def page_out_if_it_compresses(
    process: Process, pages: Ints, rng: np.random.Generator
) -> tuple[int, bool]:
    """Page out some pages of one block. Returns the bytes that left, and whether they compress."""
    span = ranges.from_pairs([(pages[0], pages[-1] + PAGE_BYTES)])
    index, order = (pages - pages[0]) // PAGE_BYTES, rng.permutation(len(pages))
    moved_bytes, outs, pool_bytes, as_is = 0, swap.SwapOuts.read(), swap.pool_bytes(), True
    for count in (*(n for n in SAMPLE_PAGES if n < len(pages)), len(pages)):
        moves.page_out(process, pages[np.sort(order[:count])])
        left = pages[pagemap.swapped(pagemap.read(process, span))[index]]
        step_bytes, moved_bytes = len(left) * PAGE_BYTES - moved_bytes, len(left) * PAGE_BYTES
        # Other reclaim raises both totals, so it takes both to show that ours went to the disk.
        before, outs = outs, swap.SwapOuts.read()
        to_disk = outs.disk_bytes > before.disk_bytes
        to_disk &= outs.zswap_bytes - before.zswap_bytes < step_bytes
        growth_bytes = swap.pool_bytes() - pool_bytes if as_is else 0
        as_is = as_is and math.isclose(growth_bytes, moved_bytes, rel_tol=_AS_IS_TOLERANCE)
        if to_disk and count > SAMPLE_PAGES[-1]:
            return moved_bytes, False
        if to_disk or (as_is and moved_bytes and count == SAMPLE_PAGES[-1]):
            # The sample is still in RAM, where it may as well be of use.
            moves.touch(process, left)
            return 0, False
    return moved_bytes, True


class Incompressible:
    """One process's blocks that didn't compress. Each is tried again after twice the last wait."""

    def __init__(self) -> None:
        self._waits: dict[int, tuple[float, float]] = {}
        self._blocks: Ints = np.empty(0, np.int64)
        self._review_s = math.inf

    def add(self, blocks: list[int], now_s: float) -> None:
        for block in blocks:
            wait_s = 2 * self._waits[block][1] if block in self._waits else FIRST_RETRY_S
            self._waits[block] = now_s + wait_s, wait_s
            self._review_s = -math.inf

    def blocks(self, now_s: float) -> Ints:
        """The ascending numbers of the blocks to leave alone."""
        if now_s >= self._review_s:
            ends_s = {block: end_s for block, (end_s, _) in self._waits.items() if end_s > now_s}
            self._blocks = np.array(sorted(ends_s), np.int64)
            self._review_s = min(ends_s.values(), default=math.inf)
        return self._blocks
