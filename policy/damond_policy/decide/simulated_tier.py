"""A simulated far tier, for replay and dry runs: every move works, and at once."""

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.observation import MIN_BURST, Feedback, Observation
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful, per_cell


def returned_share(far: np.ndarray, accesses: Floats) -> Floats:
    """The share of each far cell that refaults: all of it in a burst, or just a trickle's pages."""
    share: Floats = far * np.where(accesses >= MIN_BURST, np.float32(1), np.fmax(accesses, 0))
    return share


class SimulatedTier(Stateful):
    """A cell is far from its pageout until its prefetch, or until it is seen accessed."""

    far = per_cell("far", False, bool)

    def observe(self, observation: Observation, settings: Settings, placed: Ints) -> Feedback:
        """Bring back what was accessed, and report as real tiers would. `placed` says which."""
        returned = returned_share(self.far, observation.accesses)
        self.refault(observation.accesses)
        own = np.float32(1) if observation.own_share is None else observation.own_share
        far_share, returned = self.far * own, returned * own
        dearness = np.take([each.dearness for each in observation.tiers], placed, mode="clip")
        stall_s = settings.refault_cost_s((returned * observation.cells.size_bytes) @ dearness)
        return Feedback(own - far_share, far_share, returned, stall_s)

    def refault(self, accesses: Floats) -> None:
        """Bring back the cells whose counts show a use. The old `far` is left as it was."""
        self.far = self.far & ~(accesses >= MIN_BURST)

    def move(self, pageout: Ints, prefetch: Ints) -> None:
        """Carry out one tick's moves, given as indexes of cells."""
        self.far[pageout] = True
        self.far[prefetch] = False
