"""Everything remembered about a target's cells, updated one observation at a time."""

import math

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints, where
from damond_policy.cells import Cells
from damond_policy.observation import MIN_BURST, Observation
from damond_policy.predict.rhythm import LONG_AGO_S, Rhythms
from damond_policy.predict.windows import Windows
from damond_policy.stateful import Stateful, per_cell, saved

GAPS = 4
GROUP_REACH = 3
"""A cell's group is itself and this many cells on each side, within its address space."""

GROUP_QUORUM = 3
_BURST_GAP_S, _BURST_GAP_TICKS = 2.5, 1.5
_MIN_WATCHED_SHARE = 0.7
MEMORY_S, _WATCH_MEMORY_S = 900.0, 30.0
_KEPT_PER_BURST = 0.9
_SWEEP_STRIDES = np.array([-8, -3, -1, 1, 3, 8])[:, None]
_SWEEP_PROBES = np.array([-1, -2, 1])[:, None, None] * _SWEEP_STRIDES
_SWEEP_AHEAD = np.arange(1, 17)[:, None]
_MAX_SWEEP_STEP_S = 20.0


def burst_gap_s(tick_s: float) -> float:
    """A use that follows a longer pause than this begins a new burst."""
    return max(_BURST_GAP_S, _BURST_GAP_TICKS * tick_s)


