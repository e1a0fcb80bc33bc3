"""Whether there is room: in memory for what comes back, in zswap and swap for what leaves."""

import math
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from damond.kernel import cgroups, files

ZSWAP = Path("/sys/module/zswap/parameters")

# The margin below a limit: a share of it, within bounds.
MARGIN_SHARE = 0.05
MIN_MARGIN_BYTES, MAX_MARGIN_BYTES = 4 << 20, 1 << 30
# A store counts as full from here, which leaves the rest to the kernel's own reclaim.
FULL_SHARE = 0.9


def _margin_bytes(limit_bytes: float) -> float:
    return min(max(limit_bytes * MARGIN_SHARE, MIN_MARGIN_BYTES), MAX_MARGIN_BYTES)


def zswap_enabled() -> bool:
    return files.setting(ZSWAP / "enabled") == "Y"


class Memory:
    """The host's and the cgroups' memory at one moment. Each file is read at most once."""

    def __init__(self) -> None:
        self.host = files.counters(files.read("/proc/meminfo"))
        self._headroom: dict[Path, tuple[float, float]] = {}
        self._obstacles: dict[Path, str | None] = {}

    def room_bytes(self, groups: Iterable[Path], margins: float = 1.0) -> float:
        """How much members of these cgroups can grow before the kernel must reclaim."""
        rooms = [(float(self.host["MemAvailable"]), _margin_bytes(self.host["MemTotal"]))]
        for cgroup in _with_ancestors(groups):
            if cgroup not in self._headroom:
                self._headroom[cgroup] = _headroom(cgroup)
            rooms.append(self._headroom[cgroup])
        return min(free - margins * margin for free, margin in rooms)

    def obstacle(self, groups: Iterable[Path]) -> str | None:
        """Why pages of these cgroups shouldn't be paged out now, if anything is in the way."""
        found = [self._host_obstacle]
        for cgroup in _with_ancestors(groups):
            if cgroup not in self._obstacles:
                self._obstacles[cgroup] = _cgroup_obstacle(cgroup)
            found.append(self._obstacles[cgroup])
        return next(filter(None, found), None)

    @cached_property
    def _host_obstacle(self) -> str | None:
        if not self.host["SwapTotal"]:
            return "there is no swap"
        # A page in zswap holds a swap slot too.
        if self.host["SwapFree"] <= (1 - FULL_SHARE) * self.host["SwapTotal"]:
            return "swap is full"
        if not zswap_enabled():
            return "zswap is off"
        pool_bytes = self.host["MemTotal"] * int(files.read(ZSWAP / "max_pool_percent")) / 100
        return "zswap is full" if self.host.get("Zswap", 0) >= FULL_SHARE * pool_bytes else None

    def pool_share(self, cgroup: Path) -> float:
        """The bytes of zswap pool that a swapped byte of this cgroup takes, on average."""
        pool = cgroups.number(cgroup, "memory.zswap.current", self.host.get("Zswap", 0))
        used = self.host["SwapTotal"] - self.host["SwapFree"]
        swapped = cgroups.number(cgroup, "memory.swap.current", used)
        return min(1.0, pool / swapped) if swapped else 0.0


def _with_ancestors(groups: Iterable[Path]) -> list[Path]:
    return sorted({folder for cgroup in groups for folder in cgroups.lineage(cgroup)})


def _headroom(cgroup: Path) -> tuple[float, float]:
    limit = min(cgroups.number(cgroup, "memory.high"), cgroups.number(cgroup, "memory.max"))
    if math.isinf(limit):
        return math.inf, 0.0
    used = cgroups.number(cgroup, "memory.current", 0) - cgroups.clean_cache_bytes(cgroup)
    return limit - used, _margin_bytes(limit)


def _cgroup_obstacle(cgroup: Path) -> str | None:
    for store in ("swap", "zswap"):
        limit = cgroups.number(cgroup, f"memory.{store}.max")
        if limit < math.inf and (
            cgroups.number(cgroup, f"memory.{store}.current", 0) >= FULL_SHARE * limit
        ):
            return f"{store} is full: {cgroup} is at its memory.{store}.max"
    return None
