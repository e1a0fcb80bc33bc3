"""From DAMON's regions, which split and merge, to cells, which carry a history."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from damond_policy.arrays import Floats, Ints, count_from
from damond_policy.cells import SPACE_SHIFT, Cells, inherit, to_keys
from damond_policy.cells.ranges import Ranges, cut, inside, joined, overlapped, union

MAX_CELLS = 1 << 16
MAX_SPACES = 1 << 12
MAX_ADDRESS = 1 << 62

# A tick has a fixed cost that this many cells don't add much to.
_MIN_BUDGET = 256
_CELLS_PER_REGION = 3
# Regions that stood for this many ticks are pinned, not adaptive.
_PINNED_TICKS = 30
# Adaptive regions rest too, for minutes: DAMON splits none while it has over half its maximum.
# Each switch between them and the grid would lose history, so this many moves in a row are final.
_ADAPTIVE_TICKS = 10
_FORGET_TICKS = 120
_BLUR = 4
# A new layout costs the engine a copy of its history, so refinements are rationed.
_REFINE_BURST = 16
_REFINE_TICKS = 16
_COLUMNS = attrgetter("space", "start", "end", "accesses")


@dataclass(frozen=True, eq=False)
class Regions:
    """One snapshot's disjoint regions as int64 arrays, sorted by space and then by start."""

    space: Ints
    start: Ints
    end: Ints
    accesses: Ints | Floats


class Projector:
    """Projects one source's snapshots onto cells, tick by tick, from the past alone."""

    def __init__(self) -> None:
        self._layout = b""
        self._stood_ticks = _PINNED_TICKS
        self._moved_ticks = 0
        self._pinned: Cells | None = None
        self._pinned_layout = b""
        self._grid = _Grid()

    def project(self, snapshots: Sequence[Regions]) -> tuple[Cells, Floats]:
        """The cells and their counts, added up over the snapshots of one tick.

        In each snapshot a cell takes the highest count among the regions that overlap it.
        """
        if self._moved_ticks >= _ADAPTIVE_TICKS:
            return self._grid.project(snapshots)
        layouts = [_layout_of(each) for each in snapshots]
        had_stood = self._stood_ticks >= _PINNED_TICKS
        steady = all(layout == self._layout for layout in layouts)
        self._layout, self._stood_ticks = layouts[-1], self._stood_ticks + 1 if steady else 0
        if self._pinned and all(layout == self._pinned_layout for layout in layouts):
            return self._pinned, np.sum([each.accesses for each in snapshots], 0, np.float32)
        if self._pinned and self._stood_ticks < _PINNED_TICKS:
            counts = _placed(snapshots, self._pinned)
            if counts is not None:
                return self._pinned, counts
        # A pinned grid changes seldom, or only gains and loses regions as its mappings do.
        fullest = max(snapshots, key=lambda each: len(each.start))
        if len(fullest.start) <= MAX_CELLS and (had_stood or self._pinned):
            cells = _cells_of(fullest)
            if had_stood or (self._pinned and _same_cuts(cells, self._pinned)):
                counts = _placed(snapshots, cells)
                if counts is not None:
                    self._pinned, self._pinned_layout = cells, _layout_of(fullest)
                    return cells, counts
        self._pinned, self._moved_ticks = None, 0 if steady else self._moved_ticks + 1
        return self._grid.project(snapshots)


def _layout_of(regions: Regions) -> bytes:
    return b"".join((regions.space.tobytes(), regions.start.tobytes(), regions.end.tobytes()))


def _cells_of(regions: Regions) -> Cells:
    return Cells(regions.space.copy(), regions.start.copy(), regions.end.copy())


def _same_cuts(new: Cells, old: Cells) -> bool:
    """Whether each new cell is exactly an old one, or overlaps none."""
    return np.array_equal(new.among(old), new.origins(old))


def _placed(snapshots: Sequence[Regions], cells: Cells) -> Floats | None:
    """The counts of `cells`, if every region is one of them."""
    counts = np.full(len(cells), np.nan, np.float32)
    for each in snapshots:
        origin = _cells_of(each).among(cells)
        if (origin < 0).any():
            return None
        counts[origin] = np.nan_to_num(counts[origin]) + each.accesses
    return counts


