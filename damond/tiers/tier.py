"""The seam for keeping pages outside RAM."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from damond.findings import Finding
from damond.kernel.memory import Memory
from damond.kernel.swap import SwapUse
from damond.memory.objects import MemoryObject
from damond_policy.arrays import Ints

BLOCK_BYTES = 1 << 20
"""The aligned unit that a tier is given at once, and takes or refuses."""


class Capacity(NamedTuple):
    free_bytes: float
    """How much may be sent now, at worst."""
    hold_reason: str | None = None
    """Why nothing may be."""


class Reclaimed(NamedTuple):
    moved_bytes: int
    astray_bytes: int
    """What went elsewhere, such as to a disk."""
    exhausted: bool
    """Whether the kernel found too little that it would take."""


class Tier(Protocol):
    """`pages` are ascending addresses. What a return costs is measured, as the target's stalls."""

    def findings(self) -> Iterator[Finding]:
        """Whether this host has the tier. Changes nothing."""

    def capacity(self, cgroup: Path, memory: Memory) -> Capacity:
        """For one cgroup's pages."""

    def usage(self, cgroup: Path, memory: Memory) -> SwapUse:
        """The kernel's account of a cgroup's pages in the tier."""

    def send(self, owner: MemoryObject, pages: Ints) -> tuple[int, bool]:
        """Move out resident pages of a block. Returns the bytes, and whether it suits the tier."""

    def reclaim_hold_reason(self, stat: Mapping[str, int]) -> str | None:
        """Why the kernel's reclaim would miss the tier, for a cgroup with this memory.stat."""

    def reclaim(self, cgroup: Path, size_bytes: int) -> Reclaimed:
        """Have the kernel move in a cgroup's coldest pages, until some miss the tier."""

    def fetch(self, owner: MemoryObject, pages: Ints, witnesses: Ints) -> None:
        """Bring pages back. The witnesses must go on reading as far until their owner uses them."""

    def is_stranded(self, owner: MemoryObject, pages: Ints) -> bool:
        """Whether pages of a block that read as far are in RAM, and must be fetched to leave."""
