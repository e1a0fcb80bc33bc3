"""Totals of a trace, and what a reader of its replay should know about it."""

from dataclasses import dataclass

import numpy as np

from damond.traces.snapshot import Snapshot
from damond.traces.ticks import Tick
from damond.units import format_count
from damond_policy.cells.projection import MAX_ADDRESS
from damond_policy.durations import duration_text

# A warm-up, and then a few rounds of a job that comes every minute or so.
_ENOUGH_S = 300.0
_ENOUGH_REGIONS = 50
_SLOW_S = 5.0
_GAP_S = 2.0
_MIB, _GIB = 1 << 20, 1 << 30
# Where a range of System RAM begins: within x86's first MiB, at these on arm64 and RISC-V, and
# above x86's hole for devices. No program is mapped so low, and a brk heap begins at random.
_RAM_STARTS = (_GIB, 2 * _GIB, 4 * _GIB)
# A JVM may put its heap at those too, but then so that it ends where compressed pointers do.
_JVM_HEAP_ENDS = (4 * _GIB, 32 * _GIB)
_MAX_RAM_BYTES = 1 << 44


@dataclass
class _Source:
    time_s: float = 0.0
    covered_s: float = 0.0
    ticks: int = 0


class Totals:
    def __init__(self) -> None:
        self.snapshots = 0
        self.rows = 0
        """Regions, counted over all snapshots."""
        self._sources: dict[str, _Source] = {}
        self._spans_s: dict[str, tuple[float, float]] = {}
        self._gaps = 0
        self._missing_s = 0.0
        self._longest_gap_s = 0.0
        self._lowest_address, self._highest_address = MAX_ADDRESS, 0
        self._several_spaces = False
        self._accessed = False

    @property
    def duration_s(self) -> float:
        """From the first snapshot to the last."""
        return float(np.ptp(list(self._spans_s.values()) or 0))

    @property
    def stretch(self) -> float:
        """The time that has any source, over the longest source's: 2 if one restarted halfway."""
        longest_s, union_s, reached_s = 0.0, 0.0, -np.inf
        for first_s, last_s in sorted(self._spans_s.values()):
            longest_s = max(longest_s, last_s - first_s)
            union_s += max(last_s - max(first_s, reached_s), 0)
            reached_s = max(reached_s, last_s)
        return union_s / longest_s if longest_s else 1.0

    def _see_snapshot(self, snapshot: Snapshot, time_s: float) -> None:
        """`time_s` is on a clock that all sources share."""
        self._spans_s[snapshot.source] = self._spans_s.get(snapshot.source, (time_s,))[0], time_s
        self.snapshots += 1
        self.rows += len(snapshot.start)
        if len(snapshot.end):
            self._highest_address = max(self._highest_address, snapshot.end.item(-1))
            self._lowest_address = min(self._lowest_address, snapshot.start.item(0))
            self._several_spaces |= snapshot.space.item(0) != snapshot.space.item(-1)

    def _see_tick(self, tick: Tick) -> None:
        source, seen = self._sources.setdefault(tick.source, _Source()), tick.observation
        missing_s = seen.time_s - source.time_s - seen.covered_s
        if source.ticks and missing_s >= _GAP_S:
            self._gaps += 1
            self._missing_s += missing_s
            self._longest_gap_s = max(self._longest_gap_s, missing_s)
        source.time_s = seen.time_s
        source.covered_s += seen.covered_s
        source.ticks += 1
        self._accessed = self._accessed or bool(np.any(seen.accesses > 0))

    def _shortcomings(self, *, adaptive: bool) -> list[str]:
        """Why a replay can't be trusted. `adaptive` is false if damond chose the regions."""
        if not self._sources:
            return []
        longest = max(self._sources.values(), key=lambda source: source.covered_s)
        interval_s, regions = longest.covered_s / longest.ticks, self.rows / self.snapshots
        remarks = []
        if longest.covered_s < _ENOUGH_S:
            held = "one snapshot" if self.snapshots == 1 else duration_text(longest.covered_s)
            if self.duration_s > max(2 * longest.covered_s, _ENOUGH_S):
                held += f" of {duration_text(self.duration_s)}, because of gaps or restarts"
            remarks.append(
                f"The trace is too short to judge: it covers {held}. "
                "Record at least 15 minutes, and several rounds of each recurring job."
            )
        if adaptive and regions < _ENOUGH_REGIONS:
            remarks.append(
                f"The trace is too coarse to judge well: it has about "
                f"{format_count(round(regions), 'region')}, so hot and cold memory blur. "
                "Use `damond record`, or raise min_nr_regions to 200."
            )
        if interval_s > _SLOW_S:
            remarks.append(
                f"The trace is too coarse in time to judge prefetching: a snapshot covers "
                f"{duration_text(interval_s)}, where damond takes one each second."
            )
        if not self._accessed:
            remarks.append("The trace shows no access at all. Check that its target was running.")
        return remarks

    def _caveats(self, *, adaptive: bool) -> list[str]:
        remarks = []
        if self._gaps:
            remarks.append(
                f"The trace has {format_count(self._gaps, 'gap')}, "
                f"{duration_text(self._missing_s)} in all and "
                f"{duration_text(self._longest_gap_s)} at most. "
                "That time counts as missing, not as idle."
            )
        if adaptive and self._looks_physical():
            remarks.append(
                "The addresses look physical. If so, they include free memory and the page cache, "
                "which damond doesn't tier, and savings are overstated."
            )
        return remarks

    def _looks_physical(self) -> bool:
        """Being low is not enough: the heaps of Go, Java and non-PIE programs are low too."""
        low, high = self._lowest_address, self._highest_address
        begins_as_ram = low <= _MIB or (low in _RAM_STARTS and high not in _JVM_HEAP_ENDS)
        return begins_as_ram and high < _MAX_RAM_BYTES and not self._several_spaces
