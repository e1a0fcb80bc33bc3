"""A target for each cgroup that a pattern matches."""

import os
import time
from collections.abc import Container, Sequence

from damond.config.schema import TargetConfig
from damond.kernel import cgroups
from damond.kernel.process import Process
from damond.targets import names
from damond.targets.per_cgroup import CgroupTargets

LOOK_EVERY_S = 2.0


class Matches:
    """This runs on the daemon's loop, so it keeps to strings, and looks only at new matches."""

    def __init__(self) -> None:
        self.targets = CgroupTargets("cgroups that match")
        self._configured: Sequence[TargetConfig] | None = None
        self._listed: dict[str, TargetConfig] = {}
        self._is_folder: dict[str, bool] = {}
        self._due_s = 0.0

    def expand(self, configured: Sequence[TargetConfig]) -> Sequence[TargetConfig]:
        """The same object for as long as nothing changes."""
        if configured is not self._configured or time.monotonic() >= self._due_s:
            self._due_s, listed = time.monotonic() + LOOK_EVERY_S, _listing(configured)
            if configured is not self._configured or listed != self._listed:
                self._configured, self._listed = configured, listed
                self._update([target for target in configured if not target.each])
        return self.targets.current

    def _update(self, fixed: Sequence[TargetConfig]) -> None:
        """A cgroup includes those below it. damond's own is left out."""
        known, root = self._is_folder, cgroups.ROOT
        self._is_folder = {c: known.get(c) or (root / c).is_dir() for c in self._listed}
        folders = {c for c, is_folder in self._is_folder.items() if is_folder}
        ours = cgroups.of(Process(os.getpid())) if folders else None
        tops = {c for c in folders if not _is_below(c, folders)}
        tops.discard(os.path.relpath(ours or root, root))
        found = {cgroup: self._listed[cgroup] for cgroup in sorted(tops)}
        self.targets.update(fixed, found, lambda cgroup: names.of_cgroup(root / cgroup))


def _listing(configured: Sequence[TargetConfig]) -> dict[str, TargetConfig]:
    """The first pattern that matches each path. Leaving files out would cost a stat for each."""
    return {
        path.rstrip("/"): target
        for target in reversed(configured)
        if target.each
        for path in cgroups.listed(target.match)
    }


def _is_below(cgroup: str, others: Container[str]) -> bool:
    while cgroup := cgroup.rpartition("/")[0]:
        if cgroup in others:
            return True
    return False
