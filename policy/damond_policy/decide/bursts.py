"""Reacting between ticks: from a burst's first faults to the cells that it will need next."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints, where
from damond_policy.cells import Cells
from damond_policy.cells.grid import MIN_CELL_BYTES
from damond_policy.decide.decider import leading
from damond_policy.predict.history import History
from damond_policy.predict.rhythm import LONG_AGO_S

_PAUSE_S, _RUN_S = 0.05, 1.0
"""Faults are one run while no pause is longer than the first. The second is how far it reaches."""
_CROWDED, _EXPECTED = 12, 3
"""Faults in one MiB that start a burst, and faults in a row, just past it, that carry it on.

By the first, the waits have cost about as much as fetching that MiB would.
"""
_TELLING, _ODDS, _IN_GROUP = 16, 1e6, 0.9
"""So many faults start one too, if they are this much likelier from a known job than by chance.

The last is the share of a job's faults that fall in its known cells.
"""
_IN_ORDER = 0.75
"""The share of steps between faults that must go one way for a burst to have a direction."""
_TOGETHER_S = 4.0
_BURST_S, _ASKED_S = 1.0, 10.0
"""A burst ends after the first with nothing more to fetch. No cell is asked twice in the second."""
_AHEAD_BYTES = (4 << 20, 16 << 20)
"""The bounds on a guess. Each time that the program outruns one, it waits for the next."""


@dataclass(frozen=True)
class Habits:
    """What a tick knows of a target. It never changes, so another thread may use it."""

    cells: Cells
    far: Bools
    """The cells that are worth fetching ahead of their program."""
    used_s: Floats
    """When each cell's last burst began, and in a second row the one before."""
    used_whole: Bools

    @classmethod
    def of(cls, history: History, far: Bools, used_whole: Bools) -> Self:
        earlier_s = np.where(history.gaps_s[0] > 0, history.burst_s - history.gaps_s[0], LONG_AGO_S)
        return cls(history.cells, far, np.array([history.burst_s, earlier_s]), used_whole)

    def companions(self, cell: int) -> tuple[Bools, int]:
        """The cells that were used with this one, and in how many of its last two bursts."""
        known = self.used_s[:, cell] > LONG_AGO_S
        close = np.abs(self.used_s - self.used_s[:, cell, None]) <= _TOGETHER_S
        group = close[known].all(axis=0) & known.any()
        # Sampling misses some of a job's cells, but seldom their neighbours too.
        group |= self.cells.around(group, 2) >= 3
        return group, int(known.sum()) if group.sum() > 1 else 0


class Burst(NamedTuple):
    cells: Ints
    """Indexes of cells, in the order in which to fetch them."""
    reason: str


