"""What the engine is told at each tick. It never learns whether that is live or replayed."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells import Cells

MIN_BURST = 0.25
"""The least `accesses` that counts as a use of the cell. Less is a trickle of single pages."""
MAX_TIERS = 3


class TierTerms(NamedTuple):
    """What the engine is told of a tier. The defaults are those of a compressed pool."""

    name: str = ""
    """Only for the reasons."""
    dearness: float = 1.0
    """What a refault costs until that is measured, as a multiple of `page_cost_s`."""
    fetch_bytes_per_s: float = math.inf
    """How fast prefetches have lately arrived, waiting included."""
    least_idle_s: float = 0.0
    """It takes only what will stay idle for this long, such as to spare a disk."""
    closed_spaces: tuple[int, ...] = ()
    """The address spaces whose pages it can't take now."""


@dataclass(frozen=True)
class Room:
    """How much the processes under one memory limit can grow before the kernel has to reclaim."""

    free_bytes: float
    """Negative when they are short."""
    spaces: tuple[int, ...] | None = None
    """The address spaces under the limit, or None for all."""

    def holds(self, spaces: Ints) -> Bools:
        return np.ones(len(spaces), bool) if self.spaces is None else np.isin(spaces, self.spaces)


class Reclaim(NamedTuple):
    """What the kernel's reclaim of the target's cgroups can take, besides the near pages."""

    allowed: bool = False
    """Whether the kernel may be asked now."""
    near_bytes: float = 0.0
    """Resident memory that can't leave as a range,"""
    far_bytes: float = 0.0
    """and what is in swap but in no cell."""


@dataclass(frozen=True)
class Feedback:
    """What a real tier reports. Without it, the engine assumes that every move works at once."""

    near_share: Floats
    """Per cell, float32: the share of its pages that are resident and could be paged out."""
    far_share: Floats
    """Per cell, float32: the share in swap. A queued move counts as already done."""
    returned_share: Floats
    """Per cell, float32: the share that the target itself faulted back since the last tick."""
    stall_s: float = 0.0
    """How long the target stalled on memory since the last tick."""
    rooms: tuple[Room, ...] = ()
    may_page_out: bool | Bools = True
    """For all cells or for each: false while a pause, full swap or the like holds it."""
    reclaim: Reclaim = Reclaim()  # noqa: RUF009 (a tuple)

    @cached_property
    def resident(self) -> Bools:
        """Per cell: whether more of it is in memory than in swap."""
        return self.near_share > self.far_share

    @cached_property
    def far_cells(self) -> float:
        """The sum of the far shares."""
        return float(self.far_share.sum())

    @cached_property
    def eventful(self) -> bool:
        """Whether anything came back or stalled, or room is short."""
        short = any(room.free_bytes < 0 for room in self.rooms)
        return bool(short or self.stall_s or self.returned_share.any())


@dataclass(frozen=True)
class Observation:
    """One tick, of about a second, of one target."""

    time_s: float
    """Seconds since the target's first snapshot. It never decreases."""
    covered_s: float
    """How much of the time since the last tick was watched. The rest is missing, not idle."""
    cells: Cells
    accesses: Floats
    """Per cell, float32: how many of DAMON's samples found it accessed; NaN where unknown.

    Touching a share of a cell's pages once gives that share, on average. Evidence from pagemap
    is given in the same unit, so counts may be fractions. damond's own touches are left out.
    """
    feedback: Feedback | None = None
    own_share: Floats | None = None
    """Per cell, float32: the share that is in use and that no other process maps. None is all.

    Observations share one array for as long as it stays the same.
    """
    tiers: tuple[TierTerms, ...] = (TierTerms(),)
    """Where memory may go, the quickest first."""

    @property
    def own_bytes(self) -> Floats | Ints:
        """Per cell. In its sum, no page counts twice."""
        sizes = self.cells.size_bytes
        return sizes if self.own_share is None else sizes * self.own_share
