"""The accounting: a row of sums for each tick, with every policy in it.

A cell is far from its pageout until its prefetch, or until a tick shows it accessed, which is a
refault. What is far after one tick is saved for the time that the next one watched.
"""

from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.decide.simulated_tier import returned_share
from damond_policy.observation import MIN_BURST
from damond_policy.replay.blocks import Future, TickBlock
from damond_policy.stateful import Stateful, per_cell

RECLAIM_AGE_S = 120.0
"""DAMON_RECLAIM's default `min_age`."""
_PER_OCTAVE, RECLAIM_INDEX = 16, 128
AGES_S = RECLAIM_AGE_S * 2 ** ((np.arange(289) - RECLAIM_INDEX) / _PER_OCTAVE)
"""The idle-age sweep, from half a second to 34 hours. The first stands for any idleness at all."""
LRU_SHARES = np.linspace(1, 0, 100, endpoint=False)
"""The LRU sweep: how much memory does not fit."""

FAR, REFAULT, PAGEOUT, PREFETCH, WASTED = range(5)
"""A policy's sums. `FAR` is in byte-seconds, and the others are in bytes."""


def row_type(planners: int) -> np.dtype:
    """Names the parts of a row. A sweep's parts are histograms, which `swept` reads."""
    return np.dtype(
        [
            ("watched_s", float),
            ("monitored", float),
            ("live", float, 2),
            ("damond", float, (planners, 5)),
            ("oracle", float, 5),
            ("idle_age", float, (3, len(AGES_S) + 1)),
            ("lru", float, (3, len(LRU_SHARES) + 1)),
        ]
    )


