"""The access source's counts, with damond's own touches taken out and what it can't see put in."""

import numpy as np

from damond.access.source import TICK_S
from damond.memory.cell_arrays import CellArrays
from damond_policy.arrays import Bools, Floats, Ints

# A report reaches us up to this long after its tick ended.
REPORT_LAG_S = 0.3


class AccessCorrection(CellArrays):
    def __init__(self, count: int, sample_s: float) -> None:
        self._sample_s = sample_s
        self.was_far = np.zeros(count, bool)
        """Whether it was mostly far at the last tick."""
        self.evidence = np.zeros(count, np.float32)
        """What the pages that came back in this tick, or a fork, are worth as a count."""
        self._own_count = np.zeros(count, np.float32)
        """The most that our own touches can have added to the count,"""
        self._own_ended_s = np.zeros(count)
        self._own_witnessed = np.zeros(count, bool)
        """and whether a real access would show all the same."""

    @property
    def pending(self) -> bool:
        return bool(self._own_count.any())

    def note_touch(self, index: Ints, began_s: float, ended_s: float, witnessed: Bools) -> None:
        # A sample looks at one page of a cell, so each that we spanned may count one.
        self._own_count[index] += 2 + (ended_s - began_s) // self._sample_s
        self._own_ended_s[index], self._own_witnessed[index] = ended_s, witnessed

    def close_tick(self, counts: Floats, is_far: Bools, touching: Bools, end_s: float) -> Floats:
        """The tick's accesses. They are NaN where our own touch may hide a real one."""
        sampled = np.maximum(counts - self._own_count, 0)
        # In a cell that stays far, samples find only the few resident pages, which cost nothing.
        sampled[touching | (self.was_far & is_far)] = 0
        accesses: Floats = np.fmax(sampled, np.minimum(self.evidence, 1))
        masked = touching | ((self._own_count > 0) & ~self._own_witnessed & (counts > 0))
        masked |= np.isnan(sampled)
        accesses[masked & (accesses == 0)] = np.nan
        # On a busy host a report comes later, so a touch that has yet to show still may.
        lag_s = REPORT_LAG_S + TICK_S * (counts == 0)
        self._own_count[self._own_ended_s < end_s - lag_s] = 0
        self.was_far, self.evidence[:] = is_far, 0
        return accesses
