"""Steering the threshold toward a share of memory to save."""

import math

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.decide.decider import HYSTERESIS, LEAD_TICKS
from damond_policy.predict.predictor import Prediction
from damond_policy.predict.rhythm import NEVER_S
from damond_policy.stateful import Stateful, per_cell, saved

_BINS, _BINS_PER_E = 640, 40
_LEAST_RISK = math.exp(-_BINS / _BINS_PER_E)
_RISK_MEMORY_S, _YOUTH = 300.0, 4
_REPAY_BY_THRESHOLD_S, _REPAY_BY_CEILING_S = 80.0, 20.0
_SHORT_S = 16.0
_MAX_SAVE_THRESHOLD = 0.35
"""Past this, refaults soar and little more is saved, so a higher goal is left unmet."""


class SaveGoal(Stateful):
    """Finds the steady threshold at which a share of memory is far, on average.

    A steady threshold refaults less than a steady share would: more is out between bursts, and
    less during them. The threshold is read from the recent distribution of risk, and `debt_s`, the
    saving missed so far, corrects it slowly.
    """

    risk_bytes = saved("risk_bytes", np.zeros(_BINS))
    debt_s = saved("debt_s", 0.0)
    far_from = per_cell("far_from", 1, np.float64)

    @property
    def falls_short(self) -> bool:
        """Whether the goal has been missed by more than a rhythm's ups and downs."""
        return self.debt_s > _SHORT_S

    def update(self, prediction: Prediction, size_bytes: Floats, rested_s: float) -> None:
        """Note the lowest threshold at which each cell, of `size_bytes` in use, would be far."""
        history, elapsed_s = prediction.history, prediction.observation.covered_s
        if rested_s:
            self._count(size_bytes * (rested_s / history.tick_s))
        due = prediction.return_s <= (LEAD_TICKS + 1) * history.tick_s
        back_below = prediction.chance / HYSTERESIS * (due | (prediction.return_s >= NEVER_S))
        self.far_from = np.minimum(np.maximum(self.far_from, back_below), prediction.risk)
        self.far_from[history.last_active_s[0] >= history.time_s - rested_s] = 1
        # Risks fall fast while a history is young, so the distribution must forget fast then.
        memory_s = min(1 + history.windows.ticks * history.tick_s / _YOUTH, _RISK_MEMORY_S)
        self.risk_bytes *= math.exp(-elapsed_s / memory_s)
        self._count(size_bytes)

    def _count(self, size_bytes: Floats) -> None:
        bins = np.log(np.maximum(self.far_from, _LEAST_RISK)) * _BINS_PER_E + _BINS
        self.risk_bytes += np.bincount(np.minimum(bins, _BINS - 1).astype(int), size_bytes, _BINS)

    def settle(self, elapsed_s: float, goal_share: float, far_share: float) -> None:
        """Account for a tick in which the goal could have been met."""
        limit_s = 0.4 * _REPAY_BY_THRESHOLD_S
        debt_s = self.debt_s + (goal_share - far_share) * elapsed_s
        self.debt_s = min(max(debt_s, -limit_s), limit_s)

    def threshold(self, goal_share: float) -> float:
        """The risk below which cells are paged out."""
        below = self.risk_bytes.cumsum()
        aim = goal_share + self.debt_s / _REPAY_BY_THRESHOLD_S
        edge = int(below.searchsorted(aim * below[-1])) + 1
        return min(math.exp((edge - _BINS) / _BINS_PER_E), _MAX_SAVE_THRESHOLD)

    def ceiling(self, goal_share: float) -> float:
        """The most that may be far now. Cold cells never return, so an overshoot would last."""
        return goal_share + max(self.debt_s, 0) / _REPAY_BY_CEILING_S
