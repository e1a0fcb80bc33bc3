"""Ticks gathered into blocks, and held back until the horizon after them is known.

Accounting a block at a time costs a fraction of what a tick at a time would.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells import Cells
from damond_policy.decide.simulated_tier import SimulatedTier
from damond_policy.observation import MIN_BURST, Observation
from damond_policy.plan import Plan

BLOCK_TICKS, BLOCK_VALUES = 128, 1 << 16
# Ticks that watched next to nothing must not pile up while a horizon fills.
_MAX_HELD_TICKS = 4096


@dataclass
class TickBlock:
    """Ticks that share a layout. Tables have a row for each tick and a column for each cell."""

    cells: Cells
    origin: Ints | None
    """Where each cell came from, if the block before had another layout."""
    own_bytes: Floats | Ints
    time_s: Floats
    covered_s: Floats
    accesses: Floats
    far: Bools
    """A table for each planner: what is far once the tick's plan is carried out."""
    live_bytes: Floats
    """For each tick, the bytes that a live tier reported as far, and as refaulted."""

    def quiet_s(self, beyond_s: Floats | float) -> Floats:
        """How long each cell is seen unused from the start of each tick, and from the block's end.

        `beyond_s` is that last row.
        """
        clock_s = np.append(0, self.covered_s.cumsum())[:, None]
        stop_s = np.empty((len(clock_s), len(self.cells)))
        stop_s[:-1] = np.where(self.accesses < MIN_BURST, np.inf, clock_s[:-1])
        stop_s[-1] = clock_s[-1] + beyond_s
        quiet_s: Floats = np.minimum.accumulate(stop_s[::-1])[::-1] - clock_s
        return quiet_s

    def backwards(self, values: Floats, before: TickBlock, fill: float) -> Floats:
        """Per-cell values in the layout of the block before: the least of each cell's heirs."""
        if self.origin is None:
            return values
        least, known = np.full(len(before.cells), np.nan), self.origin >= 0
        np.fmin.at(least, self.origin[known], values[known])
        return np.where(np.isnan(least), fill, least)


@dataclass
class Future:
    """What only the oracle and the scoring know about a block's ticks."""

    quiet_s: Floats
    """How long each cell stays unused after each tick. Beyond a horizon it may be more."""
    used_next: Bools


class TickBlocks:
    """Takes one source's ticks with their plans, and gives blocks with their futures."""

    def __init__(self, planners: int, horizon_s: float) -> None:
        self._horizon_s = horizon_s
        self._first = Observation(0, 0, Cells.uniform(0), np.empty(0, np.float32))
        """The observation whose layout and sizes the ticks in hand share."""
        self._origin: Ints | None = None
        self._tiers = [SimulatedTier() for _ in range(planners)]
        self._ticks: list[tuple[float, float, Floats, list[Bools], tuple[float, float]]] = []
        # Each block, with how long its cells stay unused from its start: infinite if throughout.
        self._held = deque[tuple[TickBlock, Floats]]()

    @property
    def far(self) -> Bools:
        """What is far now, under the first planner."""
        return self._tiers[0].far

    def add(self, seen: Observation, plans: Sequence[Plan]) -> Iterator[tuple[TickBlock, Future]]:
        """Note a tick, and give the blocks whose futures are now known."""
        cells = self._first.cells
        if seen.cells is not cells or seen.own_share is not self._first.own_share:
            yield from self._close()
            self._first = seen
        if seen.cells is not cells:
            self._origin = seen.cells.origins(cells)
            for tier in self._tiers:
                tier.regrid(self._origin)
        for tier, plan in zip(self._tiers, plans, strict=True):
            tier.refault(seen.accesses)
            tier.move(plan.pageout, plan.prefetch)
        live = 0.0, 0.0
        if told := seen.feedback:
            size = seen.cells.size_bytes
            live = float((told.far_share * size).sum()), float((told.returned_share * size).sum())
        far = [tier.far for tier in self._tiers]
        self._ticks.append((seen.time_s, seen.covered_s, seen.accesses, far, live))
        if len(self._ticks) >= min(BLOCK_TICKS, BLOCK_VALUES / max(len(seen.cells), 1)):
            yield from self._close()

    def finish(self) -> Iterator[tuple[TickBlock, Future]]:
        """The blocks that are left."""
        yield from self._close()
        while self._held:
            yield self._release()

    def _close(self) -> Iterator[tuple[TickBlock, Future]]:
        if not self._ticks:
            return
        time_s, covered_s, accesses, far, live = map(np.array, zip(*self._ticks, strict=True))
        far = far.swapaxes(0, 1)
        layout = self._first.cells, self._origin, self._first.own_bytes
        block = TickBlock(*layout, time_s, covered_s, accesses, far, live)
        self._ticks, self._origin = [], None
        quiet = accesses < MIN_BURST
        start_s = np.append(0, covered_s.cumsum())[quiet.argmin(axis=0)]
        self._held.append((block, np.where(quiet.all(axis=0), np.inf, start_s)))
        while self._first_is_known():
            yield self._release()

    def _first_is_known(self) -> bool:
        later = [block.covered_s for block, _ in self._held][1:]
        covered_s = np.concatenate([[], *later])
        return bool(covered_s.sum() >= self._horizon_s or len(covered_s) > _MAX_HELD_TICKS)

    def _release(self) -> tuple[TickBlock, Future]:
        held = list(self._held)
        first, _ = self._held.popleft()
        beyond_s: Floats = np.zeros(len(held[-1][0].cells))
        for (before, _), (block, lead_s) in zip(held[-2::-1], held[:0:-1], strict=True):
            beyond_s = np.minimum(lead_s, block.covered_s.sum() + beyond_s)
            beyond_s = block.backwards(beyond_s, before, 0)
        used_next = np.zeros(first.accesses.shape, bool)
        used_next[:-1] = first.accesses[1:] >= MIN_BURST
        if self._held:
            second, _ = self._held[0]
            used_next[-1] = -second.backwards(-second.accesses[0], first, 0) >= MIN_BURST
        return first, Future(first.quiet_s(beyond_s)[1:], used_next)
