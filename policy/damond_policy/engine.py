"""The one engine behind the daemon, replay and prediction: an observation in, a plan out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from damond_policy.cells import Cells
from damond_policy.decide.planner import Planner
from damond_policy.errors import InputError
from damond_policy.observation import Observation
from damond_policy.plan import Plan
from damond_policy.predict.health import Health
from damond_policy.predict.history import History
from damond_policy.predict.model import Model
from damond_policy.predict.predictor import Predictor
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful

STATE_VERSION = 2
_SINCE_VERSION = {"planner.stall_budget.": 2}
"""The parts that earlier versions lack. They start blank."""


class Engine(Stateful):
    """Decides for one target. The same observations and settings always give the same plans.

    `model` and `settings` may be replaced between ticks.
    """

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.predictor = Predictor()
        self.planner = Planner()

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
        prediction = self.predictor.step(observation, self.model, self.settings.horizon_s)
        return self.planner.step(prediction, self.settings)

    def state(self) -> dict[str, np.ndarray]:
        """A copy of everything learned so far, with the cells that it is about."""
        cells = self.history.cells
        layout = np.stack([cells.space, cells.start, cells.end])
        return {"version": np.array(STATE_VERSION), "cells": layout, **super().state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state()` returned. Raises `InputError`, unchanged, if it can't."""
        version = np.asarray(state.get("version")).tolist()
        if version not in range(1, STATE_VERSION + 1):
            raise InputError(f"the saved history is not of format version 1 to {STATE_VERSION}")
        layout = np.asarray(state.get("cells", ()))
        if layout.ndim != 2 or len(layout) != 3 or layout.dtype != np.int64:
            raise InputError("the saved history is damaged: it has no cells")
        cells = Cells(*layout)
        blank = Engine(self.model, self.settings)
        blank.step(Observation(0, 0, cells, np.zeros(len(cells), np.float32)))
        state, later = dict(state), tuple(k for k, v in _SINCE_VERSION.items() if v > version)
        for key, expected in blank.state().items():
            if key.startswith(later):
                state[key] = expected
            found = np.asarray(state.get(key))
            if found.shape != expected.shape or found.dtype.kind not in "biuf":
                raise InputError(f"the saved history is damaged: {key} doesn't fit its cells")
        super().restore(state)
        self.history.cells = cells
