"""Reading cgroup v2: members, memory limits and pressure. Nothing here writes."""

import math
import os
from functools import lru_cache
from pathlib import Path

from damond.kernel import files
from damond.kernel.process import Process

ROOT = Path("/sys/fs/cgroup")


def of(process: Process) -> Path:
    """The folder of a process's cgroup; the root's if there is no cgroup v2."""
    for line in process.read("cgroup").split(b"\n"):
        if line.startswith(b"0::/"):
            return ROOT / os.fsdecode(line[4:])
    return ROOT


@lru_cache(maxsize=256)
def lineage(cgroup: Path) -> tuple[Path, ...]:
    """A cgroup and its ancestors. The root is included: in a container, it has limits too."""
    return tuple(folder for folder in (cgroup, *cgroup.parents) if folder.is_relative_to(ROOT))


def units() -> list[Path]:
    """systemd's units. Only slices are entered: below another unit, its owner names the cgroups."""
    found, slices = [], [ROOT]
    while slices:
        _, names, _ = next(os.walk(parent := slices.pop()), ("", [], []))
        found += [parent / name for name in names]
        slices += [parent / name for name in names if name.endswith(".slice")]
    return found


def members(cgroup: Path) -> set[int]:
    """The pids in a cgroup and below it."""
    pids: set[int] = set()
    for folder, _, _ in os.walk(cgroup):
        try:
            pids.update(map(int, Path(folder, "cgroup.procs").read_bytes().split()))
        except OSError:  # Removed meanwhile, or threaded, in which case its parent lists them.
            continue
    return pids - {0}  # A process of another pid namespace is listed as 0.


def number(cgroup: Path, name: str, default: float = math.inf) -> float:
    """A limit or a count, with `default` for "max" and for a file that isn't there."""
    value = files.setting(f"{cgroup}/{name}")
    return default if value in (None, "max") else int(value)


def clean_cache_bytes(cgroup: Path) -> int:
    """Page cache that the kernel can drop without waiting for a disk or being missed soon."""
    stat = files.counters((files.setting(cgroup / "memory.stat") or "").encode())
    dirty_bytes = stat.get("file_dirty", 0) + stat.get("file_writeback", 0)
    return max(0, stat.get("inactive_file", 0) - dirty_bytes)


def stalled_s(cgroup: Path) -> float:
    """The total time in which some task of the cgroup waited for memory (PSI)."""
    pressure = files.setting(f"{cgroup}/memory.pressure")
    return int(pressure.split("total=")[1].split()[0]) / 1e6 if pressure else 0.0
