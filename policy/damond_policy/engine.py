"""The one engine behind the daemon, replay and prediction: an observation in, a plan out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from damond_policy.cells import Cells
from damond_policy.decide.planner import Planner
from damond_policy.decide.stall_budget import FIRST_CREDIT_S
from damond_policy.errors import InputError
from damond_policy.observation import Observation
from damond_policy.plan import Plan
from damond_policy.predict.health import Health
from damond_policy.predict.history import History
from damond_policy.predict.model import Model
from damond_policy.predict.predictor import Prediction, Predictor
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful, saved

STATE_VERSION = 2
_ALWAYS_STORED = {
    "predictor.history": """time_s tick_s watched_share accesses active watched_s idle_s burst_s
        last_active_s pause_s gaps_s gap_median_s gap_spread_s sweep_due_s group_bursts
        joined_bursts fading_use fading_time_s windows.ticks windows.ring windows.sums""",
    "predictor.history.rhythms": """period_s due_s missed_after_s jitter_s evidence confidence
        hit_share hits misses_in_a_row stray_s stray_count""",
    "predictor.self_check": """p_hot idle_s watched_s made_s horizon_s counts miscalibration
        by_idle_age""",
    "planner": "blind simulated_tier.far save_goal.risk_bytes save_goal.debt_s save_goal.far_from",
    "planner.decider": """paged_out_s held_until_s refreshed_s backoff_s returned_share out
        protected credit_bytes rate_limited""",
}
"""Every release wrote these, so it is damage if one is missing. Never add to them."""
_REQUIRED = {f"{part}.{key}" for part, keys in _ALWAYS_STORED.items() for key in keys.split()}


class Engine(Stateful):
    """Decides for one target. The same observations and settings always give the same plans.

    `model` and `settings` may be replaced between ticks. `what_ifs` are other goals to plan for
    from the same predictions. They are not saved.
    """

    predictor = saved("predictor", Predictor())
    planner = saved("planner", Planner())

    def __init__(self, model: Model, settings: Settings, what_ifs: Sequence[Settings] = ()) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self._what_ifs = [(Planner(), each) for each in what_ifs]

    @property
    def history(self) -> History:
        """What is remembered of the target's cells."""
        return self.predictor.history

    @property
    def health(self) -> Health:
        """How well the model has been predicting this target."""
        return self.predictor.self_check.health

    def step(self, observation: Observation) -> Plan:
        """Learn from one tick, and decide what to move before the next."""
        return self.step_all(observation)[0]

    def step_all(self, observation: Observation) -> list[Plan]:
        """The same, followed by a plan for each of `what_ifs`."""
        planners = (self.planner, self.settings), *self._what_ifs
        may_rest = not self.predictor.needs_scores(observation)
        origin = self.predictor.observe(observation)
        made: list[Prediction] = []

        def scores() -> Prediction:
            if not made:
                horizon_s = self.settings.horizon_s
                made.append(self.predictor.predict(observation, origin, self.model, horizon_s))
            return made[0]

        return [
            planner.pass_over(observation, self.history, scores, settings)
            if may_rest and planner.rest.covers(observation)
            else planner.step(scores(), settings)
            for planner, settings in planners
        ]

    def would_rest(self, observation: Observation) -> bool:
        """Whether `step` would only learn from this tick. It changes nothing."""
        return not self.predictor.needs_scores(observation) and self.planner.rest.covers(
            observation
        )

    def state(self) -> dict[str, np.ndarray]:
        """A copy of everything learned so far, with the cells that it is about."""
        cells = self.history.cells
        layout = np.stack([cells.space, cells.start, cells.end])
        return {"version": np.array(STATE_VERSION), "cells": layout, **self._dump()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Continue from any release's `state()`. Raises `InputError`, unchanged, if it can't."""
        version = np.asarray(state.get("version")).tolist()
        if version not in range(1, STATE_VERSION + 1):
            raise InputError(f"the saved history is not of format version 1 to {STATE_VERSION}")
        layout = np.asarray(state.get("cells", ()))
        if layout.ndim != 2 or len(layout) != 3 or layout.dtype != np.int64:
            raise InputError("the saved history is damaged: it has no cells")
        cells = Cells(*layout)
        blank = type(self)(self.model, self.settings)
        blank.regrid(np.full(len(cells), -1))
        if version == 1:
            # 0.1.0 and 0.2.0 had another stall budget. This one begins as it does for a new target.
            share = self.settings.stall_share if self.settings.save_share is None else 0.0
            budget = {"credit_s": share * FIRST_CREDIT_S, "spent": False}
            state = {**state, **{f"planner.stall_budget.{k}": v for k, v in budget.items()}}
        arrays = blank._dump()
        for key, default in arrays.items():
            found = np.asarray(state.get(key, None if key in _REQUIRED else default))
            if found.shape != default.shape or not np.can_cast(found, default.dtype, "same_kind"):
                raise InputError(f"the saved history is damaged: {key} doesn't fit its cells")
            arrays[key] = found.astype(default.dtype)
        self._load(arrays)
        self.history.cells = cells
        for planner, _ in self._what_ifs:
            planner.regrid(np.full(len(cells), -1))