class _Grid:
    """Cells cut at aligned addresses: evenly everywhere, and finer where accesses were seen.

    Half of the budget goes to the even cut. The rest follows accessed regions, so a few busy
    megabytes inside an idle terabyte keep their detail. Unlike `grid.lay_out`, it keeps its cuts as
    marks, since each snapshot has other regions. Starts, ends and marks are keys, `first` and
    `stop` are indexes of cells, and `hot` has the indexes of the accessed regions.
    """

    def __init__(self) -> None:
        self._budget = _MIN_BUDGET
        self._unit = 1
        self._credit = float(_REFINE_BURST)
        self._ticks = 0
        self._cells = Cells.uniform(0)
        none: Ints = np.empty(0, np.int64)
        self._marks = self._seen_at = self._start = self._end = self._size = self._reach = none
        """`_reach` is, per cell, where the run of adjacent cells that it belongs to ends."""

    def project(self, snapshots: Sequence[Regions]) -> tuple[Cells, Floats]:
        *places, accesses = map(np.concatenate, zip(*map(_COLUMNS, snapshots), strict=True))
        start, end = to_keys(*places)
        sizes = [len(each.start) for each in snapshots]
        hot = accesses.nonzero()[0]
        self._ticks += 1
        self._budget = min(MAX_CELLS, max(self._budget, _CELLS_PER_REGION * max(sizes)))
        self._credit = min(_REFINE_BURST, self._credit + 1 / _REFINE_TICKS)

        first, stop = overlapped((self._start, self._end), start, end)
        covered = self._covers(start, end, first, stop)
        may_refine = covered and self._credit >= 1
        refine = may_refine and self._blurs(end[hot] - start[hot], first[hot], stop[hot])
        if refine or not covered:
            self._credit -= refine
            self._lay_out(start, end, hot)
            first, stop = overlapped((self._start, self._end), start, end)

        count = len(self._start)
        row = np.arange(0, len(sizes) * count, count).repeat(sizes)[hot]
        widths = stop[hot] - first[hot]
        table = np.zeros(len(sizes) * count, np.float32)
        values = accesses[hot].astype(np.float32).repeat(widths)
        np.maximum.at(table, count_from(row + first[hot], widths), values)
        counts: Floats = table.reshape(len(sizes), count).sum(axis=0)
        depth = np.bincount(first, minlength=count + 1) - np.bincount(stop, minlength=count + 1)
        seen = depth[:-1].cumsum() > 0
        counts[~seen] = np.nan
        self._seen_at[seen] = self._ticks
        return self._cells, counts

    def _covers(self, start: Ints, end: Ints, first: Ints, stop: Ints) -> bool:
        if (first >= stop).any():
            return False
        return bool(((self._start[first] <= start) & (self._reach[first] >= end)).all())

    def _blurs(self, size: Ints, first: Ints, stop: Ints) -> bool:
        """Whether an accessed region lies in a cell far larger than it needs to be."""
        widest = np.maximum(self._size[first], self._size[stop - 1])
        return bool((widest > _BLUR * np.maximum(size, self._unit)).any())

    def _lay_out(self, start: Ints, end: Ints, hot: Ints) -> None:
        recent = self._seen_at > self._ticks - _FORGET_TICKS
        low, high = union(
            np.concatenate([start, self._start[recent]]), np.concatenate([end, self._end[recent]])
        )
        if len(low) > self._budget // 2:
            low, high = _bridged(*union(start, end), self._budget // 2)
        step = _power_of_two(2 * float((high - low).sum()) / self._budget, up=True)
        fixed, _, _ = cut(low, high, int(step))
        # A large region says little about where in it the access was: its marks are coarse.
        grain = np.maximum(self._unit, _power_of_two((end[hot] - start[hot]) / 2, up=False))
        marks = [self._marks, start[hot] // grain * grain, -(-end[hot] // grain) * grain]
        self._marks = inside(np.unique(np.concatenate(marks)), low, high)
        while len(cuts := np.union1d(fixed, self._marks)) > self._budget and len(self._marks):
            self._unit = min(2 * self._unit, int(step))
            below = self._marks // self._unit * self._unit
            around = np.union1d(below, below + self._unit * (below < self._marks))
            self._marks = inside(around, low, high) if self._unit < step else around[:0]
        reach = high[low.searchsorted(cuts, "right") - 1]
        following = np.append(cuts[1:], high[-1])
        ends = np.minimum(reach, following)
        if not (np.array_equal(cuts, self._start) and np.array_equal(ends, self._end)):
            cells = Cells.of_keys(np.arange(MAX_SPACES), cuts, ends)
            self._seen_at = inherit(self._seen_at, cells.origins(self._cells), self._ticks)
            self._cells, self._start, self._end = cells, cuts, ends
            self._size, self._reach = ends - cuts, reach


def _power_of_two(value: float | Floats, *, up: bool) -> Ints:
    exponent = np.log2(np.maximum(value, 1))
    power: Ints = 1 << (np.ceil(exponent) if up else exponent).astype(np.int64)
    return power


def _bridged(low: Ints, high: Ints, most: int) -> Ranges:
    """Fill in the narrowest holes until `most` extents are left, or one for each space."""
    kept = (low[1:] >> SPACE_SHIFT) != (low[:-1] >> SPACE_SHIFT)
    kept[np.argsort(high[:-1] - low[1:], kind="stable")[: most - 1]] = True
    return joined(low, high, kept)
