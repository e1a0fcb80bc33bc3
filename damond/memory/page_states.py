"""Which of each cell's probed pages are resident, and which are far."""

import numpy as np

from damond.kernel import pagemap
from damond.kernel.pagemap import Flags
from damond.memory.cell_arrays import CellArrays
from damond.memory.probes import PROBE_PAGES, count_pages
from damond_policy.arrays import Bools, Ints


class PageStates(CellArrays):
    """A *witness* is the one page of a cell that a prefetch or a mark leaves out for its user."""

    def __init__(self, count: int) -> None:
        self.swapped = np.zeros((count, PROBE_PAGES), bool)
        self.near = np.zeros(count, np.int16)
        """The pages that a pageout would take."""
        self.pinned = np.zeros(count, np.int16)
        """The other resident ones, such as those that several processes map."""
        self.far = np.zeros(count, np.int16)
        self.slow = np.zeros(count, np.int16)
        """On a slow node, and so in none of the counts above."""
        self.witness = np.zeros(count, np.int16)
        """One more than its column; 0 for none."""
        self.probed_s = np.zeros(count)
        self.suspect = np.zeros(count, bool)
        """Whether pages may have come back since the last probe."""

    def absorb(self, index: Ints, flags: Flags, now_s: float) -> tuple[Bools, Bools]:
        """Take in a probe. Returns the pages that came back, and the cells whose witness did."""
        swapped, witness = pagemap.swapped(flags), self.witness[index]
        returned, witnessed = self.swapped[index] & pagemap.present(flags), witness > 0
        self.swapped[index] = swapped
        rows = np.flatnonzero(witnessed)
        columns = witness[rows] - 1
        witnessed[rows] = returned[rows, columns]
        self.witness[index[rows[~swapped[rows, columns]]]] = 0
        returned[rows, columns] = swapped[rows, columns] = False
        self.far[index], self.probed_s[index] = count_pages(swapped), now_s
        self.suspect[index] = False
        return returned, witnessed

    def choose_witnesses(self, index: Ints) -> Bools:
        """The middle one of each cell's swapped pages."""
        seen = np.cumsum(self.swapped[index], axis=1, dtype=np.int16)
        column, any_far = (seen > seen[:, -1:] // 2).argmax(axis=1), seen[:, -1] > 0
        self.witness[index] = np.where(any_far, column + 1, 0)
        return self._is_witness(index)

    def fetched(self, index: Ints) -> None:
        """All but the witnesses are back by our own doing."""
        self.swapped[index] &= self._is_witness(index)

    def _is_witness(self, index: Ints) -> Bools:
        found: Bools = np.arange(1, PROBE_PAGES + 1) == self.witness[index, None]
        return found
