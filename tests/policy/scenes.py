"""Small access patterns, and an engine run over them."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from damond_policy.cells import Cells
from damond_policy.engine import Engine
from damond_policy.observation import Observation
from damond_policy.predict.model import Model
from damond_policy.settings import Settings

MIB = 1 << 20
model = cache(Model.load)


def block(ticks, cells, period=None, offset=0, level=1.0):
    """Cells that are used every `period` ticks, or never."""
    accesses = np.zeros((ticks, cells), np.float32)
    if period:
        accesses[offset::period] = level
    return accesses


def observations(accesses, cells=None):
    cells = cells or Cells.uniform(accesses.shape[1])
    return [Observation(float(tick), 1.0, cells, row) for tick, row in enumerate(accesses)]


@dataclass
class Run:
    plans: list
    far: np.ndarray
    """Per tick and cell: whether it was far when the tick's accesses came."""
    refaults: np.ndarray

    def ticks_of(self, action, cell):
        return [tick for tick, plan in enumerate(self.plans) if cell in getattr(plan, action)]

    def events(self):
        return [notice.event for plan in self.plans for notice in plan.notices]


def run(accesses, engine=None, cell_mib=1, **settings):
    engine = engine or Engine(model(), Settings(**settings))
    plans, far = [], np.zeros(accesses.shape, bool)
    cells = Cells.uniform(accesses.shape[1], cell_mib * MIB)
    for tick, observation in enumerate(observations(accesses, cells)):
        plans.append(engine.step(observation))
        far[tick + 1 : tick + 2] = engine.planner.simulated_tier.far
    return Run(plans, far, far & (accesses > 0))
