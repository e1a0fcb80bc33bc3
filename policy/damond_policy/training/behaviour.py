"""How each cell has behaved lately, judged from its accesses and not from the model's features."""

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells import Cells
from damond_policy.predict.history import burst_gap_s
from damond_policy.predict.rhythm import LONG_AGO_S
from damond_policy.stateful import Stateful, per_cell, saved

BEHAVIOURS = ("cold", "hot", "periodic", "scan", "bursty")
_COLD, _HOT, _PERIODIC, _SCAN, _BURSTY = range(len(BEHAVIOURS))

_GAPS = 6
_MEMORY_S = 100.0
_MAX_STEP_S = 3.5


class Behaviours(Stateful):
    """Sorts cells by their last few bursts.

    `hot` is active in 40% of recent ticks. `scan` mostly fires in step after or before its
    neighbours. `periodic` has mostly equal gaps. `cold` is active in under 2% of ticks, with no
    such pattern. `bursty` is the rest.
    """

    time_s = saved("time_s", 0.0)
    active_s = per_cell("active_s", LONG_AGO_S, np.float64)
    burst_s = per_cell("burst_s", LONG_AGO_S, np.float64)
    gaps_s = per_cell("gaps_s", 0, np.float32, _GAPS)
    swept = per_cell("swept", 0, np.uint8)
    """A bit for each of the last bursts: whether it was part of a sweep."""
    use = per_cell("use", 0, np.float32)
    ticks = saved("ticks", 0.0)

    def observe(self, time_s: float, tick_s: float, layout: Cells, active: Bools) -> None:
        """Take in one tick."""
        fade = float(np.exp(-tick_s / _MEMORY_S))
        self.time_s, self.ticks = time_s, self.ticks * fade + 1
        self.use *= fade
        self.use += active
        cells = np.flatnonzero(active)
        fired = cells[time_s - self.active_s[cells] > burst_gap_s(tick_s)]
        self.active_s[cells] = time_s
        if len(fired):
            again = fired[self.burst_s[fired] > LONG_AGO_S]
            self.gaps_s[1:, again] = self.gaps_s[:-1, again]
            self.gaps_s[0, again] = time_s - self.burst_s[again]
            self.burst_s[fired] = time_s
            self.swept[fired] <<= 1
            self._note_sweeps(layout, fired)

    def _note_sweeps(self, layout: Cells, fired: Ints) -> None:
        """Three neighbours that fire one after another are a sweep."""
        for direction in (1, -1):
            chain = layout.step(fired, -direction * np.arange(3)[:, None])
            steps_s = -np.diff(self.burst_s[chain], axis=0)
            in_step = ((steps_s > 0) & (steps_s <= _MAX_STEP_S)).all(axis=0)
            swept = chain[:, in_step]
            self.swept[swept] |= 1

    def of(self, cells: Ints) -> tuple[Ints, Floats]:
        """An index into `BEHAVIOURS` for each cell, and its period, or 0 without one."""
        gaps_s, use = self.gaps_s[:, cells], self.use[cells] / self.ticks
        known = (gaps_s > 0).sum(axis=0)
        usual_s = np.sort(gaps_s, axis=0)[_GAPS - 1 - known // 2, np.arange(len(cells))]
        equal = ((gaps_s > 0) & (np.abs(gaps_s - usual_s) <= 1.5 + 0.05 * usual_s)).sum(axis=0)
        alive = self.time_s - self.burst_s[cells] < 3 * usual_s
        periodic = alive & (equal >= np.maximum(2, 0.6 * known))
        sweeps = np.bitwise_count(self.swept[cells] & (2**_GAPS - 1))
        lately = self.swept[cells] & 0b11 > 0
        scan = alive & lately & (sweeps >= 2) & (usual_s > 20 * _MAX_STEP_S)
        behaviour = np.select(
            [use >= 0.4, scan, periodic, use < 0.02], [_HOT, _SCAN, _PERIODIC, _COLD], _BURSTY
        )
        return behaviour, np.where((behaviour == _SCAN) | (behaviour == _PERIODIC), usual_s, 0)
