"""Measuring where a target's memory is, and having it moved."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from damond import spaces
from damond.access.layout import Watched
from damond.kernel.memory import Memory
from damond.kernel.process import Process
from damond.kernel.stalls import SwapinDelays
from damond.memory import savings
from damond.memory.incompressible import Incompressible
from damond.memory.mover import Mover
from damond.memory.objects import MemoryObject
from damond.memory.orders import STEP_BYTES, HoldReason, Kind, Move, Request
from damond.memory.outcomes import Outcome, Outcomes
from damond.memory.process_counters import ProcessCounters
from damond.memory.reclaim import KernelReclaim
from damond.memory.residency import Residency
from damond.memory.shared import SharedMemory
from damond.targets.scanner import TargetProcesses
from damond.tiers.ladder import Ladder
from damond.tiers.terms import NOMINAL
from damond.tiers.tier import BLOCK_BYTES
from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells import Cells
from damond_policy.observation import Feedback, Reclaim, Room, TierTerms
from damond_policy.plan import Plan, Step
from damond_policy.settings import Settings

# Every cell is probed at least this often, to notice what the kernel did quietly. The second
# holds for those that were probed after the target's last fault, move and change of processes.
SWEEP_S, QUIET_SWEEP_S = 20.0, 200.0
# A probe's buffer takes 2 KiB a cell.
CELLS_PER_READ = 256
# Stranded pages are looked for once they have grown by this much, or this share of what is far.
MIN_STRANDED_BYTES, MIN_STRANDED_SHARE = 2 << 20, 0.02
# Those that are found during a child's life, or this soon after it, are taken to be its doing.
AFTER_CHILD_S = 60.0
REMAP_RETRY_S, AFTER_BURST_S = 15.0, 3.0
MAX_BURSTS = 256
# What a mark weighs in a batch: its probes cost more than its one page.
MARK_BYTES = STEP_BYTES // CELLS_PER_READ

_NONE_KNOWN = Incompressible()


class MemoryTracker:
    """Only the loop's thread uses it. The mover answers through a queue."""

    def __init__(
        self,
        mover: Mover,
        delays: SwapinDelays,
        sample_s: float,
        hold_reason: HoldReason,
        ladder: Ladder,
    ) -> None:
        self.ladder = ladder
        """The target replaces it at each tick."""
        self._counters = ProcessCounters(delays)
        self.savings = savings.Savings()
        self.reclaim = KernelReclaim()
        self._outcomes = Outcomes()
        self.moved_bytes = self._outcomes.moved_bytes
        self.hit_bytes = self.refaulted_bytes = self.slow_read_bytes = 0
        self.to_promote: Ints = np.empty(0, np.int64)
        """The cells that the last tick found in use on a slow node."""
        self._mover, self._sample_s, self._hold_reason = mover, sample_s, hold_reason
        self._watched = Watched(Cells.uniform(0), {})
        self._objects: dict[int, MemoryObject] = {}
        self._found = TargetProcesses()
        self._incompressible = WeakKeyDictionary[Process, dict[int, Incompressible]]()
        self._had_child_s = WeakKeyDictionary[Process, float]()
        self._least_stranded_bytes, self._remap_from_s = 0, 0.0
        self._residency = Residency(self._watched.cells, sample_s)
        self._promote_from_s = self._burst_until_s = 0.0
        self._read_ahead = deque[Cells](maxlen=MAX_BURSTS)
        self._done = deque[Move | Request]()
        self._swapped_in_bytes, self._kernel_moved = 0, False
        self._settled = self._witnessed = False
        self._limits: Collection[Path | None] = ()
        self._changed_s = 0.0

    @property
    def idle(self) -> bool:
        """Whether every move has been carried out and collected."""
        return not self._outcomes.awaits()

    @property
    def watched_spaces(self) -> set[int]:
        """Those that have cells."""
        return set(self._objects)

    def is_still(self, watched: Watched, memory: Memory) -> bool:
        """Whether `measure` would find room, and every page where it last did, by the counters."""
        if not (self._settled and watched is self._watched):
            return False
        if self._has_shared and memory.swap_totals.in_bytes != self._swapped_in_bytes:
            return False
        if any(memory.free_bytes(limit) < 0 for limit in self._limits):
            return False
        return self._counters.stand_still(witnessed=self._witnessed)

    @property
    def _has_shared(self) -> bool:
        return not all(map(spaces.is_process, self._objects))

    def collect(self) -> list[Outcome]:
        """Take in the moves that have ended. Returns the outcomes that are now complete."""
        complete = []
        while self._done:
            move = self._done.popleft()
            if isinstance(move, Request):
                self.reclaim.take_in(move)
                self.moved_bytes["uncache"] += move.dropped_bytes
                self._kernel_moved |= move.kind == "reclaim"
            else:
                self._take_in(move)
            if outcome := self._outcomes.end(move):
                complete.append(outcome)
        if self.idle:
            self._residency.release()
        return complete

    def _take_in(self, move: Move) -> None:
        process = move.owner.process
        self._residency.finish(move)
        if move.incompressible:
            known = self._incompressible.setdefault(process, defaultdict(Incompressible))
            known[move.owner.space].add(move.incompressible, move.ended_s)
        if move.kind == "promote" and move.error:
            self._promote_from_s = move.ended_s + REMAP_RETRY_S
        if move.kind == "remap":
            # A child may strand as much meanwhile, so that the count never shows the drop.
            if move.error or move.moved_bytes:
                self._least_stranded_bytes = 0
            if move.error:
                self._remap_from_s = move.time_s + REMAP_RETRY_S
            if move.began_s - self._had_child_s.get(process, -math.inf) < AFTER_CHILD_S:
                self._residency.note_read_by_fork(move)
                self.refaulted_bytes += move.moved_bytes

    def _avoided(self, owner: MemoryObject) -> Ints:
        known = self._incompressible.get(owner.process, {}).get(owner.space, _NONE_KNOWN)
        if known is not _NONE_KNOWN and self.ladder.for_incompressible(owner.space):
            known = _NONE_KNOWN
        return known.blocks(time.monotonic())

    @property
    def incompressible_bytes(self) -> int:
        """What is left alone for that, of the memory that is still there."""
        total = 0.0
        for owner in self._objects.values():
            if len(start := self._avoided(owner) * BLOCK_BYTES):
                spans = np.column_stack([start, start + BLOCK_BYTES])
                total += float(owner.survey.own_bytes_in(spans).sum())
        return int(total)

    def lay_over(self, watched: Watched, found: TargetProcesses) -> None:
        """Follow the layout. It lags, so it may hold processes that have left the target."""
        if watched is not self._watched:
            self._residency = Residency(watched.cells, self._sample_s, self._residency)
            self._watched = watched
        self._settled &= found.tracked.keys() == self._found.tracked.keys()
        self._objects, self._found = found.among(watched.objects), found

    def terms(self) -> tuple[TierTerms, ...]:
        return self.ladder.terms(self._outcomes.fetch_bytes_per_s)

    def hold_reasons(self) -> dict[int, str]:
        """Why each space's memory shouldn't be paged out now, for those with a reason."""
        full, objects = self.ladder.hold_reasons(), self._found.objects
        reasons = {space: one.hold_reason or full.get(space) for space, one in objects.items()}
        return {space: why for space, why in reasons.items() if why}

    def outside(self, held: Collection[int]) -> bool | Bools:
        """Whether each cell is of another space than these."""
        return ~np.isin(self._watched.cells.space, list(held)) if held else True

    def measure_savings(self, found: TargetProcesses, memory: Memory, *, just_read: bool) -> None:
        """`just_read` says that `measure` has read the processes' counters in this tick."""
        readings = self._counters.readings if just_read else {}
        far_bytes = self._in_files("far")
        self.savings = savings.measure(found, readings, far_bytes, memory)
        if self.ladder.node:
            slow_bytes = sum(self._residency.bytes_in(space, "slow") for space in self._objects)
            self.savings = replace(self.savings, node_bytes=int(slow_bytes))

    def _in_files(self, state: Literal["near", "far"]) -> dict[int, float]:
        """For each space of shared memory that is the target's alone."""
        watched = [file.space for file in self._found.files.values() if file.survey.size_bytes]
        return {space: self._residency.bytes_in(space, state) for space in watched}

    def reclaimable(self, holds: Mapping[int, str], told: Feedback) -> Reclaim:
        """What the kernel could take besides the near pages. `holds` are by space."""
        found, holds = self._found, {**self.ladder.hold_reasons(swap_only=True), **holds}
        near = self._in_files("near")
        self.reclaim.review(self.ladder.swap, found, holds, near, self.incompressible_bytes)
        pinned = [self._residency.bytes_in(one.space, "pinned") for one in found.families.values()]
        near_bytes = sum(pinned) + found.skipped_bytes["forked"]
        far_bytes = self.savings.far_bytes + self.savings.node_bytes
        far_bytes -= told.far_share @ self._watched.cells.size_bytes
        return Reclaim(bool(self.reclaim.usable), float(near_bytes), max(float(far_bytes), 0.0))

    def _rooms(self, memory: Memory) -> tuple[Room, ...]:
        """Each memory limit, with the processes below it."""
        members = self._limits = defaultdict[Path | None, list[int]](list)
        if not self.ladder.swap:  # A move between nodes changes nothing under a limit.
            return ()
        free_bytes: dict[Path | None, float] = {}
        rooms = {cgroup: memory.rooms(cgroup) for cgroup in self._found.cgroups}
        for space, owner in self._objects.items():
            free_bytes |= rooms[owner.cgroup]
            for limit in rooms[owner.cgroup]:
                members[limit].append(space)
        return tuple(
            Room(free_bytes[limit], None if len(below) == len(self._objects) else tuple(below))
            for limit, below in members.items()
        )

    def measure(
        self, counts: Floats, end_s: float, memory: Memory, most_probes: int, settings: Settings
    ) -> tuple[Floats, Feedback]:
        """One tick's accesses, with our own taken out and pagemap's put in, and its feedback."""
        fault_s = settings.page_cost_s * NOMINAL["disk"].dearness * self.ladder.has("disk")
        stall_s = self._counters.read(self._found.processes, self._found.own_cgroups, fault_s)
        rooms = self._rooms(memory)
        short = any(room.free_bytes < 0 for room in rooms)
        self._probe(counts, end_s, self._stirred(memory), short, most_probes)
        reading = self._residency.close_tick(counts, end_s)
        for space, part in self._watched.cells.by_space.items():
            if self._watched.objects[space].process not in self._counters.readings:
                reading.accesses[part] = np.nan
        self.hit_bytes += reading.hit_bytes
        self.refaulted_bytes += reading.refaulted_bytes
        shares = (reading.near_share, reading.far_share, reading.returned_share)
        self.to_promote = reading.to_promote[: None if end_s >= self._promote_from_s else 0]
        self.slow_read_bytes += int(reading.slow_read_bytes)
        stall_s += settings.refault_cost_s(reading.slow_read_bytes) * NOMINAL["numa"].dearness
        self._settled = self.idle and self._residency.settled
        self._witnessed = self._residency.witnessed or bool(self._found.families)
        return reading.accesses, Feedback(*shares, stall_s, rooms)

    def note_burst(self, fetched: list[Cells], time_s: float) -> None:
        """What was fetched ahead of it lies in the swap cache, where the program will find it."""
        self._remap_from_s = max(self._remap_from_s, time_s + 2 * AFTER_BURST_S)
        self._read_ahead += fetched
        self._burst_until_s = time.monotonic() + AFTER_BURST_S

    @property
    def writing(self) -> bool:
        return self.ladder.has("disk") and self._outcomes.awaits("pageout", "sink")

    @property
    def disk_busy(self) -> bool:
        """Whether more writes would only queue, or be in the way of a burst."""
        return self.writing or time.monotonic() < self._burst_until_s

    def remap_stranded(self, held_spaces: Collection[int], plan: Plan) -> None:
        """Look through the far cells, if more of the swap cache is mapped by nobody."""
        stranded_bytes, time_s = self.savings.stranded_bytes, plan.time_s
        self._least_stranded_bytes = min(self._least_stranded_bytes, stranded_bytes)
        enough_bytes = max(MIN_STRANDED_BYTES, MIN_STRANDED_SHARE * self.savings.far_bytes)
        looking = time_s < self._remap_from_s or self._outcomes.awaits("remap")
        # Pages that are being written look the same.
        looking |= self.writing
        if stranded_bytes - self._least_stranded_bytes < enough_bytes or looking:
            return
        held = [*held_spaces, *(space for space in self._objects if not spaces.is_process(space))]
        # On disk a look costs a read, so only the cells that were fetched ahead get one.
        cheap = np.take([name != "disk" for name in plan.tier_names], plan.tier)
        while self._read_ahead:
            cheap |= plan.cells.origins(self._read_ahead.pop()) >= 0
        if len(index := np.flatnonzero(self._residency.far & cheap & self.outside(held))):
            self._least_stranded_bytes = stranded_bytes
            self.submit("remap", index, time_s)

    def mark_shared(self, held_spaces: Collection[int], time_s: float) -> None:
        """Keep a witness in each resident cell whose users may not all be watched."""
        if shared := {space for space, owner in self._objects.items() if owner.shared}:
            wanted = np.isin(self._watched.cells.space, list(shared.difference(held_spaces)))
            self.submit("mark", self._residency.to_mark(wanted, time.monotonic()), time_s)

    def _stirred(self, memory: Memory) -> bool:
        """Whether pages of shared memory may have come back, for any process."""
        if not self._has_shared:
            return False
        old, self._swapped_in_bytes = self._swapped_in_bytes, memory.swap_totals.in_bytes
        readings = self._counters.readings.values() if self._found.families else ()
        return old != self._swapped_in_bytes or any(each.faulted for each in readings)

    def _stale_s(self, now_s: float) -> Floats:
        """For each cell: the sweep probes it if it was last probed by this time."""
        faulted = any(each.faulted for each in self._counters.readings.values())
        # No process's counters show what the kernel does to shared memory, or between nodes.
        if faulted or not self._settled or self._found.files or self.ladder.node:
            self._changed_s = time.monotonic()
        # Each read's worth of cells has its own second in the sweep, and so has each target.
        first = next(iter(self._watched.objects))
        turn_s = np.arange(len(self._watched.cells)) // CELLS_PER_READ + first
        stale_s: Floats = now_s - (now_s + turn_s) % SWEEP_S
        return stale_s.clip(0, max(self._changed_s, now_s - QUIET_SWEEP_S))

    def _probe(
        self, counts: Floats, now_s: float, stirred: bool, short_of_room: bool, most: int
    ) -> None:
        residency = self._residency
        faulted, swapped_in = np.zeros((2, len(counts)), bool)
        stale_s, reclaimed, self._kernel_moved = self._stale_s(now_s), self._kernel_moved, False
        for space, part in self._watched.cells.by_space.items():
            news = self._counters.readings.get(process := self._watched.objects[space].process)
            if news is None:
                residency.forget(part)
                stale_s[part] = -1
            elif not spaces.is_process(space):
                faulted[part] = swapped_in[part] = stirred
                if reclaimed or short_of_room:
                    stale_s[part] = now_s
            elif news.faulted:
                faulted[part], swapped_in[part] = True, news.swapped_in
                # A long write would have every cell probed at every tick.
                grew = news.swap_grew and not self.writing
                if short_of_room or grew or news.forked or news.child_ended:
                    stale_s[part] = now_s
                if news.forked:
                    residency.note_fork(part, far_too=news.fork_may_have_waited)
            # Redis's child lets go of pages as it reads them, so they strand while it lives.
            if news and (news.children or news.child_ended):
                self._had_child_s[process] = now_s
        due = residency.due(counts, faulted, swapped_in, stale_s, most)
        for space, batch in self._batches(due, np.ones(len(due), int), CELLS_PER_READ):
            index, owner = batch, self._objects.get(space) or self._watched.objects[space]
            try:
                if isinstance(owner, SharedMemory):
                    index = residency.acquit(batch, owner.in_ram, stale_s)
                if not len(index):
                    continue
                flags = residency.probes.take(index).read(self.ladder, owner, self._avoided(owner))
            except OSError:  # It has gone, or is a file that can't be opened just now.
                continue
            residency.absorb(index, flags, now_s)

    def _batches(self, index: Ints, weights: Ints, limit: int) -> list[tuple[int, Ints]]:
        """Runs of `index` that lie in one space and weigh about `limit`."""
        if not len(index):
            return []
        space = self._watched.cells.space[index]
        cuts = np.flatnonzero(np.diff(space) | np.diff((np.cumsum(weights) - 1) // limit)) + 1
        return [(int(self._watched.cells.space[run[0]]), run) for run in np.split(index, cuts)]

    def carry_out(self, kind: Kind, index: Ints, plan: Plan) -> None:
        """Queue a plan's moves to or from the tiers that it chose."""
        for rung in np.unique(plan.tier[index]).tolist() if len(index) else ():
            self.submit(kind, index[plan.tier[index] == rung], plan.time_s, rung)

    def submit(self, kind: Kind, index: Ints, time_s: float, rung: int = 0) -> None:
        """Queue a move of some cells. One that is already on its way is left to finish."""
        cells, residency = self._watched.cells, self._residency
        index = index[~residency.busy[index]]
        weights = cells.size_bytes[index].clip(max=MARK_BYTES if kind == "mark" else None)
        batches = self._batches(index, weights, STEP_BYTES)
        runs = [(self._objects[space], run) for space, run in batches if space in self._objects]
        if kind == "restore":
            # Memory may have left its cells since it was paged out.
            runs += [(owner, index[:0]) for owner in self._found.objects.values()]
        for owner, run in runs:
            touching = kind == "pageout" and self.ladder.tiers[rung].touches
            skip = residency.begin(kind, run, touching=touching)
            what = cells.take(run), residency.probes.take(run), skip, self._avoided(owner)
            move = Move(
                kind, owner, *what, self._hold_reason, self._done, time_s, self.ladder, rung
            )
            self.queue(move, int(cells.size_bytes[run].sum()))

    def ask_kernel(self, step: Step, time_s: float) -> list[Request]:
        """The requests for a step, unless the last is still under way. `queue` starts them."""
        if self._outcomes.awaits("reclaim", "uncache") or not (tier := self.ladder.swap):
            return []
        shares = self.reclaim.shares(step)
        return [Request(*each, self._hold_reason, self._done, time_s, tier) for each in shares]

    def queue(self, move: Move | Request, asked_bytes: int) -> None:
        self._settled = False
        self._outcomes.begin(move, asked_bytes)
        self._mover.submit(move)

    def restore(self, found: TargetProcesses, time_s: float) -> None:
        """Queue the return of all that the target's processes have in swap."""
        self.lay_over(self._watched, found)
        self.submit("restore", np.arange(len(self._watched.cells)), time_s)
