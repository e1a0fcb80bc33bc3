"""Listeners that explain plans. SHAP is computed only for what is written or kept."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from damond.audit.log import AuditLog
from damond_policy.model import Model
from damond_policy.plan import Plan
from damond_policy.reasons import Decision, explain

_PER_TICK = 16
_TOP_FEATURES = 6


class Auditor:
    """Writes every decision, as the daemon would."""

    def __init__(self, write: Callable[[bytes], object], model: Model) -> None:
        self._log, self._model = AuditLog(write), model
        sha256 = model.manifest.sha256
        self._log.event("model", sha256=sha256, reason=f"replayed with model {sha256[:12]}")

    def __call__(self, target: str, plan: Plan) -> None:
        for notice in plan.notices:
            self._log.event(notice.event, target=target, reason=notice.reason, time_s=plan.time_s)
        self._log.decisions(target, explain(plan, self._model))


@dataclass(frozen=True)
class _Kept:
    draw: float
    target: str
    decision: Decision


class Sample:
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
