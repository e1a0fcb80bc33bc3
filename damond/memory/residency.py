"""Following one target's pages through probes and moves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from damond.kernel import pagemap
from damond.kernel.pagemap import Flags
from damond.memory.correction import AccessCorrection
from damond.memory.marks import Marks
from damond.memory.orders import Kind, Move
from damond.memory.page_states import PageStates
from damond.memory.probes import PROBE_PAGES, Probes, count_pages
from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells import Cells, inherit
from damond_policy.observation import MIN_BURST

# With less than this share of its pages far, a cell is judged by the access source alone.
MIN_FAR_SHARE = 1 / 8

# From `_COMING` on, a move may touch the cell's pages.
_IDLE, _MARKING, _LEAVING, _COMING, _TOUCHING, _WRITING = range(6)
_BUSY: dict[Kind, int] = {
    "mark": _MARKING,
    "pageout": _LEAVING,
    "sink": _WRITING,
    "prefetch": _COMING,
    "promote": _COMING,
    "restore": _COMING,
}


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
    slow_read_bytes: float
    """An estimate of what was read from a slow node,"""
    to_promote: Ints
    """and the indexes of the cells that are in use there."""


class Residency:
    """Its size follows the number of cells, not their bytes. An `index` holds numbers of cells."""

    def __init__(self, cells: Cells, sample_s: float, old: Residency | None = None) -> None:
        self.cells, self.probes, count = cells, Probes.over(cells), len(cells)
        self._probed = self.probes.pages.sum(axis=1).astype(np.float32)
        self._pages = PageStates(count)
        self._correction = AccessCorrection(count, sample_s)
        self._marks = Marks(count)
        self._busy, self._returned = np.zeros(count, np.int8), np.zeros(count, np.int16)
        self._unused_bytes = np.zeros(count, np.float32)
        """Prefetched, and not yet accessed."""
        self._read_by_forks, self._fork_began = np.zeros(count, bool), np.zeros(count, bool)
        if old:
            # A cell that was cut from one on its way stays busy until that move ends.
            moving = cells.origins(old.cells.take(old.busy))
            self._busy = inherit(old._busy[old.busy], moving, _IDLE)
            self._read_by_forks = inherit(old._read_by_forks, cells.origins(old.cells), False)
            origin = cells.among(old.cells)
            self._returned = inherit(old._returned, origin, 0)
            self._unused_bytes = inherit(old._unused_bytes, origin, 0)
            kept, origin = origin >= 0, origin[origin >= 0]
            self._pages.copy_rows(kept, old._pages, origin)
            self._correction.copy_rows(kept, old._correction, origin)
            self._marks.copy_rows(kept, old._marks, origin)

    @property
    def busy(self) -> Bools:
        return self._busy > _IDLE

    @property
    def settled(self) -> bool:
        """Whether no probe is owed, and no touch of ours can still show."""
        return not (self._pages.suspect.any() or self._correction.pending)

    @property
    def witnessed(self) -> bool:
        return bool(self._pages.witness.any())

    @property
    def far(self) -> Bools:
        """Whether enough of each cell reads as far to be worth a look."""
        return self._pages.far >= MIN_FAR_SHARE * self._probed

    def bytes_in(self, space: int, state: Literal["near", "pinned", "far", "slow"]) -> float:
        """As last probed, whatever is queued."""
        part = self.cells.by_space.get(space, slice(0))
        shares = getattr(self._pages, state)[part] / self._probed[part]
        return float(shares @ self.cells.size_bytes[part])

    def note_fork(self, part: slice, *, far_too: bool) -> None:
        """What a child reads can't be seen, so it is taken to read what earlier ones did."""
        self._fork_began[part] = self._read_by_forks[part] & (far_too | ~self.far[part])

    def note_read_by_fork(self, move: Move) -> None:
        """Take in which cells a remap found in RAM.

        A first such read is excused: it neither counts as a use nor holds the memory.
        """
        if move.before is not None and move.after is not None:
            found = count_pages(pagemap.swapped(move.before) & pagemap.present(move.after))
            read = found >= MIN_BURST * move.probes.pages.sum(axis=1)
            self._read_by_forks |= self.cells.origins(move.cells.take(read)) >= 0

    def due(
        self, counts: Floats, faulted: Bools, swapped_in: Bools, stale_s: Floats, most: int
    ) -> Ints:
        """The cells to probe: those whose pages may have come back, or last probed by `stale_s`."""
        pages = self._pages
        # Mapping a witness is one minor fault, which moves no other counter.
        pages.suspect |= swapped_in & (pages.far > 0) | faulted & (pages.witness > 0)
        index = np.flatnonzero((pages.suspect | (pages.probed_s <= stale_s)) & ~self.busy)
        if len(index) > most:
            rank = np.where(pages.suspect & (counts > 0), -1, pages.probed_s)
            index = np.sort(index[np.argsort(rank[index], kind="stable")[:most]])
        return index

    def acquit(self, index: Ints, in_ram: Callable[[Ints], Flags], stale_s: Floats) -> Ints:
        """Drop the cells that are due only for far pages, if none of those is in RAM."""
        due = self._pages.probed_s[index] <= stale_s[index]
        if len(suspects := index[~due]):
            found = self.probes.take(suspects).rows(in_ram)
            due[~due] = (self._pages.swapped[suspects] & found).any(axis=1)
            self._pages.suspect[index[~due]] = False
        return index[due]

    def absorb(self, index: Ints, flags: Flags, now_s: float) -> None:
        """Take in a probe of some cells. Pages that have come back are the target's doing."""
        were_far, correction = np.maximum(self._pages.far[index], 1), self._correction
        returned, witnessed = self._pages.absorb(index, flags, now_s)
        count = count_pages(returned)
        self._returned[index] += count
        correction.evidence[index[witnessed]] = 1.0
        among = np.where(correction.was_far[index], were_far, self._probed[index])
        correction.evidence[index] += count / among
        self._pages.near[index] = count_pages(pagemap.movable(flags))
        self._pages.slow[index] = slow = count_pages(pagemap.slow(flags))
        present = count_pages(pagemap.present(flags))
        self._pages.pinned[index] = present - slow - self._pages.near[index]

    def to_mark(self, wanted: Bools, now_s: float) -> Ints:
        """Those of these cells that are resident and due a witness. They count as marked."""
        bare = wanted & (self._pages.witness == 0) & ~self.far & ~self.busy
        index = np.flatnonzero(bare & (self._marks.due_s <= now_s))
        self._marks.note(index, now_s)
        return index

    def release(self) -> None:
        """No move is left, so no cell is busy, whatever it was cut from."""
        self._busy[:] = _IDLE

    def forget(self, part: slice | Ints) -> None:
        """What was known of these cells' pages no longer holds."""
        for arrays in (self._pages, self._correction, self._marks):
            arrays.forget(part)
        self._busy[part] = self._returned[part] = self._unused_bytes[part] = 0

    def begin(self, kind: Kind, index: Ints, *, touching: bool = False) -> Ints:
        """Mark cells as queued for a move. Returns the addresses of witnesses."""
        self._busy[index] = _WRITING if touching else _BUSY.get(kind, _TOUCHING)
        skip = np.zeros((len(index), PROBE_PAGES), bool)
        if kind == "pageout":
            self._unused_bytes[index] = 0
        elif kind == "prefetch":
            skip = self._pages.choose_witnesses(index)
        if kind in ("pageout", "sink", "restore"):
            self._pages.witness[index] = 0
        return self.probes.take(index).addresses(skip)

    def finish(self, move: Move) -> None:
        """Take in what a move did, so that none of it is taken for the target's doing."""
        index = move.cells.among(self.cells)
        kept, index = index >= 0, index[index >= 0]
        if not kept.all():
            heirs = np.flatnonzero(self.cells.origins(move.cells.take(~kept)) >= 0)
            self.forget(heirs)
            if move.touched:
                self._note_touch(move, heirs)
        self._busy[index] = _IDLE
        if move.error and not move.moved_bytes:
            self._pages.witness[index] = 0
        if move.before is None or move.after is None:
            return
        before, after = move.before[kept], move.after[kept]
        self.absorb(index, before, move.began_s)
        if move.touched:
            self._note_touch(move, index)
        if move.moved_bytes and move.kind == "prefetch":
            far_share = (self._pages.far[index] + self._pages.slow[index]) / self._probed[index]
            far_bytes = far_share * self.cells.size_bytes[index]
            self._unused_bytes[index] = far_bytes * move.moved_bytes / max(far_bytes.sum(), 1)
        self.absorb(index, after, move.ended_s)
        if move.kind == "mark":
            self._pages.choose_witnesses(index)

    def _note_touch(self, move: Move, index: Ints) -> None:
        witnessed = self._pages.witness[index] > 0
        self._correction.note_touch(index, move.began_s, move.ended_s, witnessed)
        if move.kind != "refresh":
            self._pages.fetched(index)

    def close_tick(self, counts: Floats, end_s: float) -> Reading:
        """Weigh the source's counts against what the probes have shown since the last tick."""
        self._correction.evidence += self._fork_began
        is_far = (self._pages.far > self._pages.near) & self.far
        accesses = self._correction.close_tick(counts, is_far, self._busy >= _COMING, end_s)
        used = accesses >= MIN_BURST
        near, far = self._pages.near / self._probed, self._pages.far / self._probed
        leaving, coming = np.isin(self._busy, (_LEAVING, _WRITING)), self._busy == _COMING
        returned, slow = (
            np.minimum(self._returned / self._probed, 1),
            self._pages.slow / self._probed,
        )
        slow_read, to_promote = slow * np.fmax(accesses, 0), np.empty(0, np.int64)
        if slow_read.any():
            # Sampling misses some cells of a burst, and here no fault would show them.
            in_use = used | (self.cells.around(used, 2) >= 2)
            to_promote = np.flatnonzero(in_use & (slow > 0) & ~self.busy)
        reading = Reading(
            accesses,
            near_share=near * ~leaving + (far + slow) * coming,
            far_share=(far + slow) * ~coming + near * leaving,
            returned_share=np.maximum(returned + slow * used, far * self._fork_began).clip(max=1),
            hit_bytes=int(self._unused_bytes[used].sum()),
            refaulted_bytes=int(returned @ self.cells.size_bytes),
            slow_read_bytes=float(slow_read @ self.cells.size_bytes),
            to_promote=to_promote,
        )
        self._unused_bytes[used] = self._returned[:] = self._fork_began[:] = 0
        return reading
