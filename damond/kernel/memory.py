"""How much room the host and the cgroups have for memory that comes back."""

import math
from functools import cached_property
from pathlib import Path

from damond.kernel import cgroups, files, swap

# The margin below a limit: a share of it, within bounds.
MARGIN_SHARE = 0.05
MIN_MARGIN_BYTES, MAX_MARGIN_BYTES = 4 << 20, 1 << 30


def _margin_bytes(limit_bytes: float) -> float:
    return min(max(limit_bytes * MARGIN_SHARE, MIN_MARGIN_BYTES), MAX_MARGIN_BYTES)


class Memory:
    """The host's and the cgroups' memory at one moment. Each figure is read at most once."""

    def __init__(self) -> None:
        self._headroom: dict[Path | None, tuple[float, float]] = {}
        self._numbers: dict[tuple[Path, str], float] = {}

    @cached_property
    def host(self) -> dict[str, int]:
        return files.counters(files.read("/proc/meminfo"))

    @cached_property
    def areas(self) -> list[swap.Area]:
        return swap.areas()

    @cached_property
    def swap_totals(self) -> swap.SwapTotals:
        return swap.SwapTotals.read()

    def free_bytes(self, limit: Path | None, margins: float = 1.0) -> float:
        """How much can be added under a cgroup's own limit, or for None on the host."""
        if limit not in self._headroom:
            self._headroom[limit] = _headroom(limit) if limit else _host_headroom()
        free_bytes, margin_bytes = self._headroom[limit]
        return free_bytes - margins * margin_bytes

    def rooms(self, cgroup: Path, margins: float = 1.0) -> dict[Path | None, float]:
        """That, for the host and for each limit above a cgroup."""
        every = {each: self.free_bytes(each, margins) for each in (None, *cgroups.lineage(cgroup))}
        return {limit: size for limit, size in every.items() if size < math.inf}

    def room_bytes(self, cgroup: Path, margins: float = 1.0) -> float:
        """How much a cgroup can grow before the kernel must reclaim."""
        return min(self.rooms(cgroup, margins).values())

    def number(self, cgroup: Path, name: str, default: float = math.inf) -> float:
        """As `cgroups.number`."""
        if (key := (cgroup, name)) not in self._numbers:
            self._numbers[key] = cgroups.number(cgroup, name, default)
        return self._numbers[key]


def _host_headroom() -> tuple[float, float]:
    # These are its first lines, and every tick needs no others.
    host = files.counters(b"\n".join(files.read("/proc/meminfo").split(b"\n", 3)[:3]))
    return host["MemAvailable"], _margin_bytes(host["MemTotal"])


def _headroom(cgroup: Path) -> tuple[float, float]:
    limit = min(cgroups.number(cgroup, "memory.high"), cgroups.number(cgroup, "memory.max"))
    if math.isinf(limit):
        return limit, 0
    used = cgroups.number(cgroup, "memory.current", 0) - cgroups.clean_cache_bytes(cgroup)
    return limit - used, _margin_bytes(limit)