def swept(histograms: Floats) -> Floats:
    """A sweep's sums at each of its settings, and then at none: nothing is ever far."""
    sums = np.zeros((*histograms.shape[:-2], 5, histograms.shape[-1]))
    sums[..., :3, :-1] = histograms[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return sums


@dataclass
class Moves:
    """What became of each cell in each tick of a block, under one policy."""

    was_far: Bools
    refaulted: Floats
    pageout: Bools
    prefetch: Bools


class _Tables:
    """The terms that all policies share."""

    def __init__(self, block: TickBlock) -> None:
        self.size = block.own_bytes.astype(float)
        self.seen = ~np.isnan(block.accesses)
        self.seen_s = self.seen * block.covered_s[:, None]
        self.byte_s = self.seen_s * self.size
        self.used = block.accesses >= MIN_BURST
        self.returning = returned_share(self.seen, block.accesses)
        self.returning_bytes = self.returning * self.size
        self._uses = self.used.cumsum(axis=0, dtype=np.int32) << 16

    def held(self, levels: Ints | Bools, before: Ints) -> Ints:
        """The highest level that each cell has had since it was last used."""
        highest: Ints = np.maximum(np.maximum.accumulate(levels + self._uses), before)
        highest -= self._uses
        return highest

    def moves(self, far: Bools, before: Bools) -> Moves:
        was_far = np.vstack([before, far[:-1]])
        stays = was_far & ~self.used
        return Moves(was_far, was_far * self.returning, far & ~stays, stays & ~far)

    def sums(self, moves: Moves, unneeded: Bools) -> Floats:
        moved = moves.refaulted, moves.pageout, moves.prefetch, moves.prefetch & unneeded
        far = np.einsum("tc,tc->t", moves.was_far, self.byte_s)
        return np.column_stack([far, *(np.einsum("tc,c->t", each, self.size) for each in moved)])

    def histograms(self, levels: Ints, before: Ints, count: int) -> Floats:
        """For a sweep in which a cell is far under as many of the first settings as its level."""
        ticks = len(levels)
        was = np.vstack([before, levels[:-1]])
        first = np.arange(ticks)[:, None] * (count + 1)
        sizes = np.tile(self.size, ticks)

        def by(level: Ints, weights: Floats) -> Floats:
            counts = np.bincount((level + first).ravel(), weights.ravel(), ticks * (count + 1))
            return counts.reshape(ticks, -1).astype(float, copy=False)

        pageout = by(levels, sizes) - by(was * ~self.used, sizes)
        return np.stack([by(was, self.byte_s), by(was, self.returning_bytes), pageout], axis=1)


class Ledger(Stateful):
    """Follows one source's cells under damond's plans, the two sweeps and the oracle."""

    far = per_cell("far", False, bool)
    oracle_far = per_cell("oracle_far", False, bool)
    idle_s = per_cell("idle_s", 0, np.float64)
    age_level = per_cell("age_level", 0, np.int32)
    lru_level = per_cell("lru_level", 0, np.int32)
    touched = per_cell("touched", False, bool)

    def __init__(self, planners: int, horizon_s: float) -> None:
        super().__init__()
        self._row_type, self._horizon_s = row_type(planners), horizon_s
        self.far, self.untouched_bytes = np.zeros((planners, 0), bool), 0

    def enter(self, block: TickBlock, future: Future) -> tuple[np.ndarray, Moves]:
        """A block's rows, of `row_type`, and the moves of the first planner."""
        if block.origin is not None:
            self.regrid(block.origin)
        tables, unneeded = _Tables(block), future.quiet_s >= self._horizon_s
        rows = np.zeros(len(block.time_s), self._row_type)
        rows["watched_s"], rows["monitored"] = block.covered_s, tables.byte_s.sum(axis=1)
        rows["live"] = block.live_bytes
        rows["live"][:, FAR] *= block.covered_s

        moves = [tables.moves(far, before) for far, before in zip(block.far, self.far, strict=True)]
        rows["damond"] = np.stack([tables.sums(each, unneeded) for each in moves], axis=1)
        self.far = block.far[:, -1].copy()

        far = (tables.held(unneeded, self.oracle_far) > 0) & ~future.used_next
        rows["oracle"] = tables.sums(tables.moves(far, self.oracle_far), unneeded)
        self.oracle_far = far[-1].copy()

        idle_s = self._idle_s(tables)
        levels = _age_levels(idle_s)
        rows["idle_age"] = tables.histograms(levels, self.age_level, len(AGES_S))
        self.age_level = levels[-1].copy()

        levels = tables.held(_lru_levels(idle_s, tables.seen * tables.size), self.lru_level)
        rows["lru"] = tables.histograms(levels, self.lru_level, len(LRU_SHARES))
        self.lru_level = levels[-1].copy()

        self.touched |= (block.accesses > 0).any(axis=0)
        self.untouched_bytes = int(tables.size[tables.seen.any(axis=0) & ~self.touched].sum())
        return rows, moves[0]

    def _idle_s(self, tables: _Tables) -> Floats:
        watched_s = tables.seen_s.cumsum(axis=0)
        last_use_s = np.maximum.accumulate(np.where(tables.used, watched_s, -self.idle_s))
        idle_s: Floats = watched_s - last_use_s
        self.idle_s = idle_s[-1].copy()
        return idle_s


def _age_levels(idle_s: Floats) -> Ints:
    """How many of `AGES_S` each idle time has reached."""
    octaves = np.log2(np.maximum(idle_s, AGES_S[0]) / RECLAIM_AGE_S)
    # The nudge keeps an age that is met exactly from being lost to rounding.
    levels = (octaves * _PER_OCTAVE + (RECLAIM_INDEX + 1 + 1e-9)).astype(np.int32)
    reached: Ints = np.minimum(levels, len(AGES_S)) * (idle_s > 0)
    return reached


def _lru_levels(idle_s: Floats, size: Floats) -> Ints:
    """At how many of `LRU_SHARES` a cell fits into the share, with all that are older than it."""
    order = np.argsort(-idle_s, axis=1, kind="stable")
    order += np.arange(len(order))[:, None] * order.shape[1]
    older = size.take(order).cumsum(axis=1)
    share = older / np.maximum(older[:, -1:], 1)
    levels = np.empty(size.shape, np.int32)
    levels.reshape(-1)[order] = (1 - share) * len(LRU_SHARES) + (1 + 1e-9)
    fits: Ints = np.minimum(levels, len(LRU_SHARES)) * (size > 0)
    return fits
