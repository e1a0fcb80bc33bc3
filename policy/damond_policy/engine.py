"""The one engine behind the daemon, replay and prediction: an observation in, a plan out."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.budget import SaveGoal, StallBudget
from damond_policy.cells import Cells
from damond_policy.decide import Decider, Limits, Scores
from damond_policy.errors import InputError
from damond_policy.features import COLUMN, Features
from damond_policy.health import Health, SelfCheck
from damond_policy.history import History
from damond_policy.model import Model
from damond_policy.observation import Feedback, Observation
from damond_policy.plan import Notice, Plan
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful
from damond_policy.tier import SimulatedTier

STATE_VERSION = 1
MOVE_COST = 0.1
"""What a round trip to zswap costs, as a share of a refault. It keeps short idles resident."""


class Engine(Stateful):
    """Decides for one target. The same observations and settings always give the same plans.

    `model` and `settings` may be replaced between ticks.
    """

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.history = History()
        self.simulated_tier = SimulatedTier()
        self.self_check = SelfCheck()
        self.stall_budget = StallBudget()
        self.save_goal = SaveGoal()
        self.decider = Decider()

    @property
    def health(self) -> Health:
        """How well the model has been predicting this target."""
        return self.self_check.health

    def step(self, observation: Observation) -> Plan:
        """Learn from one tick, and decide what to move before the next."""
        history, settings = self.history, self.settings
        origin = history.observe(observation)
        if origin is not None:
            for part in (self.simulated_tier, self.self_check, self.decider):
                part.regrid(origin)
        tier = observation.feedback or self.simulated_tier.observe(
            observation, settings.page_cost_s
        )

        features = Features(history)
        rows = features.rows(settings.horizon_s)
        p_hot = self.model.predict(rows)
        health_notice = self.self_check.update(history, p_hot, settings.horizon_s)
        scores = self._scores(features, rows, p_hot)
        limits, budget_notice = self._limits(observation.covered_s, tier, scores.risk)
        pageout, prefetch, protect, refresh, short_of_room = self.decider.decide(
            history, tier, scores, limits, settings
        )
        self.simulated_tier.move(pageout, prefetch)
        return Plan(
            observation.time_s,
            settings.horizon_s,
            observation.cells,
            rows,
            p_hot,
            pageout,
            prefetch,
            protect,
            refresh,
            self.self_check.by_idle_age,
            short_of_room,
            tuple(filter(None, (health_notice, budget_notice))),
        )

    def _scores(self, features: Features, rows: Floats, p_hot: Floats) -> Scores:
        horizon_s = self.settings.horizon_s
        if self.self_check.by_idle_age:
            by_age = horizon_s / (horizon_s + 4 * self.history.idle_s)
            return Scores(by_age, by_age, None)
        # The round trip is spread over the time that the cell is expected to stay out.
        risk = p_hot + MOVE_COST / np.maximum(rows[:, COLUMN["next_in_horizons"]], 1)
        return Scores(p_hot, risk, lambda s, cells: self.model.predict(features.rows(s, cells)))

    def _limits(
        self, elapsed_s: float, tier: Feedback, risk: Floats
    ) -> tuple[Limits, Notice | None]:
        if self.settings.save_share is not None:
            return self._limits_to_save(self.settings.save_share, elapsed_s, tier, risk), None
        budget, share = self.stall_budget, self.settings.stall_share
        was_spent = budget.spent
        budget.update(elapsed_s, tier.stall_s, share)
        limits = Limits(budget.threshold, 0 if budget.spent else math.inf)
        if budget.spent == was_spent:
            return limits, None
        if budget.spent:
            reason = f"paging out stops: stalls passed the budget of {share * 100:g}%"
            return limits, Notice("over_budget", reason)
        return limits, Notice("within_budget", "paging out resumes: stalls are within the budget")

    def _limits_to_save(
        self, share: float, elapsed_s: float, tier: Feedback, risk: Floats
    ) -> Limits:
        goal, size_bytes = self.save_goal, self.history.cells.size_bytes
        used_bytes = (tier.near_share + tier.far_share) * size_bytes
        total_bytes, far_bytes = float(used_bytes.sum()), float((tier.far_share * size_bytes).sum())
        goal.update(elapsed_s, risk, used_bytes)
        warm = total_bytes and self.history.watched_s.max() > self.settings.warmup_s + elapsed_s
        if warm and tier.may_page_out and not self.decider.rate_limited:
            goal.settle(elapsed_s, share, far_bytes / total_bytes)
        return Limits(goal.threshold(share), goal.ceiling(share) * total_bytes - far_bytes)

    def state(self) -> dict[str, np.ndarray]:
        """A copy of everything learned so far, with the cells that it is about."""
        cells = self.history.cells
        layout = np.stack([cells.space, cells.start, cells.end])
        return {"version": np.array(STATE_VERSION), "cells": layout, **super().state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state()` returned. Raises `InputError`, unchanged, if it can't."""
        if "version" not in state or not np.array_equal(state["version"], STATE_VERSION):
            raise InputError(f"the saved history is not of format version {STATE_VERSION}")
        layout = np.asarray(state.get("cells", ()))
        if layout.ndim != 2 or len(layout) != 3 or layout.dtype != np.int64:
            raise InputError("the saved history is damaged: it has no cells")
        cells = Cells(*layout)
        blank = Engine(self.model, self.settings)
        blank.step(Observation(0, 0, cells, np.zeros(len(cells), np.float32)))
        for key, expected in blank.state().items():
            found = np.asarray(state.get(key))
            if found.shape != expected.shape or found.dtype.kind not in "biuf":
                raise InputError(f"the saved history is damaged: {key} doesn't fit its cells")
        super().restore(state)
        self.history.cells = cells
