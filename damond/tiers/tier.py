"""The seam for keeping pages outside fast RAM."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from damond.findings import Finding
from damond.kernel.memory import Memory
from damond.memory.objects import MemoryObject
from damond.tiers.names import TierName
from damond_policy.arrays import Ints

BLOCK_BYTES = 1 << 20
"""The aligned unit that a tier takes or refuses."""
# A store is filled no further than this, which leaves the rest to the kernel.
FULL_SHARE = 0.9


class Capacity(NamedTuple):
    free_bytes: float
    """How much may be sent now, at worst."""
    hold_reason: str | None = None
    """Why nothing may be."""


class Tier(Protocol):
    """`pages` are ascending addresses. What a return costs is measured, as the target's stalls."""

    batch_bytes: int
    """The aligned unit that it is given at once."""
    compresses: bool
    touches: bool
    """Whether sending a page reads it, which the access source may see."""

    @property
    def name(self) -> TierName: ...

    @property
    def least_idle_s(self) -> float:
        """It takes only what is expected to stay idle for this long."""

    def findings(self) -> Iterator[Finding]:
        """Whether this host has the tier. Changes nothing."""

    def capacity(self, cgroup: Path, memory: Memory) -> Capacity:
        """For one cgroup's pages."""

    def refusal(self, owner: MemoryObject, memory: Memory, *, own_cgroup: bool) -> str | None:
        """Why it can't take this object's pages. `own_cgroup`: is the target alone in it?"""

    def send(self, owner: MemoryObject, pages: Ints) -> tuple[int, bool]:
        """Move out resident pages of a batch. Returns the bytes, and whether it suits the tier."""

    def fetch(self, owner: MemoryObject, pages: Ints, witnesses: Ints) -> bool:
        """Bring pages back, if there is room. Witnesses stay far until their owner uses them."""
