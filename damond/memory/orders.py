"""What the mover is asked to do, and what it reports."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from damond.kernel.pagemap import Flags
from damond.memory.objects import MemoryObject
from damond.memory.probes import Probes
from damond.tiers.ladder import Ladder
from damond.tiers.swapped import SwapTier
from damond_policy.arrays import Ints
from damond_policy.cells import Cells

Kind = Literal[
    "prefetch",
    "promote",
    "refresh",
    "remap",
    "mark",
    "pageout",
    "sink",
    "reclaim",
    "uncache",
    "restore",
]
"""`promote` does for a slow node what a fault does for swap. `sink` goes on to a slower tier."""
Asking = Literal["reclaim", "uncache"]
"""The kinds that ask the kernel to choose: swappable pages, or page cache."""
HoldReason = Callable[[Kind], str | None]
"""Asked before each step: why the move may not go on, if anything."""
URGENCY: tuple[Kind, ...] = get_args(Kind)
OUTWARD: tuple[Kind, ...] = ("mark", "pageout", "sink", "reclaim", "uncache")
# The most that is moved between two looks at the room left, and at what else is waiting.
STEP_BYTES = 4 << 20
NO_ROOM = "there is no room below the memory limit"
NOTHING_IDLE = "the kernel finds nothing idle to take"
ASTRAY = "the coldest pages don't compress, and would go to disk"


@dataclass
class Move:
    """A few cells of one object, or, for a restore with none, the rest of it.

    The mover fills in the fields that have defaults.
    """

    kind: Kind
    owner: MemoryObject
    cells: Cells
    probes: Probes
    skip: Ints
    """The pages that a prefetch leaves as witnesses."""
    avoid: Ints
    """The blocks that are known not to compress."""
    hold_reason: HoldReason
    done: deque[Move | Request]
    time_s: float
    """When it was decided."""
    ladder: Ladder
    rung: int = 0
    """The tier that it goes to, or comes from."""
    give_way: Callable[[], object] = lambda: None
    """Lets a tick, and prefetches, go first."""
    before: Flags | None = None
    after: Flags | None = None
    began_s: float = 0.0
    ended_s: float = 0.0
    moved_bytes: int = 0
    stuck_bytes: int = 0
    """What the kernel would not move off a slow node."""
    touched: bool = False
    """Whether it read pages, which the access source may have seen."""
    error: str | None = None
    incompressible: list[int] = field(default_factory=list)


@dataclass
class Request:
    """A step of the kernel's reclaim of a cgroup. The mover fills in the fields with defaults."""

    kind: Asking
    cgroup: Path
    left_bytes: int
    hold_reason: HoldReason
    done: deque[Move | Request]
    time_s: float
    tier: SwapTier
    moved_bytes: int = 0
    astray_bytes: int = 0
    dropped_bytes: int = 0
    """Page cache, which Linux 6.12 may take though it was asked for swappable pages."""
    error: str | None = None
