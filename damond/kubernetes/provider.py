"""A target for each running container of a pod that has opted in."""

import glob
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from damond.config.schema import MAX_TARGETS, Config, TargetConfig, TargetSection
from damond.kernel import cgroups
from damond.kubernetes import annotations
from damond.kubernetes.watcher import OptedIn, PodWatcher
from damond.targets import names
from damond.targets.configured import ConfiguredTargets


@dataclass
class PodTargets(ConfiguredTargets):
    """A `TargetProvider`: the configured targets, then the pods'."""

    pods: PodWatcher = field(kw_only=True)
    open_ended = True
    _sources: tuple[object, ...] = (None, None, None)
    _targets: Sequence[TargetConfig] = ()
    _left_out: str | None = None

    def load(self) -> tuple[Config, list[TargetConfig]]:
        config, targets = super().load()
        self._for_pods(config)  # It raises if an option is out of range.
        # The daemon loads the defaults' model and checks their tiers, and so those of pods.
        defaults = config.defaults.model_copy(update=self.overrides)
        return config.model_copy(update={"defaults": defaults}), targets

    def current(self, config: Config, targets: Sequence[TargetConfig]) -> Sequence[TargetConfig]:
        configured, containers = super().current(config, targets), self.pods.containers
        sources = config, configured, containers
        if any(new is not old for new, old in zip(sources, self._sources, strict=True)):
            self._sources, node = sources, self._for_pods(config)
            found, most = {each.name: each for each in configured}, MAX_TARGETS - len(configured)
            for each in containers[:most]:
                name = names.unique(_name(each), found)
                found[name] = replace(
                    annotations.apply(each.asked, node),
                    name=name,
                    match=glob.escape(str(each.cgroup.relative_to(cgroups.ROOT))),
                    labels=(
                        ("namespace", each.namespace),
                        ("pod", each.pod),
                        ("container", each.container),
                    ),
                    restores=True,
                )
            over = f"only {most:,} of the {len(containers):,} containers that opted in are targets"
            self._targets = list(found.values())
            self._left_out = over if len(containers) > most else None
        return self._targets

    @property
    def problem(self) -> str | None:
        return self.pods.problem or self._left_out or super().problem

    def _for_pods(self, config: Config) -> TargetConfig:
        """The node's settings. The name and the pattern are replaced for each container."""
        return self._overridden(config.resolve("pods", TargetSection(cgroup="kubepods")))


def _name(each: OptedIn) -> str:
    """History and pauses go by name, so a shortened one must not depend on the other pods."""
    name = f"{each.namespace}.{each.pod}.{each.container}"
    ending = f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name if len(name) <= names.MAX_NAME else name[: names.MAX_NAME - len(ending)] + ending
