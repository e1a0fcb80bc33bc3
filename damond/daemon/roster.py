"""The daemon's targets, as they come and go."""

from collections.abc import Callable, Sequence

from damond.config.schema import TargetConfig
from damond.daemon.target import Services, Target
from damond_policy.predict.model import Model


class Roster:
    def __init__(self, services: Services) -> None:
        self.targets: dict[str, Target] = {}
        """It is replaced whole, for other threads to read."""
        self.retired: list[Target] = []
        """Those that have gone, until their last moves have ended."""
        self._services = services
        self._wanted: Sequence[TargetConfig] = ()
        self._leaving: frozenset[str] = frozenset()

    def is_behind(self, wanted: Sequence[TargetConfig]) -> bool:
        return wanted is not self._wanted or not self._leaving <= self._services.controls.restoring

    def follow(
        self, wanted: Sequence[TargetConfig], model: Callable[[TargetConfig], Model]
    ) -> None:
        """A target that still selects the same processes keeps what it has learned."""
        controls, old, new = self._services.controls, dict(self.targets), {}
        for config in wanted:
            kept = old.get(config.name)
            if kept and (kept.config.kind, kept.config.match) == (config.kind, config.match):
                new[config.name] = old.pop(config.name)
                if kept.config is not config or kept.engine.model is not model(config):
                    kept.reconfigure(config, model(config))
            else:
                new[config.name] = Target(config, model(config), self._services)
        restored = self._leaving - controls.restoring
        leaving = {
            n: one for n, one in old.items() if one.config.restores and n not in {*new, *restored}
        }
        for name in old.keys() - leaving.keys():
            old[name].retire()
            self.retired.append(old[name])
        self.targets, self._wanted, self._leaving = new | leaving, wanted, frozenset(leaving)
        controls.let_go(self._leaving)

    def log_outcomes(self) -> None:
        for target in (*self.targets.values(), *self.retired):
            target.log_outcomes()
        self.retired = [target for target in self.retired if not target.tracker.idle]
