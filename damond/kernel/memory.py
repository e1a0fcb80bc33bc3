"""Whether there is room: in memory for what comes back, in zswap and swap for what leaves."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from damond.kernel import cgroups, files

ZSWAP = Path("/sys/module/zswap/parameters")

# The margin below a limit: a share of it, within bounds.
MARGIN_SHARE = 0.05
MIN_MARGIN_BYTES, MAX_MARGIN_BYTES = 4 << 20, 1 << 30
# A store is filled no further than this, which leaves the rest to the kernel's own reclaim.
FULL_SHARE = 0.9
# The kernel takes swap slots and pool pages in batches, so the last of them can't be used.
_BATCH_BYTES = 64 * files.PAGE_BYTES


def _margin_bytes(limit_bytes: float) -> float:
    return min(max(limit_bytes * MARGIN_SHARE, MIN_MARGIN_BYTES), MAX_MARGIN_BYTES)


def zswap_enabled() -> bool:
    return files.setting(ZSWAP / "enabled") == "Y"


class Memory:
    """The host's and the cgroups' memory at one moment. Each file is read at most once."""

    def __init__(self) -> None:
        self.host = files.counters(files.read("/proc/meminfo"))
        self._headroom: dict[Path, tuple[float, float] | None] = {}
        self._stores: dict[Path, list[tuple[float, str]]] = {}

    def rooms(self, cgroup: Path, margins: float = 1.0) -> dict[Path | None, float]:
        """How much a cgroup can grow under each limit above it. The host's is under None."""
        margin_bytes = margins * _margin_bytes(self.host["MemTotal"])
        rooms: dict[Path | None, float] = {None: self.host["MemAvailable"] - margin_bytes}
        for folder in cgroups.lineage(cgroup):
            if folder not in self._headroom:
                self._headroom[folder] = _headroom(folder)
            if found := self._headroom[folder]:
                rooms[folder] = found[0] - margins * found[1]
        return rooms

    def room_bytes(self, cgroup: Path, margins: float = 1.0) -> float:
        """How much a cgroup can grow before the kernel must reclaim."""
        return min(self.rooms(cgroup, margins).values())

    def store_bytes(self, cgroup: Path) -> float:
        """How much of a cgroup's memory may be paged out now, even if it doesn't compress."""
        return max(min(free for free, _ in self._all_stores(cgroup)) - _BATCH_BYTES, 0)

    def obstacle(self, cgroup: Path) -> str | None:
        """Why a cgroup's pages shouldn't be paged out now, if anything is in the way."""
        return next(
            (why for free, why in self._all_stores(cgroup) if free < 2 * _BATCH_BYTES), None
        )

    def _all_stores(self, cgroup: Path) -> Iterator[tuple[float, str]]:
        """The bytes left in each store that a page would take up, and what to say if none are."""
        yield from self._host_stores
        for folder in cgroups.lineage(cgroup):
            if folder not in self._stores:
                self._stores[folder] = list(_cgroup_stores(folder))
            yield from self._stores[folder]

    @cached_property
    def _host_stores(self) -> list[tuple[float, str]]:
        if not self.host["SwapTotal"]:
            return [(0, "there is no swap")]
        # A page in zswap holds a swap slot too.
        swap = self.host["SwapFree"] - (1 - FULL_SHARE) * self.host["SwapTotal"], "swap is full"
        if not zswap_enabled():
            return [swap, (0, "zswap is off")]
        pool_bytes = self.host["MemTotal"] * int(files.read(ZSWAP / "max_pool_percent")) / 100
        return [swap, (FULL_SHARE * pool_bytes - self.host.get("Zswap", 0), "zswap is full")]


def _headroom(cgroup: Path) -> tuple[float, float] | None:
    limit = min(cgroups.number(cgroup, "memory.high"), cgroups.number(cgroup, "memory.max"))
    if math.isinf(limit):
        return None
    used = cgroups.number(cgroup, "memory.current", 0) - cgroups.clean_cache_bytes(cgroup)
    return limit - used, _margin_bytes(limit)


def _cgroup_stores(cgroup: Path) -> Iterator[tuple[float, str]]:
    # Past memory.swap.high, the kernel throttles the cgroup's allocations.
    for store, kind in (("swap", "max"), ("swap", "high"), ("zswap", "max")):
        name = f"memory.{store}.{kind}"
        if (limit := cgroups.number(cgroup, name)) < math.inf:
            free = FULL_SHARE * limit - cgroups.number(cgroup, f"memory.{store}.current", 0)
            full = f"{store} is full: {cgroup} is at its {name}"
            yield free, full if limit else f"{cgroup} may not use {store}: its {name} is 0"
