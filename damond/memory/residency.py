"""Where each cell's pages are, and what their comings and goings say about accesses."""

from dataclasses import dataclass

import numpy as np

from damond.kernel import pagemap
from damond.kernel.damon import AGGREGATION_S, SAMPLE_S
from damond.kernel.pagemap import Flags
from damond.memory.mover import Kind, Move
from damond.memory.probes import PROBE_PAGES, Probes
from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells import Cells, inherit
from damond_policy.observation import MIN_BURST

# With less than this share of its pages in swap, a cell is judged by DAMON alone.
MIN_FAR_SHARE = 1 / 8
# A page that came back alone, or would not leave, is spared for this many steps of ageing.
AGEING_STEP_S = 10.0
LONE_STEPS, STUCK_STEPS = 30, 6
# A report reaches us up to this long after its aggregation ended.
REPORT_LAG_S = 0.3

_IDLE, _LEAVING, _COMING, _REFRESHING = range(4)
_BUSY: dict[Kind, int] = {
    "pageout": _LEAVING,
    "prefetch": _COMING,
    "restore": _COMING,
    "refresh": _REFRESHING,
    "remap": _REFRESHING,
}
_CELL = np.dtype(
    [
        ("probed_s", "f8"),  # 0 until the first probe.
        ("near", "i2"),  # Probed pages that a pageout would take,
        ("far", "i2"),  # and those in swap.
        ("was_far", "?"),  # Whether it was mostly in swap at the last tick.
        ("witness", "i2"),  # One more than the witness's column; 0 for none.
        ("busy", "i1"),
        ("suspect", "?"),  # Whether pages may have come back since it was probed.
        ("returned", "i2"),  # Probed pages that the target brought back in this tick,
        ("evidence", "f4"),  # and what that is worth as a count.
        ("own_count", "f4"),  # The most that our own touches can have added to DAMON's count,
        ("own_ended_s", "f8"),
        ("own_witnessed", "?"),  # and whether a real access would show all the same.
        ("unused_bytes", "f4"),  # Prefetched, and not yet accessed.
        ("read_by_forks", "?"),  # Whether a fork has ever read it while it was in swap,
        ("fork_began", "?"),  # and whether another began in this tick.
    ]
)


@dataclass(frozen=True)
class Reading:
    """One tick of a target's cells, in the units of `Observation` and `Feedback`."""

    accesses: Floats
    near_share: Floats
    far_share: Floats
    returned_share: Floats
    hit_bytes: int
    refaulted_bytes: int
    """Seen to have come back. `returned_share` also has what a new fork is expected to read."""


