"""From scores to a plan: the half of the engine that holds the budget and knows what is far."""

import math
from dataclasses import replace

from damond_policy.arrays import Floats
from damond_policy.budget import SaveGoal, StallBudget
from damond_policy.decide import Decider, Limits
from damond_policy.observation import Feedback
from damond_policy.plan import Notice, Plan
from damond_policy.predictor import Prediction
from damond_policy.settings import Settings
from damond_policy.stateful import Stateful
from damond_policy.tier import SimulatedTier

_BLIND, _SEES_AGAIN = 0.5, 0.6


class Planner(Stateful):
    """Turns each of a target's predictions into a plan. Several may share one predictor."""

    def __init__(self) -> None:
        super().__init__()
        self.simulated_tier = SimulatedTier()
        self.stall_budget = StallBudget()
        self.save_goal = SaveGoal()
        self.decider = Decider()
        self.blind = False

    def step(self, prediction: Prediction, settings: Settings) -> Plan:
        """Decide what to move before the next tick."""
        observation = prediction.observation
        if prediction.origin is not None:
            for part in (self.simulated_tier, self.save_goal, self.decider):
                part.regrid(prediction.origin)
        tier = observation.feedback or self.simulated_tier.observe(
            observation, settings.page_cost_s
        )
        sight_notice = self._check_sight(prediction.history.watched_share)
        if self.blind:
            tier = replace(tier, may_page_out=False)
        notice = None
        if settings.save_share is None:
            limits, notice = self._within_budget(observation.covered_s, tier, settings.stall_share)
        else:
            limits = self._toward_goal(prediction, tier, settings.save_share, settings.warmup_s)
        choice = self.decider.decide(prediction, tier, limits, settings)
        self.simulated_tier.move(choice.pageout, choice.prefetch)
        return Plan(
            **vars(choice),
            time_s=observation.time_s,
            horizon_s=settings.horizon_s,
            cells=observation.cells,
            features=prediction.features,
            p_hot=prediction.p_hot,
            by_idle_age=prediction.p_within is None,
            notices=tuple(filter(None, (prediction.notice, sight_notice, notice))),
        )

    def _check_sight(self, watched_share: float) -> Notice | None:
        """With most ticks missed, bursts go unseen and prefetches come late."""
        blind = watched_share < (_SEES_AGAIN if self.blind else _BLIND)
        if blind == self.blind:
            return None
        self.blind = blind
        if blind:
            return Notice("missing_ticks", "paging out stops: most of the time goes unwatched")
        return Notice("keeping_time", "paging out resumes: ticks arrive again")

    def _within_budget(
        self, elapsed_s: float, tier: Feedback, share: float
    ) -> tuple[Limits, Notice | None]:
        budget = self.stall_budget
        was_spent = budget.spent
        budget.update(elapsed_s, tier.stall_s, share)
        limits = Limits(budget.threshold, budget.spent, math.inf)
        if budget.spent == was_spent:
            return limits, None
        if budget.spent:
            reason = f"paging out stops: stalls passed the budget of {share * 100:g}%"
            return limits, Notice("over_budget", reason)
        return limits, Notice("within_budget", "paging out resumes: stalls are within the budget")

    def _toward_goal(
        self, prediction: Prediction, tier: Feedback, share: float, warmup_s: float
    ) -> Limits:
        goal, history = self.save_goal, prediction.history
        elapsed_s, size_bytes = prediction.observation.covered_s, history.cells.size_bytes
        used_bytes: Floats = (tier.near_share + tier.far_share) * size_bytes
        total_bytes, far_bytes = float(used_bytes.sum()), float((tier.far_share * size_bytes).sum())
        goal.update(prediction, used_bytes)
        warm = total_bytes and history.watched_s.max() > warmup_s + elapsed_s
        if warm and tier.may_page_out and not self.decider.rate_limited:
            goal.settle(elapsed_s, share, far_bytes / total_bytes)
        return Limits(
            goal.threshold(share), share == 0, goal.ceiling(share) * total_bytes - far_bytes
        )
