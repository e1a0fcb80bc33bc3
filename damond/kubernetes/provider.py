"""A target for each running container of a pod that has opted in."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from damond.config.schema import Config, TargetConfig, TargetSection
from damond.kernel import cgroups
from damond.kubernetes import annotations
from damond.kubernetes.watcher import OptedIn, PodWatcher
from damond.targets import names
from damond.targets.configured import ConfiguredTargets
from damond.targets.per_cgroup import CgroupTargets


@dataclass
class PodTargets(ConfiguredTargets):
    """A `TargetProvider`: the configured targets, then the pods'."""

    pods: PodWatcher = field(kw_only=True)
    open_ended = True
    _sources: tuple[object, ...] = (None, None, None)
    _targets: CgroupTargets = field(
        default_factory=lambda: CgroupTargets("containers that opted in")
    )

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
            found = {
                str(each.cgroup.relative_to(cgroups.ROOT)): _template(each, node)
                for each in containers
            }
            self._targets.update(configured, found, lambda cgroup: found[cgroup].name)
        return self._targets.current

    @property
    def problem(self) -> str | None:
        return self.pods.problem or self._targets.problem or super().problem

    def _for_pods(self, config: Config) -> TargetConfig:
        """The node's settings. The name and the pattern are replaced for each container."""
        return self._overridden(config.resolve("pods", TargetSection(cgroup="kubepods")))


def _template(each: OptedIn, node: TargetConfig) -> TargetConfig:
    labels = ("namespace", each.namespace), ("pod", each.pod), ("container", each.container)
    settled = annotations.apply(each.asked, node)
    return replace(settled, name=_name(each), labels=labels, restores=True)


def _name(each: OptedIn) -> str:
    """History and pauses go by name, so a shortened one must not depend on the other pods."""
    name = f"{each.namespace}.{each.pod}.{each.container}"
    ending = f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name if len(name) <= names.MAX_NAME else name[: names.MAX_NAME - len(ending)] + ending
