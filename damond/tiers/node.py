"""A slow NUMA node, such as CXL memory. Its pages stay mapped, so a use of one causes no fault."""

import errno
import time
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from damond.findings import Finding, either
from damond.kernel import numa, pagemap, ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.kernel.pagemap import EXCLUSIVE, SLOW, Flags
from damond.kernel.process import Process
from damond.memory.objects import MemoryObject, View
from damond.tiers.names import TierName
from damond.tiers.tier import FULL_SHARE, Capacity
from damond.units import format_size
from damond_policy.arrays import Bools, Ints

_NONE = "there is no slow NUMA node"
# Reading the policies walks all of a process's page tables.
_POLICY_AGE_S, _POLICY_CPU_SHARE = 30.0, 0.002
# A fast node keeps this share free, so that a promotion doesn't set the kernel reclaiming.
_SPARE_SHARE = 0.03


class SlowNode:
    """A `Tier`. Memory that has a NUMA policy stays where that put it."""

    name: TierName = "numa"
    # A huge page moves whole, and each call interrupts every CPU.
    batch_bytes = 4 << 20
    least_idle_s, compresses, touches = 0.0, False, False

    def __init__(self) -> None:
        self._bound = WeakKeyDictionary[Process, tuple[float, Ints]]()

    def findings(self) -> Iterator[Finding]:
        sizes = [f"{n} ({format_size(numa.node_memory(n).total_bytes)})" for n in numa.slow_nodes()]
        yield either(
            "numa",
            "moving",
            sizes,
            f"the kernel ranks NUMA node {', '.join(sizes)} as slow memory",
            f"{_NONE} in {numa.MEMORY_TIERS}",
            "Bring CXL memory online as system RAM: see daxctl-reconfigure-device(1).",
        )

    def capacity(self, cgroup: Path, memory: Memory) -> Capacity:
        del cgroup, memory
        free_bytes = max(map(_room_on_slow, numa.slow_nodes()), default=None)
        if free_bytes is None or free_bytes < self.batch_bytes:
            return Capacity(0, _NONE if free_bytes is None else "the slow node is full")
        return Capacity(free_bytes)

    def refusal(self, owner: MemoryObject, memory: Memory, *, own_cgroup: bool) -> str | None:
        del memory, own_cgroup
        if not all(numa.allowed(view.process) & numa.slow_nodes() for view in owner.views):
            return "its cpuset leaves out the slow node"
        if not numa.allowed(owner.process) - numa.slow_nodes():
            return "its cpuset has no fast node"
        return "it has a NUMA policy of its own" if numa.has_policy(owner.process) else None

    def _through(self, owner: MemoryObject, pages: Ints) -> Iterator[tuple[View, Bools]]:
        """Each view, with the pages that it shows and that no policy binds."""
        for view in owner.views:
            due_s, bound = self._bound.get(view.process, (0.0, pages[:0]))
            if (now_s := time.monotonic()) >= due_s:
                bound = numa.ranges_with_policy(view.process)
                wait_s = max(_POLICY_AGE_S, (time.monotonic() - now_s) / _POLICY_CPU_SHARE)
                self._bound[view.process] = now_s + wait_s, bound
            places = view.addresses(pages)
            free = ~ranges.overlap(np.column_stack([places, places + 1]), bound)
            yield view, view.shows(pages, pages + 1) & free

    def _nodes(self, owner: MemoryObject, pages: Ints) -> Ints:
        """Each page's node, or a negative number if it can't be moved."""
        nodes = np.full(len(pages), -1)
        for view, shown in self._through(owner, pages):
            unknown = shown & (nodes < 0)
            nodes[unknown] = numa.move(view.process, view.addresses(pages[unknown]))
        return nodes

    def locate(self, owner: MemoryObject, spans: Ints, flags: Flags) -> Flags:
        """An object's `page_flags`, with the pages that are on a slow node marked."""
        present = np.flatnonzero(pagemap.present(flags))
        if len(present) and (slow := list(numa.slow_nodes())):
            nodes = self._nodes(owner, ranges.pages(spans)[present])
            if owner.shared:
                # Unlike a pageout, a move takes along all who map the page.
                flags[present[nodes >= 0]] |= EXCLUSIVE
            flags[present[np.isin(nodes, slow)]] = pagemap.PRESENT | SLOW
        return flags

    def _move(self, owner: MemoryObject, pages: Ints, node: int, *, shared: bool) -> None:
        for view, shown in self._through(owner, pages):
            numa.move(view.process, view.addresses(pages[shown]), node, shared=shared)

    def send(self, owner: MemoryObject, pages: Ints) -> tuple[int, bool]:
        nodes = numa.by_distance(owner.process, numa.slow_nodes())
        node = next((each for each in nodes if _room_on_slow(each) >= self.batch_bytes), None)
        if node is None:
            raise OSError(errno.ENOMEM, "the slow nodes that it may use are full")
        self._move(owner, pages, node, shared=owner.shared)
        return int((self._nodes(owner, pages) == node).sum()) * PAGE_BYTES, True

    def fetch(self, owner: MemoryObject, pages: Ints, witnesses: Ints) -> bool:
        """It needs no witnesses: the access source sees these pages wherever they are."""
        pages = np.union1d(pages, witnesses)
        for node in numa.by_distance(owner.process, numa.fast_nodes()):
            found = numa.node_memory(node)
            if found.available_bytes - _SPARE_SHARE * found.total_bytes > len(pages) * PAGE_BYTES:
                self._move(owner, pages, node, shared=True)
                return True
        return False


def _room_on_slow(node: int) -> float:
    found = numa.node_memory(node)
    return found.available_bytes - (1 - FULL_SHARE) * found.total_bytes
