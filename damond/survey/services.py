"""The host's services and containers, and the limits on their swap."""

import math
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from damond.kernel import cgroups, files
from damond.kernel.memory import Memory
from damond.tiers import zswap
from damond.tiers.swapped import Store, cgroup_store


def find(top: Path = cgroups.ROOT) -> list[Path]:
    """Units, and other cgroups that have processes of their own. Each includes those below it."""
    # Asked once, so that a cgroup whose processes come or go is not both entered and counted.
    is_service = cache(_is_service)
    return sorted(filter(is_service, cgroups.below(top, lambda cgroup: not is_service(cgroup))))


def _is_service(cgroup: Path) -> bool:
    # A user's manager has that user's services and containers below it.
    unit = cgroup.suffix in (".service", ".scope") and not fnmatchcase(cgroup.name, "user@*")
    return unit or bool(files.setting(cgroup / "cgroup.procs"))


def swap_room(groups: Iterable[Path], memory: Memory) -> Store:
    """The tightest limit on what processes in these cgroups may have in swap."""
    stores: list[Store] = [(math.inf, "")]
    for folder in {folder for cgroup in groups for folder in cgroups.lineage(cgroup)}:
        for kind in ("max", "high"):
            limit = memory.number(folder, f"memory.swap.{kind}")
            stores += cgroup_store(folder, memory, "swap", kind, limit)
        if not memory.number(folder, "memory.zswap.max") and zswap.enabled():
            stores += cgroup_store(folder, memory, "zswap", "max", 0)
    return min(stores)
