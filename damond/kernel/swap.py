"""The kernel's own account of swapped memory: how much has left RAM, and where it went."""

import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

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
    compressed_bytes: int
    """Those of them that are in zswap or zram,"""
    pool_bytes: int
    """and the RAM that they take there."""
    stranded_bytes: int
    """Pages in the swap cache that nobody maps. They look swapped, yet still take RAM."""


class Area(NamedTuple):
    """A line of /proc/swaps."""

    path: str
    is_file: bool
    size_bytes: int
    used_bytes: int
    priority: int

    @property
    def is_zram(self) -> bool:
        return not self.is_file and Path(self.path).name.startswith("zram")


class ZramUse(NamedTuple):
    """The start of a device's mm_stat."""

    stored_bytes: int
    compressed_bytes: int
    ram_bytes: int
    limit_bytes: int


def areas() -> list[Area]:
    """In the order in which the kernel fills them."""
    rows = [line.split() for line in (files.setting("/proc/swaps") or "").splitlines()[1:]]
    found = [
        Area(path, kind == "file", int(size) << 10, int(used) << 10, int(priority))
        for path, kind, size, used, priority in rows
    ]
    return sorted(found, key=lambda area: -area.priority)


def zram_uses(listed: list[Area]) -> list[ZramUse]:
    names = [Path(area.path).name for area in listed if area.is_zram]
    texts = [files.setting(_BLOCK_DEVICES / name / "mm_stat") for name in names]
    return [ZramUse(*map(int, text.split()[:4])) for text in texts if text]


def swap_use(cgroup: Path, host: dict[str, int], zrams: list[ZramUse]) -> SwapUse:
    """Of a cgroup that has the memory controller, or else of the host, whose meminfo is given.

    A page that came back keeps its swap slot for as long as it is in the swap cache.
    """
    slot_bytes = int(cgroups.number(cgroup, "memory.swap.current", -1))
    if slot_bytes < 0:
        slot_bytes, cached_bytes = host["SwapTotal"] - host["SwapFree"], host["SwapCached"]
        listed_bytes = host["Active(anon)"] + host["Inactive(anon)"] + host["Unevictable"]
        mapped_bytes, pool_bytes = host["AnonPages"] + host["Shmem"], host.get("Zswap", 0)
        zswapped_bytes = host.get("Zswapped", 0)
    elif slot_bytes and (stat := cgroups.memory_stat(cgroup)):
        cached_bytes, mapped_bytes = stat["swapcached"], stat["anon"] + stat["shmem"]
        listed_bytes = stat["active_anon"] + stat["inactive_anon"] + stat["unevictable"]
        pool_bytes = int(stat.get("zswap", 0) * _pool_overhead(time.monotonic() // _OVERHEAD_AGE_S))
        zswapped_bytes = stat.get("zswapped", 0)
    else:
        return SwapUse(0, 0, 0, 0)
    out_bytes, compressed_bytes = max(slot_bytes - cached_bytes, 0), zswapped_bytes
    # zram doesn't know whose pages it has, so each is taken to need the average.
    if stored_bytes := sum(each.stored_bytes for each in zrams):
        zram_bytes = min(max(slot_bytes - zswapped_bytes, 0), stored_bytes)
        compressed_bytes += zram_bytes
        pool_bytes += zram_bytes * sum(each.ram_bytes for each in zrams) // stored_bytes
    stranded_bytes = min(max(listed_bytes - mapped_bytes, 0), cached_bytes)
    return SwapUse(out_bytes, min(compressed_bytes, out_bytes), pool_bytes, stranded_bytes)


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

    device_bytes: int
    """Written to a disk or to zram."""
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


def unencrypted_areas() -> list[str]:
    """The swap devices and files whose content would be on a disk in the clear."""
    return [area.path for area in areas() if not _keeps_secret(_device(area.path, area.is_file))]


def takes_whole_huge_pages() -> bool:
    """Whether reclaim may swap a huge page without splitting it: only to a device, not a disc."""
    return _any_solid_state(tuple(one.path for one in areas() if not one.is_file))


@lru_cache(maxsize=1)
def _any_solid_state(paths: tuple[str, ...]) -> bool:
    devices = [_device(path, is_file=False).resolve() for path in paths]
    # A partition's queue is its disk's.
    queues = [folder / "queue/rotational" for one in devices for folder in (one, one.parent)]
    return "0" in map(files.setting, queues)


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
