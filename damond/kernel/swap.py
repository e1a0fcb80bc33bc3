"""The kernel's own account of swapped memory: how much has left RAM, and where it went."""

import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import psutil

from damond.kernel import cgroups, files
from damond.kernel.files import PAGE_BYTES

_BLOCK_DEVICES = Path("/sys/class/block")
# It takes the statistics of all cgroups to work out, and changes slowly.
_OVERHEAD_AGE_S = 5.0


@dataclass(frozen=True)
class SwapUse:
    """A cgroup's or the host's."""

    out_bytes: int
    """Pages whose only copy is in zswap or on a swap device."""
    pool_bytes: int
    """What they take in the zswap pool."""
    stranded_bytes: int
    """Pages in the swap cache that nobody maps. They look swapped, yet still take RAM."""


def swap_use(cgroup: Path, host: dict[str, int]) -> SwapUse:
    """Of a cgroup that has the memory controller, or else of the host, whose meminfo is given.

    A page that came back keeps its swap slot for as long as it is in the swap cache.
    """
    slot_bytes = int(cgroups.number(cgroup, "memory.swap.current", -1))
    if slot_bytes < 0:
        slot_bytes, cached_bytes = host["SwapTotal"] - host["SwapFree"], host["SwapCached"]
        listed_bytes = host["Active(anon)"] + host["Inactive(anon)"] + host["Unevictable"]
        mapped_bytes, pool_bytes = host["AnonPages"] + host["Shmem"], host.get("Zswap", 0)
    elif slot_bytes and (stat := cgroups.memory_stat(cgroup)):
        cached_bytes, mapped_bytes = stat["swapcached"], stat["anon"] + stat["shmem"]
        listed_bytes = stat["active_anon"] + stat["inactive_anon"] + stat["unevictable"]
        pool_bytes = int(stat.get("zswap", 0) * _pool_overhead(time.monotonic() // _OVERHEAD_AGE_S))
    else:
        return SwapUse(0, 0, 0)
    stranded_bytes = min(max(listed_bytes - mapped_bytes, 0), cached_bytes)
    return SwapUse(max(slot_bytes - cached_bytes, 0), pool_bytes, stranded_bytes)


@lru_cache(maxsize=1)
def _pool_overhead(_period: float) -> float:
    """A cgroup is charged for compressed bytes, but the pool has gaps between them too."""
    stat, host = cgroups.memory_stat(cgroups.ROOT), files.counters(files.read("/proc/meminfo"))
    if not (stat.get("zswap") and host.get("Zswapped")):
        return 1.0
    return max(host["Zswap"] / host["Zswapped"] * stat["zswapped"] / stat["zswap"], 1.0)


@dataclass(frozen=True)
class SwapTotals:
    """The host's running totals. Unlike a cgroup's, they show each page at once."""

    disk_bytes: int
    zswap_bytes: int
    """With pages of zeros, which need no store at all."""
    in_bytes: int
    """From either."""

    @classmethod
    def read(cls) -> Self:
        text = files.read_long("/proc/vmstat")

        def total(name: bytes) -> int:
            return files.counter(text, name + b" ") * PAGE_BYTES

        in_bytes = total(b"pswpin") + total(b"zswpin") + total(b"swpin_zero")
        return cls(total(b"pswpout"), total(b"zswpout") + total(b"swpout_zero"), in_bytes)


def pool_bytes() -> int:
    return files.counter(files.read("/proc/meminfo"), b"Zswap:") << 10


def unencrypted_areas() -> list[str]:
    """The swap devices and files whose content would be on a disk in the clear."""
    return [path for path, kind in _areas() if not _keeps_secret(_device(path, kind == "file"))]


def takes_whole_huge_pages() -> bool:
    """Whether reclaim may swap a huge page without splitting it: only to a device, not a disc."""
    devices = [_device(path, is_file=False).resolve() for path, kind in _areas() if kind != "file"]
    # A partition's queue is its disk's.
    queues = [folder / "queue/rotational" for one in devices for folder in (one, one.parent)]
    return "0" in map(files.setting, queues)


def _areas() -> list[list[str]]:
    return [line.split()[:2] for line in (files.setting("/proc/swaps") or "").splitlines()[1:]]


def _device(path: str, is_file: bool) -> Path:
    if is_file:
        mounts = [m for m in psutil.disk_partitions() if Path(path).is_relative_to(m.mountpoint)]
        path = max(mounts, key=lambda mount: len(mount.mountpoint)).device if mounts else path
    return _BLOCK_DEVICES / Path(path).resolve().name


def _keeps_secret(device: Path) -> bool:
    """Whether it is RAM, dm-crypt, or a volume that lies wholly on those."""
    if device.name.startswith("zram"):
        return True
    if (files.setting(device / "dm/uuid") or "").startswith(("CRYPT-LUKS", "CRYPT-PLAIN")):
        return True
    below = list(device.glob("slaves/*"))
    return bool(below) and all(map(_keeps_secret, below))
