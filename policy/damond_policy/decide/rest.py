"""When a tick needs no scores and no decision, because nothing has changed and nothing is due."""

import numpy as np

from damond_policy.arrays import Bools
from damond_policy.observation import Feedback, Observation
from damond_policy.plan import Choice
from damond_policy.predict.features import COLUMN
from damond_policy.predict.history import GROUP_QUORUM, GROUP_REACH
from damond_policy.predict.predictor import Prediction
from damond_policy.predict.rhythm import LONG_AGO_S
from damond_policy.stateful import Stateful, per_cell, saved

MAX_REST_S = 10.0
_SHARE = 0.5
"""A rest lasts at most this share of the quiet before it, and of the time until anything is due."""
_STEADY_TICKS, _STEADY_SHARE = 20, 0.5
"""A resident cell that was used in more than this share of these ticks will stay where it is."""


class Rest(Stateful):
    """The history still takes in every tick, so a rest delays decisions but loses nothing.

    Uses of steady cells don't end it, nor do lone uses of resident cells that nobody waits for.
    """

    steady = per_cell("steady", False, bool)
    minded = per_cell("minded", False, bool)
    far_cells = saved("far_cells", 0.0)
    stirred_s = saved("stirred_s", LONG_AGO_S)
    until_s = saved("until_s", LONG_AGO_S)
    rested_s = saved("rested_s", 0.0)
    """The watched time since the last decision, which the next must account for."""

    def covers(self, observation: Observation) -> bool:
        """Its cells must be those of the last decision."""
        return observation.time_s < self.until_s and not self._is_news(observation)

    def _is_news(self, observation: Observation) -> bool:
        told = observation.feedback
        if told and (told.eventful or told.far_cells != self.far_cells):
            return True
        used = np.greater(observation.accesses > 0, self.steady)
        if not (count := np.count_nonzero(used)):
            return False
        if (
            count >= GROUP_QUORUM
            and observation.cells.around(used, GROUP_REACH).max() >= GROUP_QUORUM
        ):
            return True
        return bool(np.count_nonzero(used & self.minded))

    def begin(
        self, scores: Prediction, tier: Feedback, choice: Choice, held: Bools, *, busy: bool
    ) -> None:
        """After a decision. `held` cells stay until they are used, or for as long as they are."""
        history, features = scores.history, scores.features
        if busy or choice.has_moves or self._is_news(scores.observation):
            self.stirred_s = history.time_s
        in_use = history.windows.active_share(_STEADY_TICKS) > _STEADY_SHARE
        self.steady, self.far_cells = in_use & tier.resident, tier.far_cells
        # With a period shorter than the horizon, a cell is never out between its bursts.
        timed = scores.timed & (features[:, COLUMN["period"]] > features[:, COLUMN["horizon"]])
        self.minded = timed | held | (tier.far_share > 0)
        quiet_s = history.watched_s.min(initial=history.time_s - self.stirred_s)
        rest_s = _SHARE * scores.return_s.min(initial=min(quiet_s, choice.due_s), where=timed)
        self.until_s, self.rested_s = history.time_s + min(float(rest_s), MAX_REST_S), 0.0
