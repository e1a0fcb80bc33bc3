"""Pages that a pageout leaves alone for a while: they came back alone, or would not leave."""

import numpy as np

from damond.memory.cell_arrays import CellArrays
from damond.memory.probes import PROBE_PAGES
from damond_policy.arrays import Bools, Ints

AGEING_STEP_S = 10.0
LONE_STEPS, STUCK_STEPS = 30, 6


class Sparing(CellArrays):
    def __init__(self, count: int, aged_s: float) -> None:
        self.aged_s = aged_s
        self._steps_left = np.zeros((count, PROBE_PAGES), np.uint8)

    def spared(self, index: Ints) -> Bools:
        return self._steps_left[index] > 0

    def note_returned(self, index: Ints, returned: Bools, burst: Bools) -> None:
        steps = self._steps_left[index]
        # What came back just before a burst was only its leading edge.
        steps[burst[:, None] & (steps == LONE_STEPS)] = 0
        steps[~burst[:, None] & returned] = LONE_STEPS
        self._steps_left[index] = steps

    def note_stuck(self, index: Ints, stuck: Bools) -> None:
        self._steps_left[index] += (stuck & ~self.spared(index)) * np.uint8(STUCK_STEPS)

    def age(self, now_s: float) -> None:
        if now_s - self.aged_s >= AGEING_STEP_S:
            self.aged_s = now_s
            self._steps_left -= self._steps_left > 0
