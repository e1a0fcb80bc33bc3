"""When to mark a cell of shared memory: to page out one page of it, as a witness of its next use.

That shows a use by any process, such as one that lives too briefly to be watched.
"""

import random

import numpy as np

from damond.memory.cell_arrays import CellArrays
from damond_policy.arrays import Ints

MIN_WAIT_S, MAX_WAIT_S = 2.0, 300.0
LASTING_S = 10.0


class Marks(CellArrays):
    def __init__(self, count: int) -> None:
        self.due_s, self._wait_s = np.zeros((2, count))

    def note(self, index: Ints, now_s: float) -> None:
        """A mark costs a fault, so a cell that soon needed another waits twice as long."""
        soon = now_s - self.due_s[index] < LASTING_S
        self._wait_s[index] = (2 * self._wait_s[index] * soon).clip(MIN_WAIT_S, MAX_WAIT_S)
        # Even waits would look like a rhythm.
        stretch = 0.5 + np.frombuffer(random.randbytes(len(index)), np.uint8) / 255
        self.due_s[index] = now_s + self._wait_s[index] * stretch