class History(Stateful):
    """The past of each cell. Its size depends on the number of cells alone.

    Bursts are followed twice: those of the cell, and those of its group. The group's are blind to
    a lone stray access, and show a burst that sampling missed in the cell itself. Arrays that cover
    both hold all the cells and then all the groups. `cells` and `fired` are indexes of cells.
    """

    cells = Cells.uniform(0)
    """`Engine.state` saves these itself, since they give the other arrays their shapes."""
    time_s = saved("time_s", LONG_AGO_S)
    tick_s = saved("tick_s", 1.0)
    watched_share = saved("watched_share", 1.0)
    """Of the last half minute or so."""
    windows = saved("windows", Windows())
    rhythms = saved("rhythms", Rhythms())
    accesses = per_cell("accesses", 0, np.float32)
    active = per_cell("active", False, bool)
    watched_s = per_cell("watched_s", 0, np.float64)
    idle_s = per_cell("idle_s", 0, np.float64)
    last_active_s = per_cell("last_active_s", LONG_AGO_S, np.float64, 2)
    burst_s = per_cell("burst_s", LONG_AGO_S, np.float64)
    pause_s = per_cell("pause_s", 0, np.float32)
    gaps_s = per_cell("gaps_s", 0, np.float32, GAPS)
    gap_median_s = per_cell("gap_median_s", 0, np.float32)
    gap_spread_s = per_cell("gap_spread_s", 0, np.float32)
    sweep_due_s = per_cell("sweep_due_s", LONG_AGO_S, np.float64)
    group_bursts = per_cell("group_bursts", 0, np.float32)
    joined_bursts = per_cell("joined_bursts", 0, np.float32)
    fading_use = per_cell("fading_use", 0, np.float32)
    fading_time_s = per_cell("fading_time_s", 0, np.float32)

    def observe(self, observation: Observation) -> Ints | None:
        """Take in one tick. If the layout changed, returns `Cells.origins`."""
        origin = self._follow(observation.cells)
        now_s, covered_s = observation.time_s, observation.covered_s
        if now_s - self.time_s > covered_s + 0.5 * self.tick_s:
            # The bursts that were due while nobody watched may well have come.
            self.rhythms.pass_missed(now_s - covered_s + self.tick_s, penalize=False)
        if self.windows.ticks and now_s > self.time_s:
            elapsed_s = now_s - self.time_s
            weight = -math.expm1(-elapsed_s / _WATCH_MEMORY_S)
            self.watched_share += weight * (min(covered_s / elapsed_s, 1) - self.watched_share)
        if covered_s > 0:
            self.tick_s += (covered_s - self.tick_s) / min(self.windows.ticks + 1, 10)
        self.time_s = now_s

        seen = ~np.isnan(observation.accesses)
        self.accesses = np.fmax(observation.accesses, 0, dtype=np.float32)
        active = self.accesses >= MIN_BURST
        self.windows.push(self.accesses, active, seen)
        self._note_bursts(active)
        self.active = active

        seen_s = seen * covered_s
        self.watched_s += seen_s
        self.idle_s += seen_s
        self.idle_s[active] = 0
        fade = np.float32(math.exp(-covered_s / MEMORY_S))
        self.fading_use *= fade
        self.fading_use += np.where(active, 1, self.accesses)
        self.fading_time_s *= fade
        self.fading_time_s += seen_s
        return origin

    def can_label(self, cells: Ints | slice, watched_s: Floats, span_s: Floats | float) -> Bools:
        """Whether enough of the last `span_s` was watched to call these cells hot or cold in it.

        `watched_s` is what each cell's was when the span began.
        """
        enough: Bools = self.watched_s[cells] - watched_s >= _MIN_WATCHED_SHARE * span_s
        return enough

    def _follow(self, cells: Cells) -> Ints | None:
        if cells is self.cells:
            return None
        origin = cells.origins(self.cells)
        self.regrid(origin)
        self.cells = cells
        return origin

    def _note_bursts(self, active: Bools) -> None:
        now_s, count = self.time_s, len(active)
        self.rhythms.pass_missed(now_s, penalize=True)
        # Two ticks, because a burst that crosses a tick's end shows in half its cells in each.
        if not np.count_nonzero(lately := active | self.active):
            return
        together = self.cells.around(lately, GROUP_REACH) >= GROUP_QUORUM
        signal = where(np.concatenate([active, together]))
        last_active_s = self.last_active_s.reshape(-1)
        pause_s = now_s - last_active_s[signal]
        last_active_s[signal] = now_s
        begins = pause_s > burst_gap_s(self.tick_s)
        if not len(fired := signal[begins]):
            return
        self.rhythms.update(now_s, self.tick_s, fired, self.watched_s[fired % count])
        own = fired[fired < count]
        groups = fired[len(own) :] - count
        self.group_bursts[groups] = self.group_bursts[groups] * _KEPT_PER_BURST + 1
        self.joined_bursts[groups] *= _KEPT_PER_BURST
        self.joined_bursts[own] += together[own]
        if len(own):
            self._note_gaps(own, pause_s[begins][: len(own)])
            self.burst_s[own] = now_s
            self._note_sweeps(own)

    def _note_gaps(self, fired: Ints, pause_s: Floats) -> None:
        again = self.burst_s[fired] > LONG_AGO_S
        cells, pause_s = fired[again], pause_s[again]
        first = self.pause_s[cells] == 0
        self.pause_s[cells] += np.where(first, 1, 0.3) * (pause_s - self.pause_s[cells])
        gap_s = self.time_s - self.burst_s[cells]
        older_s = np.where(first, gap_s, self.gaps_s[:-1, cells])
        self.gaps_s[1:, cells] = older_s
        self.gaps_s[0, cells] = gap_s
        ordered = np.sort(self.gaps_s[:, cells], axis=0)
        self.gap_median_s[cells] = (ordered[1] + ordered[2]) / 2
        self.gap_spread_s[cells] = ordered[-1] - ordered[0]

    def _note_sweeps(self, fired: Ints) -> None:
        """Where three bursts walk through memory at an even pace, expect more further on."""
        now_s = self.time_s
        one_back, two_back, ahead = self.burst_s.take(self.cells.step(fired, _SWEEP_PROBES))
        step_s, earlier_step_s = now_s - one_back, one_back - two_back
        even = np.abs(step_s - earlier_step_s) < 0.35 * (now_s - two_back)
        stride, row = np.nonzero(even & (step_s < _MAX_SWEEP_STEP_S) & (ahead < two_back))
        if len(row):
            cells_apart = _SWEEP_STRIDES[stride, 0]
            pace_s = (now_s - two_back[stride, row]) / (2 * np.abs(cells_apart))
            offsets = np.sign(cells_apart) * _SWEEP_AHEAD
            cells = self.cells.step(fired[row], offsets)
            inside = cells == fired[row] + offsets
            self.sweep_due_s[cells[inside]] = (now_s + pace_s * _SWEEP_AHEAD)[inside]
        self.sweep_due_s[fired] = LONG_AGO_S
