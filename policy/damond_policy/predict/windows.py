"""A ring buffer of recent counts, with running sums over its last 5, 20 and 100 ticks."""

import numpy as np

from damond_policy.arrays import Bools, Floats
from damond_policy.stateful import Stateful, per_cell, saved

LENGTHS = (5, 20, 100)
RING = max(LENGTHS)
_LENGTHS = np.array(LENGTHS)
# Counts are kept as whole eighths, so that the running sums never drift.
STEPS = 8
_AMOUNT, _ACTIVE, _SEEN = range(3)


class Windows(Stateful):
    """Means over the ticks in which a cell was seen. An unseen tick is left out, not zero."""

    ticks = saved("ticks", 0)
    ring = per_cell("ring", 0, np.uint8, RING, 3)
    sums = per_cell("sums", 0, np.int16, len(LENGTHS), 3)

    def push(self, accesses: Floats, active: Bools, seen: Bools) -> None:
        """Add one tick. Each has a value for each cell, and `accesses` is 0 for an unseen one."""
        self.sums -= self.ring.take((self.ticks - _LENGTHS) % RING, axis=0)
        newest = self.ring[self.ticks % RING]
        newest[_AMOUNT] = np.minimum(accesses * STEPS + 0.5, 255)
        newest[_ACTIVE] = active
        newest[_SEEN] = seen
        self.sums += newest
        self.ticks += 1

    def mean(self, length: int) -> Floats:
        """The mean count."""
        return self._per_seen_tick(length, _AMOUNT) / np.float32(STEPS)

    def active_share(self, length: int) -> Floats:
        """The share of ticks with an access."""
        return self._per_seen_tick(length, _ACTIVE)

    def _per_seen_tick(self, length: int, row: int) -> Floats:
        sums = self.sums[LENGTHS.index(length)]
        mean: Floats = np.divide(sums[row], np.maximum(sums[_SEEN], 1), dtype=np.float32)
        return mean
