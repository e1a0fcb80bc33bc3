"""Targets for a changing set of cgroups."""

import glob
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from damond.config.schema import MAX_TARGETS, TargetConfig
from damond.targets import names


class CgroupTargets:
    """A cgroup keeps its name and its place for as long as it lasts."""

    def __init__(self, noun: str) -> None:
        """`noun` is what `problem` calls the cgroups."""
        self.current: Sequence[TargetConfig] = ()
        """It is the same object for as long as nothing changes, and so is each target."""
        self.problem: str | None = None
        self._noun = noun
        self._templates: Mapping[str, TargetConfig] = {}
        self._made: dict[str, TargetConfig] = {}

    def update(
        self,
        fixed: Sequence[TargetConfig],
        templates: Mapping[str, TargetConfig],
        name_of: Callable[[str], str],
    ) -> None:
        """After the `fixed` targets come those of `templates`, by cgroup below the root."""
        most, taken = MAX_TARGETS - len(fixed), {target.name for target in fixed}
        over = f"only {most:,} of the {len(templates):,} {self._noun} are targets"
        self.problem = over if len(templates) > most else None
        kept = {c: old for c, old in self._made.items() if c in templates and old.name not in taken}
        taken.update(old.name for old in kept.values())
        self._made = {}
        # Those that are targets already come first, so that a newcomer can't push one out.
        for cgroup in [*{**kept, **templates}][:most]:
            target, template = kept.get(cgroup), templates[cgroup]
            before = self._templates.get(cgroup)
            if not target or (template is not before and template != before):
                name = target.name if target else names.unique(name_of(cgroup), taken)
                taken.add(name)
                target = replace(template, name=name, match=glob.escape(cgroup), each=False)
            self._made[cgroup] = target
        self._templates = templates
        if (targets := [*fixed, *self._made.values()]) != self.current:
            self.current = targets
