"""One source of a trace: its engine and its account."""

from dataclasses import replace

from damond.replay.forecast import Forecaster
from damond.replay.result import Options
from damond.traces import Tick
from damond_policy.engine import Engine
from damond_policy.plan import Plan
from damond_policy.predict.model import Model
from damond_policy.replay.account import Account
from damond_policy.replay.picture import Picture


class Source:
    def __init__(
        self, first: Tick, options: Options, model: Model, picture: Picture | None
    ) -> None:
        self._as_recorded = options.as_recorded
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
        if seen.feedback and not self._as_recorded:
            # The feedback answers the live run's moves, not these.
            seen = replace(seen, feedback=None)
        plan, *others = self.engine.step_all(seen)
        self.account.add(tick.observation, [plan, *others])
        if self.forecaster:
            self.forecaster.add(tick, plan)
        self.watched_s += seen.covered_s
        self.by_idle_age_s += seen.covered_s * plan.by_idle_age
        self.held_byte_s += seen.covered_s * plan.held_bytes
        return plan

    def _follow_settings(self, tick: Tick) -> None:
        if self._as_recorded and tick.settings:
            self.engine.settings = tick.settings
