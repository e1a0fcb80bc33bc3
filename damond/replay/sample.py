"""A sample of a replay's decisions. SHAP is computed only for the ticks that are drawn."""

import random
from dataclasses import dataclass, replace

from damond_policy.decide.reasons import Decision, explain
from damond_policy.plan import Plan
from damond_policy.predict.model import Model

_PER_TICK = 16
_TOP_FEATURES = 6


@dataclass(frozen=True)
class _Kept:
    draw: float
    target: str
    decision: Decision


class DecisionSample:
    """At most `limit` decisions: the largest of a seeded draw of ticks, spread over the trace."""

    def __init__(self, model: Model, limit: int) -> None:
        self._model, self._limit = model, limit
        self._random, self._chance = random.Random(0), 1.0
        self._kept: list[_Kept] = []

    def __call__(self, target: str, plan: Plan) -> None:
        if (draw := self._random.random()) >= self._chance:
            return
        decisions = sorted(explain(plan, self._model), key=lambda each: each.start - each.end)
        self._kept += [_Kept(draw, target, _brief(each)) for each in decisions[:_PER_TICK]]
        while len(self._kept) > self._limit:
            self._chance *= 0.9
            self._kept = [each for each in self._kept if each.draw < self._chance]

    def of(self, target: str) -> list[Decision]:
        """In time order. Each has only its strongest contributions, strongest first."""
        return [each.decision for each in self._kept if each.target == target]


def _brief(decision: Decision) -> Decision:
    effects = decision.contributions
    names = sorted(effects, key=lambda name: -abs(effects[name]))[:_TOP_FEATURES]
    return replace(
        decision,
        features={name: decision.features[name] for name in names},
        contributions={name: effects[name] for name in names},
    )
