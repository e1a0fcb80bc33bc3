"""Which processes each target means right now."""

import os
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import psutil

from damond.config.schema import Kind, TargetConfig
from damond.kernel import cgroups, shmem

# A process that several targets match belongs to the one that names it most exactly.
PRECEDENCE: tuple[Kind, ...] = ("pid", "process", "unit", "cgroup")


class Host:
    """The host's processes and units at one moment, each listed only if a target needs it."""

    def __init__(self) -> None:
        self.pids = {0, *psutil.pids()}
        """Listed before any target's, so that a target's newest child can't pass for another's.

        A cgroup lists a process of another pid namespace as 0.
        """

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        children = defaultdict(list)
        for process in psutil.process_iter(["ppid"]):
            children[process.info["ppid"]].append(process.pid)
        return children

    @cached_property
    def _named(self) -> dict[str, set[int]]:
        named = defaultdict(set)
        for process in psutil.process_iter(["name"]):
            named[process.info["name"]].add(process.pid)
        return named

    @cached_property
    def _units(self) -> list[Path]:
        return cgroups.units()

    @cached_property
    def mappers(self) -> dict[shmem.FileId, set[int]]:
        """Who maps each file of shared memory, damond aside."""
        found = defaultdict(set)
        for pid in self.pids - {os.getpid()}:
            for file, _, _ in shmem.mappings(pid):
                found[file].add(pid)
        return found

    def with_descendants(self, pids: Iterable[int]) -> set[int]:
        found, pending = set(), list(pids)
        while pending:
            if (pid := pending.pop()) not in found:
                found.add(pid)
                pending += self._children.get(pid, [])
        return found

    def matching(self, target: TargetConfig) -> set[int]:
        """The pids of a target that is given by unit, cgroup or name."""
        if target.kind == "process":
            return self._named.get(target.match, set())
        if target.kind == "unit":
            groups = [unit for unit in self._units if fnmatchcase(unit.name, target.match)]
        else:
            groups = cgroups.matching(target.match)
        return set().union(*map(cgroups.members, groups)) - {0}
