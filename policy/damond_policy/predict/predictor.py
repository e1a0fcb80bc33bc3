"""From observations to scores: the half of the engine that no budget or decision affects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.observation import Observation
from damond_policy.plan import Notice
from damond_policy.predict.features import COLUMN, Features
from damond_policy.predict.health import SelfCheck
from damond_policy.predict.history import History
from damond_policy.predict.model import Model
from damond_policy.predict.rhythm import ESTABLISHED, NEVER_S
from damond_policy.settings import MAX_HORIZON_S
from damond_policy.stateful import Stateful, saved

MOVE_COST = 0.02
"""What a round trip to zswap costs, as a share of a refault. It keeps short idles resident."""


@dataclass(frozen=True)
class Prediction:
    """What is expected of each cell. It holds until the next observation."""

    observation: Observation
    history: History
    origin: Ints | None
    """Where each cell came from, if the layout has just changed."""
    features: Floats
    p_hot: Floats
    """The model's answer."""
    chance: Floats
    """What decisions go by: `p_hot`, or a stand-in from idle age while the model does worse."""
    risk: Floats
    """The cost of having the cell out for a horizon, in refaults. The lowest goes first."""
    return_s: Floats
    """When a rhythm is expected to bring the cell back by itself; `NEVER_S` if none is."""
    p_within: Callable[[float, Ints], Floats] | None
    """The chance of an access within a given time, for some cells. None while idle age decides."""
    notice: Notice | None

    @cached_property
    def timed(self) -> Bools:
        """Whether an established rhythm says when each cell is next used."""
        established = self.features[:, COLUMN["rhythm_evidence"]] >= ESTABLISHED
        timed: Bools = established & (self.return_s < NEVER_S)
        return timed


class Predictor(Stateful):
    """Keeps one target's history, scores it, and checks its own scores."""

    history = saved("history", History())
    self_check = saved("self_check", SelfCheck())

    def step(self, observation: Observation, model: Model, horizon_s: float) -> Prediction:
        """Learn from one tick, and look a horizon ahead."""
        return self.predict(observation, self.observe(observation), model, horizon_s)

    def needs_scores(self, observation: Observation) -> bool:
        """Whether this next tick must be scored, whatever is to be decided."""
        due = self.self_check.is_due(observation.time_s, self.history.tick_s)
        return due or not observation.cells.same_as(self.history.cells)

    def observe(self, observation: Observation) -> Ints | None:
        """Learn from one tick. If the layout changed, returns `Cells.origins`."""
        origin = self.history.observe(observation)
        if origin is not None:
            self.self_check.regrid(origin)
        return origin

    def predict(
        self, observation: Observation, origin: Ints | None, model: Model, horizon_s: float
    ) -> Prediction:
        """Look a horizon ahead from the tick that was just observed."""
        features = Features(self.history)
        rows = features.rows(horizon_s)
        p_hot = model.predict(rows)
        notice = self.self_check.update(self.history, p_hot, horizon_s)
        known = observation, self.history, origin, rows, p_hot
        if self.self_check.by_idle_age:
            by_age = horizon_s / (horizon_s + 4 * self.history.idle_s)
            return Prediction(*known, by_age, by_age, np.full(len(rows), NEVER_S), None, notice)

        def p_within(time_s: float, cells: Ints) -> Floats:
            return model.predict(features.rows(time_s, cells))

        # A cell stays out for a whole tick, so where ticks are longer than the horizon, they count.
        chance, tick_s = p_hot, self.history.tick_s
        if tick_s > horizon_s:
            chance = model.predict(features.rows(min(1.5 * tick_s, MAX_HORIZON_S)))
        # The round trip is spread over the time that the cell is expected to stay out.
        risk = chance + MOVE_COST / np.maximum(rows[:, COLUMN["next_in_horizons"]], 1)
        return Prediction(*known, chance, risk, rows[:, COLUMN["until_next"]], p_within, notice)
