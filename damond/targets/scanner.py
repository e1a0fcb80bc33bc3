"""Following targets' processes and mappings, on a thread of its own: both can be slow to read."""

import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from damond.audit.journal import say
from damond.config.schema import Kind, TargetConfig
from damond.kernel import cgroups, mappings
from damond.kernel.mappings import Survey
from damond.kernel.process import Process
from damond.targets.discovery import PRECEDENCE, Host

MAX_PROCESSES = 4096
MIN_ROUND_S, MAX_ROUND_S = 2.0, 10.0
# A survey is repeated once the process has changed, and now and then in case it only moved.
MIN_SURVEY_AGE_S, MAX_SURVEY_AGE_S = 4.0, 60.0
# Work is spaced out to take about this share of a core.
CPU_SHARE = 0.01
CHANGE_BYTES = 512 << 10

_NOTHING = Survey()


@dataclass(frozen=True)
class TrackedProcess:
    """A process of a target, and what was last found in it."""

    process: Process
    cgroup: Path = cgroups.ROOT
    survey: Survey = _NOTHING
    surveyed_s: float = -math.inf
    survey_cost_s: float = 0.0
    mapped_bytes: int = 0
    used_bytes: int = 0
    kin: frozenset[int] = frozenset()
    """The pids that may have shared its pages when it was surveyed: itself and its forks."""
    obstacle: str | None = None
    """Why none of its memory may be paged out."""


@dataclass(frozen=True)
class TargetProcesses:
    """All that was found of one target."""

    members: Mapping[int, TrackedProcess] = field(default_factory=dict)
    own_cgroups: frozenset[Path] = frozenset()
    """The cgroups that hold nothing but this target, so that their pressure is its own."""
    problem: str | None = None

    @cached_property
    def cgroups(self) -> frozenset[Path]:
        return frozenset(member.cgroup for member in self.members.values())

    def among(self, members: Mapping[int, TrackedProcess]) -> dict[int, TrackedProcess]:
        """The latest word on those of `members` that still belong to the target."""
        return {
            pid: self.members[pid]
            for pid, member in members.items()
            if pid in self.members and self.members[pid].process is member.process
        }


class ProcessScanner:
    """Keeps `censuses` up to date."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._wanted: tuple[Sequence[TargetConfig], Mapping[str, Process]] = ((), {})
        self._known: dict[tuple[str, Kind, str], TargetProcesses] = {}
        self._wake = threading.Event()
        self._closed = False
        threading.Thread(target=self._run, name="scanner", daemon=True).start()

    def follow(self, targets: Sequence[TargetConfig], roots: Mapping[str, Process]) -> None:
        """`roots` has the process that each pid target named, since its number may be reused."""
        self._wanted = (sorted(targets, key=lambda target: PRECEDENCE.index(target.kind)), roots)
        self._wake.set()

    @property
    def censuses(self) -> Mapping[str, TargetProcesses]:
        """By name. A target is missing until its processes have been looked for."""
        known = self._known
        return {t.name: known[_key(t)] for t in self._wanted[0] if _key(t) in known}

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _run(self) -> None:
        try:
            while not self._closed:
                began_s = time.thread_time()
                self.look()
                pause_s = (time.thread_time() - began_s) / CPU_SHARE
                self._wake.wait(min(max(pause_s, MIN_ROUND_S), MAX_ROUND_S))
                self._wake.clear()
        except BaseException as error:
            self.failure = error

    def look(self) -> None:
        """Take one census of every target."""
        targets, roots = self._wanted
        host, taken, known = Host(), {os.getpid()}, {}
        for target in targets:
            key = _key(target)
            old = self._known.get(key)
            # A pidfd lasts through an exec, so this keeps a process that has become another.
            living = [m.process for m in old.members.values()] if old else []
            if target.kind == "pid":
                living += [roots[target.name]] if target.name in roots else []
                pids = host.with_descendants(p.pid for p in living if not p.exited())
            else:
                pids = host.matching(target)
            known[key] = _census(pids - taken, old, MAX_PROCESSES + 1 - len(taken))
            if old is None and not pids and target.kind != "pid":
                say(f"no process matches {target.kind} {target.match} yet", target.name)
            taken.update(known[key].members)
        self._known = known


def _key(target: TargetConfig) -> tuple[str, Kind, str]:
    return target.name, target.kind, target.match


def _census(pids: set[int], old: TargetProcesses | None, most: int) -> TargetProcesses:
    members, problem = {}, None
    if len(pids) > most:
        problem = f"only {most} of its {len(pids)} processes are followed"
    families = defaultdict[int, set[int]](set)
    known = old.members if old else {}
    for pid in pids.intersection(known):
        families[known[pid].process.identity[2]].add(pid)
    kin = {stack: frozenset(family) for stack, family in families.items()}
    for pid in sorted(pids)[:most]:
        member = known.get(pid)
        try:
            if member and member.process.alive():
                members[pid] = _surveyed(member, kin[member.process.identity[2]])
            elif member and member.process.exited():
                continue  # If the pid is in use again, the next round judges its new owner.
            else:
                # A newcomer waits a round, which spares the grid from short-lived processes.
                member = TrackedProcess(Process(pid))
                members[pid] = member if old else _surveyed(member, frozenset([pid]))
        except ProcessLookupError:
            if member and not member.process.exited():
                members[pid] = TrackedProcess(member.process)  # In the middle of an exec.
        except OSError as error:
            problem = f"process {pid} can't be read: {error.strerror}"
    groups = {member.cgroup for member in members.values()} - {cgroups.ROOT}
    return TargetProcesses(
        members, frozenset(g for g in groups if cgroups.members(g) <= pids), problem
    )


def _obstacle(process: Process, cgroup: Path | None) -> str | None:
    if cgroup is None:
        return "a process's cgroup, and so its limits, can't be seen from damond's cgroup namespace"
    if not process.readable:
        return "damond may not read a process's memory, so it could not bring any back"
    if process.main_thread_exited():
        return "a process's main thread has exited, and Linux pages out only through that"
    return None


def _surveyed(member: TrackedProcess, kin: frozenset[int]) -> TrackedProcess:
    """The member, surveyed again if that is due."""
    process, now_s = member.process, time.monotonic()
    age_s, rest_s = now_s - member.surveyed_s, member.survey_cost_s / CPU_SHARE
    found = cgroups.of(process)
    cgroup, obstacle = found or cgroups.ROOT, _obstacle(process, found)
    if (cgroup, obstacle) != (member.cgroup, member.obstacle):
        member = replace(member, cgroup=cgroup, obstacle=obstacle)
    if age_s < max(MIN_SURVEY_AGE_S, rest_s):
        return member
    began_s = time.thread_time()
    mapped_bytes, used_bytes = process.activity().mapped_bytes, sum(process.usage())
    change_bytes = abs(mapped_bytes - member.mapped_bytes) + abs(used_bytes - member.used_bytes)
    same = change_bytes < CHANGE_BYTES and kin == member.kin
    if same and age_s < max(MAX_SURVEY_AGE_S, 10 * rest_s):
        return member
    survey = mappings.survey(process, member.survey.extents)
    cost_s = time.thread_time() - began_s
    return TrackedProcess(
        process, cgroup, survey, now_s, cost_s, mapped_bytes, used_bytes, kin, obstacle
    )
