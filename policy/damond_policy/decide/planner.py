"""From scores to a plan: the half of the engine that holds the budget and knows what is far."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.decide.ageing import Ageing, Split
from damond_policy.decide.decider import Decider, Limits, prefetch_threshold
from damond_policy.decide.rest import Rest
from damond_policy.decide.save_goal import SaveGoal
from damond_policy.decide.simulated_tier import SimulatedTier
from damond_policy.decide.stall_budget import BLAMELESS, LOOSEST, StallBudget
from damond_policy.observation import Feedback, Observation
from damond_policy.plan import Choice, Notice, Plan, Step
from damond_policy.predict.history import History
from damond_policy.predict.predictor import Prediction
from damond_policy.settings import MAX_HORIZON_S, Settings
from damond_policy.stateful import Stateful, saved

# Below a half, which is all that kernels before 6.9 show.
_BLIND, _SEES_AGAIN = 0.4, 0.45
# A cell's back-off after three pageouts that came straight back, or moved nothing.
_FUTILE_HORIZONS = 4
REPAID_HORIZONS = 2.0
"""Memory that is due back sooner frees too little to repay compressing it, unless a goal asks."""


class Planner(Stateful):
    """Turns each of a target's predictions into a plan. Several may share one predictor."""

    simulated_tier = saved("simulated_tier", SimulatedTier())
    stall_budget = saved("stall_budget", StallBudget())
    save_goal = saved("save_goal", SaveGoal())
    decider = saved("decider", Decider())
    ageing = saved("ageing", Ageing())
    rest = saved("rest", Rest())
    blind = saved("blind", False)
    _latest: Plan | None = None

    def pass_over(
        self,
        observation: Observation,
        history: History,
        scores: Callable[[], Prediction],
        settings: Settings,
    ) -> Plan:
        """A tick that the rest covers. Its plan has no moves, and the last decision's scores."""
        self.rest.rested_s += observation.covered_s
        if observation.feedback:
            self.decider.note_lateness(history)
            self.ageing.note_samples(history)
        if not (self._latest and self._latest.cells is observation.cells):
            self._latest = self._plan(scores(), Choice.nothing(len(observation.cells)), settings)
        return replace(self._latest, time_s=observation.time_s, notices=(), step=None)

    def step(self, prediction: Prediction, settings: Settings) -> Plan:
        """Decide what to move before the next tick."""
        observation, rested_s = prediction.observation, self.rest.rested_s
        if rested_s:
            observation = replace(observation, covered_s=observation.covered_s + rested_s)
            prediction = replace(prediction, observation=observation)
        if prediction.origin is not None:
            self.regrid(prediction.origin)
        placed = self.decider.placement.tier
        tier = observation.feedback or self.simulated_tier.observe(observation, settings, placed)
        sight_notice = self._check_sight(prediction.history.watched_share)
        if self.blind:
            tier = replace(tier, may_page_out=False, reclaim=tier.reclaim._replace(allowed=False))
        # A simulated tier has no single pages for the kernel to age.
        split = self._split(prediction, tier, settings) if observation.feedback else Split()
        notice = None
        if settings.save_share is None:
            limits, notice = self._within_budget(prediction, tier, settings)
        else:
            limits = self._toward_goal(prediction, tier, settings.save_share, settings.warmup_s)
            if split.stepping:
                # The kernel fills the goal, which mustn't keep what has a rhythm from leaving.
                limits = Limits(
                    np.maximum(limits.threshold, BLAMELESS * prediction.timed),
                    max(limits.prefetch_threshold, prefetch_threshold(BLAMELESS)),
                    limits.lasting_bytes,
                )
        choice = self.decider.decide(prediction, tier, limits, split, settings)
        self.simulated_tier.move(choice.pageout, choice.prefetch)
        step = self._step(prediction, tier, split, settings) if observation.feedback else None
        busy = self.decider.rate_limited or bool(step and step.size_bytes)
        held = self.decider.protected | (self.stall_budget.owed_s > 0)
        self.rest.begin(prediction, tier, choice, held, busy=busy)
        notices = tuple(filter(None, (prediction.notice, sight_notice, notice)))
        self._latest = self._plan(prediction, choice, settings, notices, step)
        return self._latest

    def _plan(
        self,
        prediction: Prediction,
        choice: Choice,
        settings: Settings,
        notices: tuple[Notice, ...] = (),
        step: Step | None = None,
    ) -> Plan:
        observation = prediction.observation
        return Plan(
            **vars(choice),
            time_s=observation.time_s,
            horizon_s=settings.horizon_s,
            cells=observation.cells,
            features=prediction.features,
            p_hot=prediction.p_hot,
            tier=self.decider.placement.tier.copy(),
            tier_names=tuple(each.name for each in observation.tiers),
            by_idle_age=prediction.p_within is None,
            notices=notices,
            step=step,
        )

    def _split(self, prediction: Prediction, tier: Feedback, settings: Settings) -> Split:
        history, decider = prediction.history, self.decider
        out_for_s = np.where(decider.out, history.time_s - decider.paged_out_s, np.inf)
        all_back_s = settings.refault_cost_s(int(history.cells.size_bytes.sum()) + 1)
        budget_price = settings.stall_share / (all_back_s * self.stall_budget.dearness)
        split = self.ageing.split(prediction, tier, out_for_s, budget_price)
        futile = (decider.backoff_s >= _FUTILE_HORIZONS * settings.horizon_s) & ~prediction.timed
        return replace(split, kernels=split.kernels | (futile & split.stepping))

    def _step(
        self, prediction: Prediction, tier: Feedback, split: Split, settings: Settings
    ) -> Step | None:
        decider, untimed = self.decider, ~prediction.timed
        # A cell is backed off if it came straight back, or never left.
        wanted = split.dear | (decider.backoff_s >= settings.horizon_s)
        if settings.save_share is None:
            wanted = (wanted | untimed) & (self.stall_budget.owed_s == 0)
        elif self.save_goal.falls_short:
            wanted |= untimed
        ranges = decider.out & ~split.dear
        return self.ageing.step(prediction, tier, ranges, wanted & ~ranges, settings)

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
        self, prediction: Prediction, tier: Feedback, settings: Settings
    ) -> tuple[Limits, Notice | None]:
        budget, share = self.stall_budget, settings.stall_share
        was_spent = budget.spent
        owing_s = budget.update(prediction, tier, settings)
        brief = prediction.timed & (prediction.return_s < REPAID_HORIZONS * settings.horizon_s)
        # A stall is no reason to bring back memory that had no part in it.
        limits = Limits(
            budget.threshold(prediction, share) * ~brief,
            prefetch_threshold(LOOSEST),
            owing_s=owing_s,
            waiting_s=budget.until_dormant_s(prediction, share),
        )
        if budget.spent == was_spent:
            return limits, None
        if budget.spent:
            reason = f"stalls passed the budget of {share * 100:g}%: what stalled stays in RAM"
            return limits, Notice("over_budget", reason)
        return limits, Notice("within_budget", "stalls are within the budget again")

    def _toward_goal(
        self, prediction: Prediction, tier: Feedback, share: float, warmup_s: float
    ) -> Limits:
        goal, history = self.save_goal, prediction.history
        elapsed_s, size_bytes = prediction.observation.covered_s, history.cells.size_bytes
        used_bytes: Floats = (tier.near_share + tier.far_share) * size_bytes
        far_bytes = float((tier.far_share * size_bytes).sum()) + tier.reclaim.far_bytes
        total_bytes = float(used_bytes.sum()) + tier.reclaim.near_bytes + tier.reclaim.far_bytes
        goal.update(prediction, used_bytes, rested_s := self.rest.rested_s)
        warm = total_bytes and history.watched_s.max() > warmup_s + elapsed_s
        # A shortfall that no threshold could have made up is no debt.
        choosy = min(each.least_idle_s for each in prediction.observation.tiers) >= MAX_HORIZON_S
        if warm and np.any(tier.may_page_out) and not (self.decider.rate_limited or choosy):
            # What has just come back was far throughout the rest.
            was_far_bytes = (
                tier.returned_share @ size_bytes * rested_s / elapsed_s if rested_s else 0
            )
            goal.settle(elapsed_s, share, (far_bytes + was_far_bytes) / total_bytes)
        threshold, lasting_bytes = goal.threshold(share), goal.ceiling(share) * total_bytes
        return Limits(
            threshold if share else 0, prefetch_threshold(threshold), lasting_bytes - far_bytes
        )