class Residency:
    """One target's probed pages. Its size follows the number of cells, not their bytes."""

    def __init__(self, cells: Cells, old: Residency | None = None) -> None:
        self.cells = cells
        self.probes = Probes.over(cells)
        self._pages = self.probes.pages.sum(axis=1).astype(np.float32)
        self._cell = np.zeros(len(cells), _CELL)
        self._swapped = np.zeros((len(cells), PROBE_PAGES), bool)
        self._spared = np.zeros((len(cells), PROBE_PAGES), np.uint8)
        self._aged_s: float = old._aged_s if old else 0.0
        if old:
            # A cell that was cut from one on its way stays busy until that move ends.
            moving = cells.origins(old.cells.take(old.busy))
            self._cell["busy"] = inherit(old._cell["busy"][old.busy], moving, _IDLE)
            forks = inherit(old._cell["read_by_forks"], cells.origins(old.cells), False)
            self._cell["read_by_forks"] = forks
            origin = cells.among(old.cells)
            kept, origin = origin >= 0, origin[origin >= 0]
            self._cell[kept] = old._cell[origin]
            self._swapped[kept], self._spared[kept] = old._swapped[origin], old._spared[origin]

    @property
    def busy(self) -> Bools:
        return self._cell["busy"] > _IDLE

    @property
    def far(self) -> Bools:
        """Whether enough of each cell reads as swapped to be worth a look."""
        found: Bools = self._cell["far"] >= MIN_FAR_SHARE * self._pages
        return found

    def note_fork(self, part: slice) -> None:
        """DAMON can't see what a child reads, so it is taken to read what earlier ones did."""
        self._cell["fork_began"][part] = self._cell["read_by_forks"][part]

    def note_read_by_fork(self, move: Move) -> None:
        """Take in which cells a remap found in RAM.

        A first such read is excused: it neither counts as a use nor holds the memory.
        """
        if move.before is None or move.after is None:
            return
        found = _count(pagemap.swapped(move.before) & pagemap.present(move.after))
        read = found >= MIN_BURST * move.probes.pages.sum(axis=1)
        self._cell["read_by_forks"] |= self.cells.origins(move.cells.take(read)) >= 0

    def due(
        self, counts: Floats, faulted: Bools, swapped_in: Bools, stale_s: Floats, most: int
    ) -> Ints:
        """The cells to probe: those whose pages may have come back, or last probed by `stale_s`."""
        cell = self._cell
        # Mapping a witness is one minor fault, which moves no other counter.
        cell["suspect"] |= swapped_in & (cell["far"] > 0) | faulted & (cell["witness"] > 0)
        away = cell["suspect"]
        index = np.flatnonzero((away | (cell["probed_s"] <= stale_s)) & ~self.busy)
        if len(index) > most:
            rank = np.where(away & (counts > 0), -1, cell["probed_s"])
            index = np.sort(index[np.argsort(rank[index], kind="stable")[:most]])
        return index

    def absorb(self, index: Ints, flags: Flags, now_s: float) -> None:
        """Take in a probe of some cells. Pages that have come back are the target's doing."""
        cell, swapped = self._cell[index], pagemap.swapped(flags)
        returned = self._swapped[index] & pagemap.present(flags)
        self._swapped[index] = swapped

        rows = np.flatnonzero(cell["witness"])
        columns = cell["witness"][rows] - 1
        cell["evidence"][rows[returned[rows, columns]]] = 1.0
        cell["witness"][rows[~swapped[rows, columns]]] = 0
        returned[rows, columns] = swapped[rows, columns] = False

        count = _count(returned)
        share = count / np.maximum(cell["far"], 1)
        cell["returned"] += count
        cell["evidence"] += np.where(cell["was_far"], share, count / self._pages[index])
        rows = np.flatnonzero(count)
        self._spare_lone_pages(index[rows], returned[rows], share[rows] >= MIN_BURST)

        cell["near"] = _count(pagemap.movable(flags) & (self._spared[index] == 0))
        cell["far"], cell["probed_s"], cell["suspect"] = _count(swapped), now_s, False
        self._cell[index] = cell

    def _spare_lone_pages(self, index: Ints, returned: Bools, burst: Bools) -> None:
        spared = self._spared[index]
        # What came back just before a burst was only its leading edge.
        spared[burst[:, None] & (spared == LONE_STEPS)] = 0
        spared[~burst[:, None] & returned] = LONE_STEPS
        self._spared[index] = spared

    def release(self) -> None:
        """No move is left, so no cell is busy, whatever it was cut from."""
        self._cell["busy"] = _IDLE

    def forget(self, part: slice | Ints) -> None:
        """What was known of these cells' pages no longer holds."""
        forks = self._cell["read_by_forks"][part].copy()
        self._cell[part], self._swapped[part], self._spared[part] = 0, False, 0
        self._cell["read_by_forks"][part] = forks

    def begin(self, kind: Kind, index: Ints) -> Ints:
        """Mark cells as queued for a move. Returns the pages that the move is to skip."""
        self._cell["busy"][index] = _BUSY[kind]
        skip = np.zeros((len(index), PROBE_PAGES), bool)
        if kind == "pageout":
            skip = self._spared[index] > 0
            self._cell["witness"][index] = self._cell["unused_bytes"][index] = 0
        elif kind == "prefetch":
            # The witness is the middle one of the swapped pages.
            seen = np.cumsum(self._swapped[index], axis=1, dtype=np.int16)
            column, any_far = (seen > seen[:, -1:] // 2).argmax(axis=1), seen[:, -1] > 0
            skip[any_far, column[any_far]] = True
            self._cell["witness"][index] = np.where(any_far, column + 1, 0)
        elif kind == "restore":
            self._cell["witness"][index] = 0
        return self.probes.take(index).addresses(skip)

    def finish(self, move: Move) -> None:
        """Take in what a move did, so that none of it is taken for the target's doing."""
        index = move.cells.among(self.cells)
        kept, index = index >= 0, index[index >= 0]
        if not kept.all():
            self._finish_in_new_cells(move, move.cells.take(~kept))
        cell = self._cell
        cell["busy"][index] = _IDLE
        if move.error and not move.moved_bytes:
            cell["witness"][index] = 0
        if move.before is None or move.after is None:
            return
        before, after = move.before[kept], move.after[kept]
        self.absorb(index, before, move.began_s)
        if move.kind == "pageout" and not move.error:
            stuck = pagemap.movable(before) & pagemap.movable(after) & (self._spared[index] == 0)
            self._spared[index] += stuck * np.uint8(STUCK_STEPS)
        elif move.kind == "remap" or (move.kind != "pageout" and move.moved_bytes):
            self._note_touch(move, index)
        self.absorb(index, after, move.ended_s)

    def _finish_in_new_cells(self, move: Move, gone: Cells) -> None:
        index = np.flatnonzero(self.cells.origins(gone) >= 0)
        self.forget(index)
        if move.kind != "pageout" and move.moved_bytes:
            self._allow_for_touch(move, index)

    def _allow_for_touch(self, move: Move, index: Ints) -> None:
        cell = self._cell
        # DAMON looks at one page of a cell in each sample, so each that we spanned may count one.
        cell["own_count"][index] += 2 + (move.ended_s - move.began_s) // SAMPLE_S
        cell["own_ended_s"][index] = move.ended_s
        cell["own_witnessed"][index] = cell["witness"][index] > 0

    def _note_touch(self, move: Move, index: Ints) -> None:
        cell = self._cell
        self._allow_for_touch(move, index)
        if move.kind != "refresh":
            self._swapped[index] &= np.arange(1, PROBE_PAGES + 1) == cell["witness"][index, None]
        if move.kind == "prefetch":
            far_bytes = cell["far"][index] / self._pages[index] * self.cells.size_bytes[index]
            cell["unused_bytes"][index] = far_bytes * move.moved_bytes / max(far_bytes.sum(), 1)

    def close_tick(self, counts: Floats, end_s: float) -> Reading:
        """Weigh DAMON's counts against what the probes have shown since the last tick."""
        cell = self._cell
        is_far = (cell["far"] > cell["near"]) & self.far
        accesses = self._accesses(counts, is_far)
        used = accesses >= MIN_BURST
        near, far = cell["near"] / self._pages, cell["far"] / self._pages
        leaving, coming = cell["busy"] == _LEAVING, cell["busy"] == _COMING
        returned = np.minimum(cell["returned"] / self._pages, 1)
        reading = Reading(
            accesses,
            near_share=near * ~leaving + far * coming,
            far_share=far * ~coming + near * leaving,
            returned_share=np.maximum(returned, far * cell["fork_began"]),
            hit_bytes=int(cell["unused_bytes"][used].sum()),
            refaulted_bytes=int(returned @ self.cells.size_bytes),
        )
        cell["fork_began"] = False
        cell["unused_bytes"][used] = cell["returned"] = cell["evidence"] = 0
        # On a busy host a report comes later than that, so a touch that has yet to show still may.
        lag_s = REPORT_LAG_S + AGGREGATION_S * (counts == 0)
        cell["own_count"][cell["own_ended_s"] < end_s - lag_s] = 0
        cell["was_far"] = is_far
        if end_s - self._aged_s >= AGEING_STEP_S:
            self._aged_s = end_s
            self._spared -= self._spared > 0
        return reading

    def _accesses(self, counts: Floats, is_far: Bools) -> Floats:
        cell = self._cell
        sampled = np.maximum(counts - cell["own_count"], 0)
        # In a cell that stays in swap, DAMON sees only the few resident pages, which cost nothing.
        sampled[cell["was_far"] & is_far] = 0
        sampled[touching := cell["busy"] >= _COMING] = 0
        accesses: Floats = np.maximum(sampled, np.minimum(cell["evidence"], 1))
        accesses = np.maximum(accesses, cell["fork_began"])
        masked = touching | ((cell["own_count"] > 0) & ~cell["own_witnessed"] & (counts > 0))
        accesses[masked & (accesses == 0)] = np.nan
        return accesses


def _count(pages: Bools) -> Ints:
    """Per row. Counting packed bits is several times faster than summing booleans."""
    counts: Ints = np.bitwise_count(np.packbits(pages, axis=1).view(np.uint64)).sum(1, np.int16)
    return counts
