"""What the tiers behind swap have in common."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

from damond.findings import Finding
from damond.kernel import cgroups, moves, pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.memory.objects import MemoryObject
from damond.tiers.names import TierName
from damond.tiers.tier import BLOCK_BYTES, FULL_SHARE, Capacity
from damond_policy.arrays import Ints

Store = tuple[float, str]
"""The bytes left in something that a page takes up, and what to say if none are."""

# The kernel takes swap slots and pool pages in batches, so the last of them can't be used.
_BATCH_BYTES = 64 * PAGE_BYTES


class Reclaimed(NamedTuple):
    moved_bytes: int
    astray_bytes: int
    """What went elsewhere, such as to a disk."""
    exhausted: bool
    """Whether the kernel found too little that it would take."""


class SwapTier(ABC):
    """A `Tier` whose pages come back by themselves, and that the kernel's reclaim can fill."""

    name: TierName
    batch_bytes = BLOCK_BYTES
    compresses = touches = False

    @property
    def least_idle_s(self) -> float:
        return 0.0

    @abstractmethod
    def findings(self) -> Iterator[Finding]: ...

    @abstractmethod
    def _stores(self, cgroup: Path, memory: Memory) -> Iterator[Store]: ...

    @abstractmethod
    def send(self, owner: MemoryObject, pages: Ints) -> tuple[int, bool]: ...

    @abstractmethod
    def reclaim(self, cgroup: Path, size_bytes: int) -> Reclaimed:
        """Have the kernel move in a cgroup's coldest pages, until some miss the tier."""

    def reclaim_hold_reason(self, stat: Mapping[str, int], *, incompressible: bool) -> str | None:
        """Why the kernel's reclaim would miss the tier, for a cgroup with this memory.stat."""
        del stat, incompressible
        return None

    def refusal(self, owner: MemoryObject, memory: Memory, *, own_cgroup: bool) -> str | None:
        del owner, memory, own_cgroup
        return None

    def capacity(self, cgroup: Path, memory: Memory) -> Capacity:
        stores = list(self._stores(cgroup, memory))
        # Past memory.swap.high, the kernel throttles the cgroup's allocations.
        for folder, kind in product(cgroups.lineage(cgroup), ("max", "high")):
            limit = memory.number(folder, f"memory.swap.{kind}")
            stores += cgroup_store(folder, memory, "swap", kind, limit)
        if why := next((why for free, why in stores if free < 2 * _BATCH_BYTES), None):
            return Capacity(0, why)
        return Capacity(min(free for free, _ in stores) - _BATCH_BYTES)

    def fetch(self, owner: MemoryObject, pages: Ints, witnesses: Ints) -> bool:
        # The policy plans to a whole margin below the limit. Half of one is the last line.
        room_bytes = Memory().room_bytes(owner.cgroup, margins=0.5)
        if fits := room_bytes >= (len(pages) + len(witnesses)) * PAGE_BYTES:
            self._bring_back(owner, pages, witnesses)
        return fits

    def _bring_back(self, owner: MemoryObject, pages: Ints, witnesses: Ints) -> None:
        owner.bring_back(pages, witnesses)

    def is_stranded(self, owner: MemoryObject, pages: Ints) -> bool:
        """Whether pages of a block that read as far are in RAM, and must be fetched to leave."""
        sample = pages[[random.randrange(len(pages))]]
        in_ram = moves.was_in_ram(owner.process, sample)
        # If a fork maps it too, it is in use, and a second mapping would pin it in RAM.
        if in_ram and pagemap.movable(owner.page_flags(ranges.from_pages(sample))).all():
            return True
        moves.page_out(owner.process, sample)
        return False


def swapped(owner: MemoryObject, pages: Ints) -> Ints:
    """Those of these neighbouring pages that are in swap."""
    if not len(pages):
        return pages
    flags = owner.page_flags(ranges.from_pairs([(pages[0], pages[-1] + PAGE_BYTES)]))
    found: Ints = pages[pagemap.swapped(flags)[(pages - pages[0]) // PAGE_BYTES]]
    return found


def cgroup_store(folder: Path, memory: Memory, store: str, kind: str, limit: float) -> list[Store]:
    """A cgroup's limit on `swap` or `zswap`, if it has one."""
    if math.isinf(limit):
        return []
    name = f"memory.{store}.{kind}"
    free = FULL_SHARE * limit - memory.number(folder, f"memory.{store}.current", 0)
    full = f"{store} is full: {folder} is at its {name}"
    return [(free, full if limit else f"{folder} may not use {store}: its {name} is 0")]


def device_store(memory: Memory, *, zram: bool) -> Store:
    """The zram devices, or the others, that the kernel fills before any of the other kind."""
    kind, other = ("zram", "a disk") if zram else ("disk swap", "zram")
    areas = memory.areas
    mine = [area for area in areas if area.is_zram == zram]
    rival = max((area.priority for area in areas if area.is_zram != zram), default=-math.inf)
    if not (first := [area for area in mine if area.priority > rival]):
        return 0, f"the kernel swaps to {other} before {kind}" if mine else f"there is no {kind}"
    # An area stays listed while swapoff empties it, but takes no more.
    if sum(area.size_bytes for area in areas) > memory.host["SwapTotal"] + _BATCH_BYTES:
        return 0, "swap is being turned off"
    return sum(FULL_SHARE * one.size_bytes - one.used_bytes for one in first), f"{kind} is full"
