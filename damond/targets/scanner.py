"""Following targets' processes and mappings, on a thread of its own: both can be slow to read."""

import math
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple, Self

from damond.audit.journal import say
from damond.config.schema import Kind, TargetConfig
from damond.kernel import cgroups, ranges
from damond.kernel.process import Process
from damond.kernel.shmem import FileId
from damond.memory import forked, shared
from damond.memory.objects import MemoryObject
from damond.memory.private import PrivateMemory, survey
from damond.targets.discovery import PRECEDENCE, Host
from damond_policy.arrays import Ints

MAX_PROCESSES = 4096
# So that one target with many processes leaves some to those after it.
_KEPT_FOR_EACH = 16
MIN_ROUND_S, MAX_ROUND_S = 2.0, 10.0
# A survey is repeated once the process has changed, and now and then in case it only moved.
MIN_SURVEY_AGE_S, MAX_SURVEY_AGE_S = 4.0, 60.0
# Work is spaced out to take about this share of a core.
CPU_SHARE = 0.01
CHANGE_BYTES = 512 << 10
SHARED_AGE_S = 15.0
# From this many processes on, a family is a server with workers, not one that takes a snapshot.
MIN_SERVER_FAMILY = 3

_NONE = ranges.from_pairs([])

Kin = tuple[int, int]
"""The number of processes that may share pages by a fork, and a hash of their pids."""


@dataclass(frozen=True)
class TrackedProcess:
    """A process of a target, and what decides when it is surveyed again."""

    memory: PrivateMemory
    surveyed_s: float = -math.inf
    survey_cost_s: float = 0.0
    mapped_bytes: int = 0
    used_bytes: int = 0
    kin: Kin = (0, 0)
    claimed_blocks: int = 0
    changing: bool = False
    """Whether it had changed when it was last looked at."""
    cpu_ns: int = -1
    """Its CPU time when it was last found not to have."""


class _Crowd(NamedTuple):
    """Processes whose surveys share `CPU_SHARE`."""

    size: int
    cost_s: float

    @classmethod
    def of(cls, processes: Iterable[TrackedProcess]) -> Self:
        costs_s = [each.survey_cost_s for each in processes]
        return cls(len(costs_s), sum(costs_s))

    def rest_s(self, cost_s: float) -> float:
        """Between surveys of one of them. A small one needn't wait for the large ones."""
        return min(cost_s * self.size, self.cost_s) / CPU_SHARE


Crowds = tuple[_Crowd, _Crowd]
"""The processes that are changing, and all."""


@dataclass(frozen=True)
class TargetProcesses:
    """All that was found of one target."""

    tracked: Mapping[int, TrackedProcess] = field(default_factory=dict)
    own_cgroups: frozenset[Path] = frozenset()
    """The cgroups that hold nothing but this target, so that their figures are its own."""
    problem: str | None = None
    families: Mapping[int, forked.ForkedMemory] = field(default_factory=dict)
    files: Mapping[FileId, shared.SharedMemory] = field(default_factory=dict)
    files_due_s: float = 0.0
    """When those are surveyed again."""

    @cached_property
    def objects(self) -> dict[int, MemoryObject]:
        """Its memory, by address space."""
        found: dict[int, MemoryObject] = {pid: each.memory for pid, each in self.tracked.items()}
        shared: list[MemoryObject] = [*self.families.values(), *self.files.values()]
        return found | {one.space: one for one in shared}

    @cached_property
    def processes(self) -> list[Process]:
        return [each.memory.process for each in self.tracked.values()]

    @cached_property
    def watched_bytes(self) -> int:
        return int(sum(each.survey.own_bytes.sum() for each in self.objects.values()))

    @cached_property
    def skipped_bytes(self) -> Counter[str]:
        """The rest of its memory, by the cause."""
        surveys = [each.survey for each in self.objects.values()]
        hugetlb = reduce(or_, (Counter(each.hugetlb_bytes) for each in surveys), Counter[int]())
        rest = Counter(hugetlb=hugetlb.total())
        for memory in (each.memory for each in self.tracked.values()):
            family = self.families.get(memory.process.identity[2])
            claimed = ranges.overlap(
                memory.survey.forked, family.survey.pieces if family else _NONE
            )
            rest["forked"] += int(memory.survey.forked_bytes[~claimed].sum())
        return +sum((each.skipped_bytes for each in surveys), rest)

    @cached_property
    def cgroups(self) -> frozenset[Path]:
        return frozenset(each.cgroup for each in self.objects.values())

    def same_as(self, other: TargetProcesses) -> bool:
        """Whether no process or survey is new."""
        return self is other or (self.objects, self.own_cgroups, self.problem) == (
            other.objects,
            other.own_cgroups,
            other.problem,
        )

    def owns(self, cgroup: Path) -> bool:
        """Whether the cgroup that accounts for this one's memory holds nothing else."""
        return cgroup in self.own_cgroups and cgroups.charged(cgroup) in self.own_cgroups

    def among(self, objects: Mapping[int, MemoryObject]) -> dict[int, MemoryObject]:
        """The latest word on those of `objects` that still belong to the target."""
        return {
            space: self.objects[space]
            for space, old in objects.items()
            if space in self.objects and self.objects[space].process is old.process
        }


