"""One source of a trace: its engine and its account."""

from dataclasses import replace

import numpy as np

from damond.replay.forecast import Forecaster
from damond.replay.result import Options
from damond.replay.tiers import TierAccount, TierUse, simulated
from damond.traces import Tick
from damond_policy.decide.placement import Placement
from damond_policy.engine import Engine
from damond_policy.observation import TierTerms
from damond_policy.plan import Plan
from damond_policy.predict.model import Model
from damond_policy.replay.account import Account
from damond_policy.replay.comparison import Charges
from damond_policy.replay.picture import Picture


class Source:
    def __init__(
        self, first: Tick, options: Options, model: Model, picture: Picture | None
    ) -> None:
        self._as_recorded, self._asked = options.as_recorded, options.tiers
        self._recorded: tuple[TierTerms, ...] = ()
        self.tiers: tuple[TierTerms, ...] = ()
        self.tier_account = TierAccount()
        goals = [
            options.settings.model_copy(update={"save_share": s}) for s in options.curve_shares
        ]
        self.engine = Engine(model, options.settings, goals)
        self._follow_settings(first)
        if options.as_recorded and first.state is not None:
            self.engine.restore(first.state)
        self.account = Account(1 + len(goals), self.engine.settings.horizon_s, picture)
        self.forecaster = Forecaster() if first.settings else None
        self.by_idle_age_s = self.watched_s = self.held_byte_s = 0.0

    def step(self, tick: Tick) -> Plan:
        """Decide and account for one tick."""
        self._follow_settings(tick)
        seen = tick.observation
        if seen.tiers != self._recorded:
            self._recorded = seen.tiers
            self.tiers = seen.tiers if self._as_recorded else simulated(seen.tiers, self._asked)
            self.tier_account.use(self.tiers)
        if not self._as_recorded and (seen.feedback or seen.tiers != self.tiers):
            # The feedback answers the live run's moves, not these.
            seen = replace(seen, feedback=None, tiers=self.tiers)
        plan, *others = self.engine.step_all(seen)
        self.account.add(tick.observation, [plan, *others])
        self.tier_account.add(seen, plan, self.account.far)
        if self.forecaster:
            self.forecaster.add(tick, plan)
        self.watched_s += seen.covered_s
        self.by_idle_age_s += seen.covered_s * plan.by_idle_age
        self.held_byte_s += seen.covered_s * plan.held_bytes
        return plan

    def charges(self, use: TierUse) -> Charges:
        """The other policies get the tiers that it ended with."""
        least_idle_s = Placement().least_idle_s(self.tiers, self.engine.settings)
        return Charges(use.dearness, np.array([each.dearness for each in self.tiers]), least_idle_s)

    def _follow_settings(self, tick: Tick) -> None:
        if self._as_recorded and tick.settings:
            self.engine.settings = tick.settings
