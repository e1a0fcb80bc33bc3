"""A target's real far tier: it measures where the memory is, and has it moved."""

from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from damond.kernel.memory import Memory
from damond.kernel.stalls import SwapinDelays
from damond.live.gauges import Gauges
from damond.live.layout import Watched
from damond.live.mover import STEP_BYTES, Kind, Move, Mover, Veto
from damond.live.residency import Residency
from damond.live.scout import Census, Member
from damond_policy.arrays import Floats, Ints
from damond_policy.cells import Cells
from damond_policy.observation import Feedback

# Every cell is probed at least this often, to notice what the kernel did quietly.
SWEEP_S = 20.0
# A probe's buffer takes 2 KiB a cell.
CELLS_PER_READ = 256


@dataclass
class Outcome:
    """What became of one tick's moves of one kind."""

    time_s: float
    move: Kind
    asked_bytes: int
    pending: int
    moved_bytes: int = 0
    error: str | None = None


class Tier:
    """Only the loop's thread uses it. The mover answers through a queue."""

    def __init__(self, mover: Mover, delays: SwapinDelays) -> None:
        self.gauges = Gauges(delays)
        self.moved_bytes = Counter[Kind]()
        self.hit_bytes = self.refaulted_bytes = 0
        self.cgroups: set[Path] = set()
        self._mover = mover
        self._watched = Watched(Cells.uniform(0), {})
        self._members: dict[int, Member] = {}
        self._own_cgroups = frozenset[Path]()
        self._residency = Residency(self._watched.cells)
        self._done = deque[Move]()
        self._outcomes: dict[tuple[float, Kind], Outcome] = {}

    @property
    def idle(self) -> bool:
        """Whether every move has been carried out and collected."""
        return not self._outcomes

    def collect(self) -> list[Outcome]:
        """Take in the moves that have ended. Returns the outcomes that are now complete."""
        complete = []
        while self._done:
            move = self._done.popleft()
            self._residency.finish(move)
            self.moved_bytes[move.kind] += move.moved_bytes
            outcome = self._outcomes[move.time_s, move.kind]
            outcome.moved_bytes += move.moved_bytes
            outcome.error = outcome.error or move.error
            outcome.pending -= 1
            if not outcome.pending:
                complete.append(self._outcomes.pop((move.time_s, move.kind)))
        if self.idle:
            self._residency.release()
        return complete

    def lay_over(self, watched: Watched, census: Census) -> None:
        """Follow the layout. It lags, so it may hold processes that have left the target."""
        if watched is not self._watched:
            self._residency = Residency(watched.cells, self._residency)
            self._watched = watched
        self._members, self._own_cgroups = census.among(watched.members), census.own_cgroups
        self.cgroups = {member.cgroup for member in self._members.values()}

    def measure(
        self, counts: Floats, end_s: float, memory: Memory, most_probes: int
    ) -> tuple[Floats, Feedback]:
        """One tick's accesses, with our own taken out and pagemap's put in, and its feedback."""
        stall_s = self.gauges.read(self._members, self._own_cgroups)
        room_bytes = memory.room_bytes(self.cgroups)
        self._probe(counts, end_s, room_bytes < 0, most_probes)
        reading = self._residency.close_tick(counts, end_s)
        for pid, part in self._watched.cells.by_space.items():
            if self._watched.members[pid].process not in self.gauges.samples:
                reading.accesses[part] = np.nan
        self.hit_bytes += reading.hit_bytes
        self.refaulted_bytes += int(reading.returned_share @ self._watched.cells.size_bytes)
        shares = (reading.near_share, reading.far_share, reading.returned_share)
        return reading.accesses, Feedback(*shares, stall_s, room_bytes)

    def _probe(self, counts: Floats, now_s: float, short_of_room: bool, most: int) -> None:
        residency = self._residency
        faulted, swapped_in = np.zeros((2, len(counts)), bool)
        # Each read's worth of cells has its own second in the sweep, and so has each target.
        turn_s = np.arange(len(counts)) // CELLS_PER_READ + next(iter(self._watched.members))
        stale_s = np.maximum(now_s - (now_s + turn_s) % SWEEP_S, 0)
        for pid, part in self._watched.cells.by_space.items():
            sample = self.gauges.samples.get(self._watched.members[pid].process)
            if sample is None:
                residency.forget(part)
                stale_s[part] = -1
            elif sample.faulted:
                faulted[part], swapped_in[part] = True, sample.swapped_in
                if short_of_room or sample.swap_grew:
                    stale_s[part] = now_s
        due = residency.due(counts, faulted, swapped_in, stale_s, most)
        for pid, index in self._batches(due, np.ones(len(due), int), CELLS_PER_READ):
            try:
                flags = residency.probes.take(index).read(self._watched.members[pid].process)
            except ProcessLookupError:
                continue
            residency.absorb(index, flags, now_s)

    def _batches(self, index: Ints, weights: Ints, limit: int) -> list[tuple[int, Ints]]:
        """Runs of `index` that lie in one process and weigh about `limit`."""
        if not len(index):
            return []
        space = self._watched.cells.space[index]
        cuts = np.flatnonzero(np.diff(space) | np.diff((np.cumsum(weights) - 1) // limit)) + 1
        return [(int(self._watched.cells.space[run[0]]), run) for run in np.split(index, cuts)]

    def submit(self, kind: Kind, index: Ints, time_s: float, veto: Veto) -> None:
        """Queue a move of some cells. One that is already on its way is left to finish."""
        cells, residency = self._watched.cells, self._residency
        index = index[~residency.busy[index]]
        batches = self._batches(index, cells.size_bytes[index], STEP_BYTES)
        if not (batches := [(pid, run) for pid, run in batches if pid in self._members]):
            return
        asked_bytes = sum(int(cells.size_bytes[run].sum()) for _, run in batches)
        self._outcomes[time_s, kind] = Outcome(time_s, kind, asked_bytes, len(batches))
        for pid, run in batches:
            what = (cells.take(run), residency.probes.take(run), residency.begin(kind, run))
            self._mover.submit(Move(kind, self._members[pid], *what, veto, self._done, time_s))
