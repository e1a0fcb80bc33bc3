"""What the engine is told at each tick. It never learns whether that is live or replayed."""

import math
from dataclasses import dataclass
from functools import cached_property

from damond_policy.arrays import Bools, Floats
from damond_policy.cells import Cells

MIN_BURST = 0.25
"""The least `accesses` that counts as a use of the cell. Less is a trickle of single pages."""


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
    room_bytes: float = math.inf
    """How much the target can grow before the kernel has to reclaim. Negative when it is short."""
    may_page_out: bool = True
    """False while paging out is held back: paused, swap full, zswap off or no audit log."""

    @cached_property
    def resident(self) -> Bools:
        """Per cell: whether more of it is in memory than in swap."""
        return self.near_share > self.far_share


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
