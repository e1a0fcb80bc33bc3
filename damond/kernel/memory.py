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
    """The host's and the cgroups' memory at one moment. Each file is read at most once."""

    def __init__(self) -> None:
        self._headroom: dict[Path, tuple[float, float] | None] = {}
        self._numbers: dict[tuple[Path, str], float] = {}

    @cached_property
    def host(self) -> dict[str, int]:
        return files.counters(files.read("/proc/meminfo"))

    @cached_property
    def areas(self) -> list[swap.Area]:
        return swap.areas()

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

    def number(self, cgroup: Path, name: str, default: float = math.inf) -> float:
        """As `cgroups.number`."""
        if (key := (cgroup, name)) not in self._numbers:
            self._numbers[key] = cgroups.number(cgroup, name, default)
        return self._numbers[key]


def _headroom(cgroup: Path) -> tuple[float, float] | None:
    limit = min(cgroups.number(cgroup, "memory.high"), cgroups.number(cgroup, "memory.max"))
    if math.isinf(limit):
        return None
    used = cgroups.number(cgroup, "memory.current", 0) - cgroups.clean_cache_bytes(cgroup)
    return limit - used, _margin_bytes(limit)
