"""A target for each cgroup that a pattern matches."""

import glob
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from damond.config.schema import MAX_TARGETS, TargetConfig
from damond.kernel import cgroups
from damond.kernel.process import Process
from damond.targets import names

LOOK_EVERY_S = 2.0


class Matches:
    """A cgroup keeps its name for as long as it lasts."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._configured: Sequence[TargetConfig] | None = None
        self._current: Sequence[TargetConfig] = ()
        self._named: dict[Path, str] = {}
        self._due_s = 0.0

    def expand(self, configured: Sequence[TargetConfig]) -> Sequence[TargetConfig]:
        """The same object for as long as nothing changes."""
        if configured is self._configured and time.monotonic() < self._due_s:
            return self._current
        self._configured, self._due_s = configured, time.monotonic() + LOOK_EVERY_S
        targets = [target for target in configured if not target.each]
        found, most = _matches(configured), MAX_TARGETS - len(targets)
        over = f"only {most:,} of the {len(found):,} cgroups that match are targets"
        self.problem = over if len(found) > most else None

        taken = {target.name for target in targets}
        kept = {c: name for c, name in self._named.items() if c in found and name not in taken}
        taken.update(kept.values())
        self._named = {}
        # Those that are targets already come first, so that a newcomer can't push one out.
        for cgroup in [*kept, *sorted(found.keys() - kept.keys())][:most]:
            name = self._named[cgroup] = kept.get(cgroup) or names.unique(
                names.of_cgroup(cgroup), taken
            )
            taken.add(name)
            match = glob.escape(str(cgroup.relative_to(cgroups.ROOT)))
            targets.append(replace(found[cgroup], name=name, match=match, each=False))
        if targets != self._current:
            self._current = targets
        return self._current


def _matches(configured: Sequence[TargetConfig]) -> dict[Path, TargetConfig]:
    """The first pattern gets a cgroup, and with it those below. damond's own is left out."""
    patterns = [target for target in configured if target.each]
    found = {c: target for target in patterns[::-1] for c in cgroups.matching(target.match)}
    ours = cgroups.of(Process(os.getpid())) if found else None
    return {cgroup: found[cgroup] for cgroup in cgroups.topmost(found.keys()) if cgroup != ours}
