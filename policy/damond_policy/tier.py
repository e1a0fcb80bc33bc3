"""A simulated far tier, for replay and dry runs: every move works, and at once."""

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.observation import MIN_BURST, Feedback, Observation
from damond_policy.stateful import Stateful

PAGE_BYTES = 4096


def returned_share(far: np.ndarray, accesses: Floats) -> Floats:
    """The share of each far cell that refaults: all of it in a burst, or just a trickle's pages."""
    share: Floats = far * np.where(accesses >= MIN_BURST, np.float32(1), np.fmax(accesses, 0))
    return share


class SimulatedTier(Stateful):
    """A cell is far from its pageout until its prefetch, or until it is seen accessed."""

    def __init__(self) -> None:
        super().__init__()
        self.far = self.per_cell("far", False, bool)

    def observe(self, observation: Observation, page_cost_s: float) -> Feedback:
        """Bring back what was accessed, and report as a real tier would."""
        returned = returned_share(self.far, observation.accesses)
        self.far &= returned < 1
        far_share = self.far.astype(np.float32)
        pages = float((returned * observation.cells.size_bytes).sum()) / PAGE_BYTES
        return Feedback(1 - far_share, far_share, returned, stall_s=pages * page_cost_s)

    def move(self, pageout: Ints, prefetch: Ints) -> None:
        """Carry out one tick's moves."""
        self.far[pageout] = True
        self.far[prefetch] = False
