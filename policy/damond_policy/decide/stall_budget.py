"""Keeping stalls within a budget, by holding the memory that caused them until they are repaid."""

import math

import numpy as np

from damond_policy.arrays import Bools, Floats, where
from damond_policy.decide.placement import MAX_DEARNESS
from damond_policy.observation import Feedback
from damond_policy.predict.features import COLUMN
from damond_policy.predict.predictor import Prediction
from damond_policy.predict.rhythm import LONG_AGO_S
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful, per_cell, saved

STRICTEST, LOOSEST = 0.01, 0.15
"""The threshold with no credit, and with all that can be saved up."""
BLAMELESS = 0.04
"""The least threshold for memory that has a rhythm, or that was never seen in use."""

FIRST_CREDIT_S, _MAX_CREDIT_S = 150.0, 300.0
"""A target starts with the credit of the first, and can save up that of the second."""
_OVERDRAFT_S = 15.0
"""Debt that time repays sooner than this isn't announced."""
_EVENT_S = 60.0
"""Stalls and uses this close together count as one event."""
_LEAST_STALL_S = 1e-4
"""Less than this is rounding."""
_DEARNESS_BYTES = 1 << 20
"""A refault of this size moves the estimate of that halfway."""
_OLDER = 1.25
"""Memory is dormant once it has been idle this many times as long as what stalled."""
_MAX_STRIKES = 1.25
"""A rhythm excuses one whole refault, and a few stray pages."""