NO_PROCESSES = TargetProcesses()


class ProcessScanner:
    """Keeps `found` up to date."""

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
    def found(self) -> Mapping[str, TargetProcesses]:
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
        """Look for every target's processes once."""
        targets, roots = self._wanted
        host, taken, known = Host(), {os.getpid()}, {}
        kept = min(_KEPT_FOR_EACH, MAX_PROCESSES // max(len(targets), 1))
        every = [one for each in self._known.values() for one in each.tracked.values()]
        crowds = _Crowd.of(one for one in every if one.changing), _Crowd.of(every)
        for later, target in zip(range(len(targets) - 1, -1, -1), targets, strict=True):
            key = _key(target)
            old = self._known.get(key)
            # A pidfd lasts through an exec, so this keeps a process that has become another.
            living = list(old.processes) if old else []
            if target.kind == "pid":
                living += [roots[target.name]] if target.name in roots else []
                pids = host.with_descendants(p.pid for p in living if not p.exited())
            else:
                pids = host.matching(target)
            most = MAX_PROCESSES + 1 - len(taken) - kept * later
            found = _track(pids - taken, old, most, host.pids, crowds)
            known[key] = _with_shared(found, old or TargetProcesses(), host, pids - taken)
            if old is None and not pids and target.kind != "pid":
                say(f"no process matches {target.kind} {target.match} yet", target.name)
            taken.update(known[key].tracked)
        self._known = known


def _key(target: TargetConfig) -> tuple[str, Kind, str]:
    return target.name, target.kind, target.match


def _track(
    pids: set[int], old: TargetProcesses | None, most: int, listed: Set[int], crowds: Crowds
) -> TargetProcesses:
    """A process that began after the host's were `listed` is judged in the next round."""
    tracked, problem, known = {}, None, old.tracked if old else {}
    if len(pids) > most:
        problem = f"only {most} of its {len(pids)} processes are followed"
    families = defaultdict[int, set[int]](set)
    for pid in pids.intersection(known):
        families[known[pid].memory.process.identity[2]].add(pid)
    kin = {stack: (len(family), hash(frozenset(family))) for stack, family in families.items()}
    for pid in sorted(pids)[:most]:
        process = known[pid].memory.process if pid in known else None
        try:
            if process and process.alive():
                family = old.families.get(process.identity[2]) if old else None
                claimed = family.survey.pieces if family else _NONE
                tracked[pid] = _surveyed(known[pid], kin[process.identity[2]], claimed, crowds)
            elif process and process.exited():
                continue  # If the pid is in use again, the next round judges its new owner.
            else:
                # A newcomer waits a round, which spares the grid from short-lived processes.
                new = TrackedProcess(_placed(PrivateMemory(process := Process(pid))))
                alone = 1, hash(frozenset([pid]))
                tracked[pid] = new if old else _surveyed(new, alone, _NONE, crowds)
        except ProcessLookupError:
            if process and not process.exited() and pid in known:  # In the middle of an exec.
                tracked[pid] = TrackedProcess(PrivateMemory(process, known[pid].memory.cgroup))
        except OSError as error:
            problem = f"process {pid} can't be read: {error.strerror}"
    groups = {each.memory.cgroup for each in tracked.values()}
    groups = {*groups, *map(cgroups.charged, groups)} - {cgroups.ROOT}
    own_cgroups = frozenset(each for each in groups if cgroups.members(each) & listed <= pids)
    return TargetProcesses(tracked, own_cgroups, problem)


def _with_shared(
    found: TargetProcesses, old: TargetProcesses, host: Host, pids: Set[int]
) -> TargetProcesses:
    """With what its processes share."""
    memories, began_s = [each.memory for each in found.tracked.values()], time.thread_time()
    due_s, again = old.files_due_s, time.monotonic() >= old.files_due_s
    files = shared.find(
        memories, old.files, lambda file: not host.mappers[file] <= pids, again=again
    )
    if again:
        # All targets are due in the same round, so one look at the host's processes serves them.
        due_s = time.monotonic() + (time.thread_time() - began_s) / CPU_SHARE
        due_s += SHARED_AGE_S - due_s % SHARED_AGE_S
    families = forked.find(memories, old.families)
    return replace(found, families=families, files=files, files_due_s=due_s)


def _hold_reason(process: Process, cgroup: Path | None) -> str | None:
    if cgroup is None:
        return "a process's cgroup, and so its limits, can't be seen from damond's cgroup namespace"
    if not process.readable:
        return "damond may not read a process's memory, so it could not bring any back"
    if process.main_thread_exited():
        return "a process's main thread has exited, and Linux pages out only through that"
    return None


def _placed(memory: PrivateMemory) -> PrivateMemory:
    """With its present cgroup and hold. It is the same object if they haven't changed."""
    found = cgroups.of(memory.process)
    cgroup, reason = found or cgroups.ROOT, _hold_reason(memory.process, found)
    same = (cgroup, reason) == (memory.cgroup, memory.hold_reason)
    return memory if same else replace(memory, cgroup=cgroup, hold_reason=reason)


def _sizes(process: Process) -> tuple[int, int]:
    """What it has mapped, and what of that is in use."""
    return process.activity().mapped_bytes, sum(process.usage())


def _surveyed(old: TrackedProcess, kin: Kin, claimed: Ints, crowds: Crowds) -> TrackedProcess:
    """The same process, surveyed again if that is due."""
    process, now_s = old.memory.process, time.monotonic()
    age_s, rest_s = now_s - old.surveyed_s, old.survey_cost_s / CPU_SHARE
    if (memory := _placed(old.memory)) is not old.memory:
        old = replace(old, memory=memory)
    if age_s < max(MIN_SURVEY_AGE_S, rest_s):
        return old
    began_s, cpu_ns = time.thread_time(), process.cpu_ns()
    # A fork or an exit changes what a whole family shares, so the family shares the CPU for it.
    regrouped = kin != old.kin or len(claimed) != old.claimed_blocks
    changed, sizes = regrouped and age_s >= kin[0] * rest_s, None
    if cpu_ns != old.cpu_ns and not changed:
        sizes = mapped_bytes, used_bytes = _sizes(process)
        change_bytes = abs(mapped_bytes - old.mapped_bytes) + abs(used_bytes - old.used_bytes)
        changed = change_bytes >= CHANGE_BYTES
    wait_s, idle_wait_s = (crowd.rest_s(old.survey_cost_s) for crowd in crowds)
    if age_s < (wait_s if changed else max(MAX_SURVEY_AGE_S, 10 * rest_s, idle_wait_s)):
        unchanged_ns = -1 if changed else cpu_ns
        same = (changed, unchanged_ns) == (old.changing, old.cpu_ns)
        return old if same else replace(old, changing=changed, cpu_ns=unchanged_ns)
    sizes = sizes or _sizes(process)
    known = old.memory.survey.extents if kin[0] < MIN_SERVER_FAMILY else _NONE
    memory = replace(old.memory, survey=survey(process, known, claimed))
    cost_s = time.thread_time() - began_s
    again = changed and math.isfinite(age_s)
    return TrackedProcess(memory, now_s, cost_s, *sizes, kin, len(claimed), again)