class BurstDetector:
    """For one layout of cells."""

    def __init__(self, count: int) -> None:
        self._faults = np.empty((2, 0), np.int64)
        self._times_s: Floats = np.empty(0)
        self._asked_s = np.full(count, LONG_AGO_S)
        self._expected = np.zeros(count, bool)
        self._reacted_s, self._burst_bytes, self._direction = LONG_AGO_S, 0, 0

    def notice(
        self, habits: Habits, cells: Ints, addresses: Ints, times_s: Floats, most_bytes: float
    ) -> Burst | None:
        """Take in some major faults, in their order. `cells` has the index of each one's cell."""
        now_s = float(times_s[-1])
        if now_s - self._reacted_s > _BURST_S:
            self._expected[:], self._burst_bytes = False, 0
        wanted = habits.far & (self._asked_s < now_s - _ASKED_S)
        cells, addresses = self._run(cells, addresses, times_s, wanted)
        if not len(cells):
            return None
        blocks = cells << 32 | (addresses - habits.cells.start[cells]) // MIN_CELL_BYTES
        _, which, counts = np.unique(blocks, return_inverse=True, return_counts=True)
        crowded = counts[which] >= _CROWDED
        if goes_on := len(cells) >= _EXPECTED and self._expected[cells[-_EXPECTED:]].all():
            crowded[-_EXPECTED:] = True
        if not crowded.any() and len(cells) < _TELLING:
            return None
        last = int(where(crowded)[-1]) if crowded.any() else -1
        first = int(cells[last])
        group, times = habits.companions(first)
        if not (crowded.any() or _is_job(habits, group & habits.used_whole, cells)):
            return None

        if not goes_on:
            self._direction = _direction(addresses[blocks == blocks[last]]) if crowded.any() else 0
        direction = self._direction
        busy = crowded if direction else crowded | (counts[which] >= _CROWDED / 3)
        faulting = np.union1d(cells[busy], [first])
        wanted[faulting] = False
        ahead, why = _ahead(habits, first, group & wanted if times else None, direction)
        ahead, sizes = ahead[wanted[ahead]], habits.cells.size_bytes
        # What was never used together, or only once, is fetched as the burst proves itself.
        sure = times == 2 or (times == 1 and not direction)
        reach_bytes = most_bytes if sure else np.clip(self._burst_bytes, *_AHEAD_BYTES)
        chosen = np.append(faulting, leading(ahead, sizes, reach_bytes))
        if not len(chosen := chosen[sizes[chosen].cumsum() <= most_bytes]):
            return None
        self._expected |= habits.cells.around(np.isin(np.arange(len(sizes)), chosen), 1) > 0
        self._expected[ahead[~np.isin(ahead, chosen)][:1]] = True
        self._asked_s[chosen], self._reacted_s = now_s, now_s
        self._burst_bytes += int(sizes[chosen].sum())
        waited = f"{len(cells)} faults in {(now_s - self._times_s[0]) * 1000:.0f} ms"
        return Burst(chosen, f"a burst began with {waited}, {why}")

    def _run(self, cells: Ints, addresses: Ints, times_s: Floats, wanted: Bools) -> Ints:
        """The cells and addresses of the latest run of faults, less those that are seen to."""
        faults = np.append(self._faults, [cells, addresses], axis=1)
        times_s = np.append(self._times_s, times_s)
        pauses = where(np.diff(times_s) > _PAUSE_S)
        kept = wanted[faults[0]] & (times_s > times_s[-1] - _RUN_S)
        kept[: pauses[-1] + 1 if len(pauses) else 0] = False
        self._faults, self._times_s = faults[:, kept], times_s[kept]
        return self._faults


def _is_job(habits: Habits, group: Bools, cells: Ints) -> bool:
    """Against reads that are scattered over all that is far."""
    share = float((group & habits.far).sum() / habits.far.sum())
    if not 0 < share < _IN_GROUP:
        return False
    odds = np.where(group[cells], _IN_GROUP / share, (1 - _IN_GROUP) / (1 - share))
    return bool(np.log(odds[::-1]).cumsum().max() > np.log(_ODDS))


def _direction(addresses: Ints) -> int:
    """1 or -1 if they rise or fall, or else 0."""
    lean = float(np.sign(np.diff(addresses)).mean())
    return int(np.sign(lean)) if abs(lean) >= 2 * _IN_ORDER - 1 else 0


def _ahead(habits: Habits, first: int, group: Bools | None, direction: int) -> tuple[Ints, str]:
    """The cells that are likely to be needed after the first, in order, and why."""
    if group is not None and group.any():
        cells = where(group)
        distance = (cells - first) * (direction or 1) % len(group)
        later_s = (habits.used_s[0, cells] - habits.used_s[0, first]).clip(0, _TOGETHER_S)
        return cells[np.lexsort([distance, later_s])], "in memory that was used together before"
    if not direction:
        return np.empty(0, np.int64), "crowded into these ranges"
    part = habits.cells.by_space[int(habits.cells.space[first])]
    cells = np.arange(first + direction, part.stop if direction > 0 else part.start - 1, direction)
    return cells, f"in order of {'rising' if direction > 0 else 'falling'} address"
