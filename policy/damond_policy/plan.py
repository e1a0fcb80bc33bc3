"""What the engine answers at each tick."""

from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.cells import Cells


@dataclass(frozen=True)
class Notice:
    """A change of the engine's own mode, for the audit log."""

    event: str
    """`fallback`, `over_budget` and `missing_ticks` each have an event that ends them."""
    reason: str


@dataclass(frozen=True)
class Step:
    """A request that the kernel reclaim whichever pages it finds coldest."""

    size_bytes: int
    cache_share: float
    """How much of the idle page cache to take as well, where that is wanted."""
    pool_bytes: int
    """The resident memory that is left to the kernel."""
    range_price: float
    kernel_price: float
    """Of what each way has paged out, the share that comes back unasked in a second."""
    why: str


@dataclass(frozen=True)
class Choice:
    """The moves of one tick, as ascending indices into the cells."""

    pageout: Ints
    sink: Ints
    """Far cells that go on to a slower tier."""
    prefetch: Ints
    protect: Ints
    """Cells whose protection begins now. They need no move."""
    refresh: Ints
    """Resident cells to touch, because the kernel is reclaiming and they are predicted hot."""
    short_of_room: Bools
    """Per cell: whether it is under a memory limit that leaves too little room."""
    held_bytes: float
    """Memory that only the stall budget keeps from being paged out,"""
    hold_s: float
    """and how long until the last of it may go."""
    due_s: float
    """How long until a prefetch may be due, or a cell has waited long enough to leave."""

    @staticmethod
    def nothing(cell_count: int) -> Choice:
        none = np.empty(0, np.int64)
        return Choice(none, none, none, none, none, np.zeros(cell_count, bool), 0.0, 0.0, 0.0)

    @property
    def has_moves(self) -> bool:
        return any(map(len, (self.pageout, self.sink, self.prefetch, self.protect, self.refresh)))


@dataclass(frozen=True)
class Plan(Choice):
    """The moves of one tick, and the scores behind them."""

    time_s: float
    horizon_s: float
    cells: Cells
    features: Floats
    """A row per cell, a column per entry of `features.FEATURES`."""
    p_hot: Floats
    tier: Ints
    """For each cell, the number of the tier that it is in or was last sent to,"""
    tier_names: tuple[str, ...]
    """among these."""
    by_idle_age: bool = False
    """Whether idle age decided, because the model is doing worse than it."""
    notices: tuple[Notice, ...] = ()
    step: Step | None = None
