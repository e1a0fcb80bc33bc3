"""Which tier each cell is for. The longer it will stay idle, the dearer a tier is worth it."""

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints, where
from damond_policy.observation import MAX_TIERS, Feedback, TierTerms
from damond_policy.predict.predictor import Prediction
from damond_policy.predict.rhythm import NEVER_S
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful, per_cell, saved

NOWHERE = -1
MAX_DEARNESS = 25.0
"""A refault costs at most this many times what its tier says. More is somebody else's stall."""
_LONG_IDLE_S = (60.0, 3600.0)
"""The bounds on the idle time that a slower tier asks for."""
_PRIOR_BYTES, _MEMORY_BYTES = 1 << 20, 256 << 20
"""A tier's own figure weighs as much as the first. Refaults are forgotten over the second."""


class Placement(Stateful):
    """Measures what each tier's refaults cost, and sets their thresholds from that."""

    tier = per_cell("tier", 0, np.int8)
    """Where each cell was last sent."""
    refaults = saved("refaults", np.zeros((2, MAX_TIERS)))
    """For each tier: bytes, and those bytes times their dearness."""

    def dearness(self, tiers: tuple[TierTerms, ...]) -> Floats:
        """What a refault from each has cost, as a multiple of `page_cost_s`."""
        size_bytes, cost = self.refaults[:, : len(tiers)]
        nominal = np.array([each.dearness for each in tiers])
        found: Floats = (cost + _PRIOR_BYTES * nominal) / (size_bytes + _PRIOR_BYTES)
        return found

    def least_idle_s(self, tiers: tuple[TierTerms, ...], settings: Settings) -> Floats:
        """For each tier. A stall that is ten times as long should be ten times as rare."""
        dearness = self.dearness(tiers)
        idle_s: Floats = (settings.horizon_s * dearness / dearness[0]).clip(*_LONG_IDLE_S)
        idle_s[0] = 0
        if tiers[0].dearness > 1 and settings.save_share is None:
            idle_s[0] = np.clip(settings.horizon_s * dearness[0], *_LONG_IDLE_S)
        return idle_s

    def measure(self, scores: Prediction, told: Feedback, settings: Settings) -> None:
        """Share a tick's stall among the tiers that its refaults came from."""
        tiers = scores.observation.tiers
        np.minimum(self.tier, len(tiers) - 1, out=self.tier)
        if len(back := where(told.returned_share > 0)):
            back_bytes = told.returned_share[back] * scores.history.cells.size_bytes[back]
            back_bytes = np.bincount(self.tier[back], back_bytes, len(tiers))
            dearness = self.dearness(tiers)
            dearness *= told.stall_s / settings.refault_cost_s(back_bytes @ dearness)
            most = [MAX_DEARNESS * each.dearness for each in tiers]
            seen = self.refaults[:, : len(tiers)]
            seen *= np.exp(-back_bytes / _MEMORY_BYTES)
            seen += back_bytes, back_bytes * np.minimum(dearness, most)
        if len(tiers) > 1:
            self.tier[told.far_share == 0] = 0

    def choose(self, scores: Prediction, settings: Settings) -> Ints:
        """For each cell, the slowest tier that is open and worth it, or `NOWHERE`."""
        tiers, history = scores.observation.tiers, scores.history
        best = np.full(len(history.cells), NOWHERE)
        # With no rhythm, memory is expected to stay idle for as long again.
        ahead_s = np.where(scores.return_s < NEVER_S, scores.return_s, history.idle_s).clip(min=0)
        for number, idle_s in enumerate(self.least_idle_s(tiers, settings)):
            # What is prefetched doesn't stall, so it needn't stay for want of a quicker tier.
            suits: Bools = (ahead_s >= idle_s) | (scores.timed & (best == NOWHERE))
            suits &= ahead_s >= tiers[number].least_idle_s
            if closed := tiers[number].closed_spaces:
                suits &= ~np.isin(history.cells.space, closed)
            best[suits] = number
        return best
