"""When a tick needs no scores and no decision, because nothing has changed and nothing is due."""

import numpy as np

from damond_policy.observation import Feedback, Observation
from damond_policy.predict.predictor import Prediction
from damond_policy.predict.rhythm import LONG_AGO_S
from damond_policy.stateful import Stateful, per_cell, saved

MAX_REST_S = 10.0
_SHARE = 0.5
"""A rest lasts at most this share of the quiet before it, and of the time until something is due."""
_STEADY_TICKS, _STEADY_SHARE = 20, 0.5
"""A resident cell that was used in more than this share of these ticks will stay where it is."""


class Rest(Stateful):
    """The history still takes in every tick, so a rest delays decisions but loses nothing."""

    steady = per_cell("steady", False, bool)
    far_cells = saved("far_cells", 0.0)
    stirred_s = saved("stirred_s", LONG_AGO_S)
    until_s = saved("until_s", LONG_AGO_S)
    rested_s = saved("rested_s", 0.0)
    """The watched time since the last decision, which the next must account for."""

    def covers(self, observation: Observation) -> bool:
        """Its cells must be those of the last decision."""
        return observation.time_s < self.until_s and not self._is_news(observation)

    def _is_news(self, observation: Observation) -> bool:
        if np.count_nonzero(np.greater(observation.accesses > 0, self.steady)):
            return True
        told = observation.feedback
        return told is not None and (told.eventful or told.far_cells != self.far_cells)

    def begin(self, scores: Prediction, tier: Feedback, due_s: float, *, moved: bool) -> None:
        """After a decision. `due_s` is how long it is until the next is known to be needed."""
        history = scores.history
        if moved or self._is_news(scores.observation):
            self.stirred_s = history.time_s
        in_use = history.windows.active_share(_STEADY_TICKS) > _STEADY_SHARE
        self.steady, self.far_cells = in_use & tier.resident, tier.far_cells
        quiet_s = history.watched_s.min(initial=history.time_s - self.stirred_s)
        rest_s = _SHARE * float(
            scores.return_s.min(initial=min(quiet_s, due_s), where=~self.steady)
        )
        self.until_s, self.rested_s = history.time_s + min(rest_s, MAX_REST_S), 0.0
