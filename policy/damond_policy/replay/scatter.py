"""Memory that is read a page at a time, and how much of it can stay out of RAM.

A count of 1 is a whole cell read once, or one lucky sample of a trickle. A job reads the cells
next to it too, so the counts that come while those are quiet give the trickle's rate.
"""

import math

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.cells import Cells
from damond_policy.decide.simulated_tier import SimulatedTier
from damond_policy.observation import Observation
from damond_policy.plan import Plan
from damond_policy.predict.features import COLUMN
from damond_policy.predict.rhythm import ESTABLISHED
from damond_policy.stateful import per_cell

RATES_PER_S = 2.0 ** np.arange(-12, 0.5, 0.5)
"""The classes of scattered memory: how often its average page is read."""
_MEMORY_S = 900.0
# Lucky samples are rare, so a cell is judged with this many on each side, by this many samples.
_REACH, _MIN_SAMPLES = 8, 2.5
_EDGE = np.zeros((4, _REACH + 1))
_HOT_SHARE = 0.7  # Of the time. A cell that is used more often stays in RAM.
_TOP_UP_S = 120.0  # How often the decider sends out again what has trickled back.
_CUT_OFFS_PER_S = np.geomspace(1e-6, 10, 200)[:, None]


class Scatter(SimulatedTier):
    """Follows one source's cells under damond's plans."""

    evidence = per_cell("evidence", 0, np.float64, 5)
    was_used = per_cell("was_used", False, bool)
    _cells = Cells.uniform(0)

    def step(self, seen: Observation, plan: Plan) -> Floats:
        """Rows of all, far and refaulted bytes: for the rest, then for each of `RATES_PER_S`."""
        if seen.cells is not self._cells:
            self.regrid(seen.cells.origins(self._cells))
            self._cells = seen.cells
        counts, seen_s = np.fmax(seen.accesses, 0), ~np.isnan(seen.accesses) * seen.covered_s
        used = counts > 0
        # np.pad would take as long as all the rest.
        lately = np.concatenate([[False], used | self.was_used, [False]])
        alone, self.was_used = ~(lately[:-2] | lately[2:]), used
        self.evidence *= math.exp(-seen.covered_s / _MEMORY_S)
        self.evidence += counts * alone, seen_s * alone, counts, seen_s, seen_s * used

        judged = self.evidence[4] < _HOT_SHARE * self.evidence[3]
        judged &= plan.features[:, COLUMN["rhythm_evidence"]] < ESTABLISHED
        sums = np.concatenate([_EDGE, self.evidence[:4] * judged, _EDGE[:, 1:]], 1).cumsum(1)
        lone, lone_s, reads, watched_s = sums[:, 2 * _REACH + 1 :] - sums[:, : len(used)]
        scattered = judged & (lone >= _MIN_SAMPLES) & (2 * lone * watched_s >= reads * lone_s)
        rate = reads / np.maximum(watched_s, 1)
        kind = scattered * RATES_PER_S.searchsorted(rate / 2**0.25).clip(max=len(RATES_PER_S) - 1)
        shares = 1, self.far.copy(), self.far * counts.clip(0, 1)
        self.refault(seen.accesses)
        self.move(plan.pageout, plan.prefetch)
        sizes, classes = seen.own_bytes, len(RATES_PER_S) + 1
        return np.array([np.bincount(kind + scattered, sizes * each, classes) for each in shares])


def after_refill(far_bytes: Floats) -> float:
    """What stays out of each class's paged-out cells, on average, as their pages trickle back."""
    reads = RATES_PER_S * _TOP_UP_S
    return float(far_bytes @ (-np.expm1(-reads) / reads))


def coldest_bytes(size_bytes: Floats, refault_bytes_per_s: float, skew: float) -> float:
    """How much of the classes can be out at this rate of refaults, the least read pages first.

    The coldest share `x` of a cell's pages is taken to get `x ** skew` of its reads.
    """
    share = np.minimum(_CUT_OFFS_PER_S / (skew * RATES_PER_S), 1) ** (1 / (skew - 1))
    cost = share**skew @ (size_bytes * RATES_PER_S)
    return float(np.interp(refault_bytes_per_s, cost, share @ size_bytes, left=0))