class StallBudget(Stateful):
    """Time earns credit, and refaults spend it. All amounts are seconds of stall.

    A cell that refaults owes the whole debt of that moment, and stays in RAM until time has repaid
    as much. So no cell stalls twice on one debt, and cells that didn't stall owe nothing.
    """

    credit_s = saved("credit_s", 0.0)
    spent = saved("spent", False)
    unassigned_s = saved("unassigned_s", 0.0)
    """Stall whose pages are yet to be seen back. Negative if the pages were seen first."""
    chargeable_s = saved("chargeable_s", 0.0)
    """How much more the latest refaults can have cost."""
    dearness = saved("dearness", 1.0)
    avoided_s = saved("avoided_s", 0.0)
    """What the latest uses of held cells would have cost."""
    stalled_age_s = saved("stalled_age_s", 0.0)
    """How long the memory behind the debt had been idle, on average."""
    owed_s = per_cell("owed_s", 0, np.float64)
    refaulted_s = per_cell("refaulted_s", LONG_AGO_S, np.float64)
    strikes = per_cell("strikes", 0, np.float32)
    was_idle_s = per_cell("was_idle_s", 0, np.float64)

    def update(self, prediction: Prediction, tier: Feedback, settings: Settings) -> Floats:
        """Account for one tick. Returns how much longer each cell is to stay for its own stalls."""
        elapsed_s, share = prediction.observation.covered_s, settings.stall_share
        fade = math.exp(-elapsed_s / _EVENT_S)
        earned_s = FIRST_CREDIT_S if prediction.history.windows.ticks == 1 else elapsed_s
        self.credit_s = min(self.credit_s + share * earned_s, share * _MAX_CREDIT_S)
        self.unassigned_s = self.unassigned_s * fade + tier.stall_s
        self.avoided_s *= fade
        self.chargeable_s *= fade
        self.owed_s = np.maximum(self.owed_s - share * elapsed_s, 0)
        self.strikes *= self.owed_s > 0

        wait_s: Floats = self.owed_s
        if self.owed_s.any() or tier.stall_s or tier.returned_share.any():
            foreseen = self._foreseen(prediction, share)
            self._renew(prediction, tier, foreseen, settings)
            self._charge(prediction, tier, foreseen, settings)
            self._charge_late(prediction.history.time_s)
            wait_s = self.owed_s / share * ~(foreseen & (self.strikes <= _MAX_STRIKES))
        self.was_idle_s = prediction.history.idle_s.copy()
        self.spent = self.credit_s < (0 if self.spent else -share * _OVERDRAFT_S)
        return wait_s

    def until_dormant_s(self, prediction: Prediction, share: float) -> Floats | float:
        """In debt, memory that is no older than what stalled waits too, unless it has a rhythm.

        Otherwise a queue, whose memory is always new, could stall for ever.
        """
        if not self.spent:
            return 0.0
        wait_s = _OLDER * self.stalled_age_s - prediction.history.idle_s
        waiting: Floats = wait_s.clip(0, -self.credit_s / share) * ~prediction.timed
        return waiting

    def threshold(self, prediction: Prediction, share: float) -> Floats:
        """The risk below which each cell is paged out."""
        level = max(self.credit_s, 0) / (share * _MAX_CREDIT_S)
        blameless: Bools = prediction.timed | (prediction.history.burst_s == LONG_AGO_S)
        threshold = STRICTEST * math.pow(LOOSEST / STRICTEST, level)
        return np.where(blameless, max(threshold, BLAMELESS), threshold)

    def _foreseen(self, prediction: Prediction, share: float) -> Bools:
        """Whose uses a rhythm foretells so well that it need not be held.

        Being wrong about the rhythm may cost a period's budget on average, and the unexplained
        bursts, one aside, must be too rare to come again while the cell still owes.
        """
        rows, history, owing_s = prediction.features, prediction.history, self.owed_s / share
        sure = owing_s <= np.exp(rows[:, COLUMN["rhythm_evidence"]]) * rows[:, COLUMN["period"]]
        strays = history.rhythms.stray_count.reshape(2, -1).min(axis=0)
        rare = (strays - 1) * owing_s <= history.watched_s
        foreseen: Bools = prediction.timed & sure & rare
        return foreseen

    def _renew(
        self, prediction: Prediction, tier: Feedback, foreseen: Bools, settings: Settings
    ) -> None:
        """A held cell that is used again after a pause would have stalled again."""
        again = where(prediction.history.active & (self.was_idle_s > settings.horizon_s))
        again = again[(self.owed_s[again] > 0) & ~foreseen[again]]
        near_bytes = tier.near_share[again] @ prediction.history.cells.size_bytes[again]
        self.avoided_s += settings.refault_cost_s(near_bytes) * self.dearness
        self.owed_s[again] = np.maximum(self.owed_s[again], self.avoided_s)

    def _charge(
        self, prediction: Prediction, tier: Feedback, foreseen: Bools, settings: Settings
    ) -> None:
        back = where(tier.returned_share > 0)
        if not len(back):
            return
        back_bytes = tier.returned_share[back] * prediction.history.cells.size_bytes[back]
        total_bytes = float(back_bytes.sum())
        nominal_s = settings.refault_cost_s(total_bytes)
        least, *_, most = sorted([1.0, *(each.dearness for each in prediction.observation.tiers)])
        most_s = MAX_DEARNESS * most * nominal_s
        stall_s = min(max(self.unassigned_s, least * nominal_s), most_s)
        self.unassigned_s -= stall_s
        self.chargeable_s += most_s - stall_s
        self.refaulted_s[back] = prediction.history.time_s
        weight = total_bytes / (total_bytes + _DEARNESS_BYTES)
        self.dearness += weight * (stall_s / nominal_s - self.dearness)

        age_s = float(self.was_idle_s[back] @ back_bytes) / total_bytes
        weight = stall_s / (stall_s + max(-self.credit_s, 0))
        self.stalled_age_s += weight * (age_s - self.stalled_age_s)
        self.credit_s -= stall_s
        self.owed_s[back] = self.owed_s[back].clip(min=-self.credit_s)
        self.strikes[back] += tier.returned_share[back] * foreseen[back]

    def _charge_late(self, now_s: float) -> None:
        """A fork's reads are taken as made when it begins, and its stalls show afterwards."""
        if (stall_s := min(self.unassigned_s, self.chargeable_s)) > _LEAST_STALL_S:
            self.unassigned_s -= stall_s
            self.chargeable_s -= stall_s
            self.credit_s -= stall_s
            recent = where(self.refaulted_s > now_s - _EVENT_S)
            self.owed_s[recent] = self.owed_s[recent].clip(min=-self.credit_s)
