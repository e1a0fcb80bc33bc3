"""cgroup v2: members, memory limits and pressure."""

import glob
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Set
from functools import cache, lru_cache
from pathlib import Path

from damond.kernel import files
from damond.kernel.process import Process

ROOT = Path("/sys/fs/cgroup")
_LISTING_AGE_S = 2.0


def of(process: Process) -> Path | None:
    """The folder of a process's cgroup, or None if it is out of sight. Without v2, the root."""
    for line in process.read("cgroup").split(b"\n"):
        if line.startswith(b"0::/"):
            name = os.fsdecode(line[4:])
            if _mounted_from_our_root() and ".." not in name.split("/"):
                return ROOT / name
            return _folders_by_pid(time.monotonic() // _LISTING_AGE_S).get(process.pid)
    return ROOT


@cache
def _mounted_from_our_root() -> bool:
    """Paths are relative to our cgroup namespace, but the mount may be of another, the host's."""
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [b"/", *(mount[3] for mount in mounts if mount[4] == bytes(ROOT))][-1] == b"/"


@lru_cache(maxsize=1)
def _folders_by_pid(_period: float) -> dict[int, Path]:
    return {pid: folder for folder, pids in _listings(ROOT) for pid in pids}


@lru_cache(maxsize=256)
def lineage(cgroup: Path) -> tuple[Path, ...]:
    """A cgroup and its ancestors. The root is included: in a container, it has limits too."""
    return tuple(folder for folder in (cgroup, *cgroup.parents) if folder.is_relative_to(ROOT))


def topmost(groups: Set[Path]) -> set[Path]:
    """Those that are below none of the others. A cgroup's figures include all below it."""
    return {each for each in groups if groups.isdisjoint(lineage(each)[1:])}


def below(top: Path, enters: Callable[[Path], object]) -> list[Path]:
    """The cgroups in `top` and in each that it `enters`, the shallowest first.

    It doesn't recurse, because whoever is delegated a cgroup can nest others to any depth.
    """
    found, parents = [], [top]
    for parent in parents:
        _, names, _ = next(os.walk(parent), ("", [], []))
        found += (children := [parent / name for name in sorted(names)])
        parents += filter(enters, children)
    return found


def units() -> list[Path]:
    """systemd's units. Only slices are entered: below another unit, its owner names the cgroups."""
    return below(ROOT, lambda cgroup: cgroup.name.endswith(".slice"))


def listed(pattern: str) -> list[str]:
    """The paths from the root that a shell pattern matches, with files among them."""
    # Path.glob raises if a cgroup is removed under it, and glob's own `**` recurses.
    head, deep, tail = f"/{pattern}/".rpartition("/**/")
    if not deep:
        return glob.glob(pattern, root_dir=ROOT)  # noqa: PTH207
    found = []
    for top in matching(head[1:]) if head else [ROOT]:
        for folder, names, _ in os.walk(top):
            names[:] = [name for name in names if not name.startswith(".")]
            inside = glob.glob(tail[:-1], root_dir=folder) if tail else [""]  # noqa: PTH207
            found += [f"{folder}/{name}".removeprefix(f"{ROOT}/").rstrip("/") for name in inside]
    return list(filter(None, found))


def matching(pattern: str) -> list[Path]:
    """The cgroups among those."""
    return list(filter(os.path.isdir, (ROOT / name for name in listed(pattern))))


def _listings(cgroup: Path) -> Iterator[tuple[Path, set[int]]]:
    for folder, _, _ in os.walk(cgroup):
        try:
            yield Path(folder), set(map(int, Path(folder, "cgroup.procs").read_bytes().split()))
        except OSError:  # Removed meanwhile, or threaded, in which case its parent lists them.
            continue


def members(cgroup: Path) -> set[int]:
    """The pids in a cgroup and below it. One of another pid namespace is listed as 0."""
    return {pid for _, pids in _listings(cgroup) for pid in pids}


def charged(cgroup: Path) -> Path:
    """The cgroup that accounts for this one's memory: the nearest with that controller."""
    return next((each for each in lineage(cgroup) if (each / "memory.current").exists()), ROOT)


def number(cgroup: Path, name: str, default: float = math.inf) -> float:
    """A limit or a count, with `default` for "max" and for a file that isn't there."""
    value = files.setting(f"{cgroup}/{name}")
    return default if value in (None, "max") else int(value)


def memory_stat(cgroup: Path) -> dict[str, int]:
    words = (files.setting(f"{cgroup}/memory.stat") or "").split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def cache_bytes(cgroup: Path) -> int:
    stat = Counter(memory_stat(cgroup))
    return stat["inactive_file"] + stat["active_file"]


def clean_cache_bytes(cgroup: Path) -> int:
    """Page cache that the kernel can drop without waiting for a disk.

    Without MGLRU, what was read twice stays "active" until there is pressure, so that counts too.
    """
    stat = Counter(memory_stat(cgroup))
    dirty_bytes = stat["file_dirty"] + stat["file_writeback"]
    return max(0, stat["inactive_file"] + stat["active_file"] - dirty_bytes)


def stalled_s(cgroup: Path) -> float:
    """The total time in which some task of the cgroup waited for memory (PSI)."""
    pressure = files.setting(f"{cgroup}/memory.pressure")
    return int(pressure.split("total=")[1].split()[0]) / 1e6 if pressure else 0.0
