"""Readings from the kernel. None relies on damond's own code or accounts."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.live import tasks
from bench.workloads.instance import CGROUPS, Instance

MIB = 1 << 20
PAGE = 4096


def swapins(instance: Instance) -> int:
    return tasks.waits(instance.cgroup).swapins


def _statistic(path: Path, key: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(key) + 1])


def memory_mib(cgroup: Path) -> float:
    return int((cgroup / "memory.current").read_text()) / MIB


def pool_mib(cgroup: Path) -> float:
    return int((cgroup / "memory.zswap.current").read_text()) / MIB


def pool_gap_ratio() -> float:
    """The RAM that zswap's pool takes beyond what cgroups are charged, for each byte charged."""
    charged = _statistic(CGROUPS / "memory.stat", "zswap")
    return (
        max(0, 1024 * _statistic(Path("/proc/meminfo"), "Zswap:") / charged - 1) if charged else 0
    )


def zram_mib(device: Path) -> float:
    """mem_used_total, which includes the gaps in its pool."""
    return int(Path("/sys/block", device.name, "mm_stat").read_text().split()[2]) / MIB


def slots_mib(cgroup: Path) -> float:
    return int((cgroup / "memory.swap.current").read_text()) / MIB


def swapped_out_mib(cgroup: Path) -> float:
    """A page in the swap cache has a slot, yet is in RAM."""
    return slots_mib(cgroup) - _statistic(cgroup / "memory.stat", "swapcached") / MIB


def unmapped_cache_mib(cgroup: Path) -> tuple[float, float]:
    """Swap cache that nobody maps: what could be dropped now, and what is still being written."""
    words = (cgroup / "memory.stat").read_text().split()
    stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    unmapped = stat["active_anon"] + stat["inactive_anon"] - stat["anon"] - stat["shmem"]
    writing = stat["file_writeback"]
    return max(0, min(unmapped, stat["swapcached"]) - writing) / MIB, writing / MIB


def pages_out(cgroup: Path) -> int:
    """To zswap and to swap devices. Only guests that swap to a device have the io controller."""
    written = 0
    if (cgroup / "io.stat").exists():
        files = Path("/dev/vda").stat().st_rdev
        for device, size in re.findall(r"(\S+) .*wbytes=(\d+)", (cgroup / "io.stat").read_text()):
            written += int(size) * (device != f"{os.major(files)}:{os.minor(files)}")
    return _statistic(cgroup / "memory.stat", "zswpout") + written // PAGE


def node_mib(cgroup: Path, node: int) -> float:
    stat = (cgroup / "memory.numa_stat").read_text()
    return sum(map(int, re.findall(rf"^(?:anon|file) .*N{node}=(\d+)", stat, re.M))) / MIB


def node_addresses(node: int) -> range:
    """The physical addresses that a node's zones span."""
    zones = [
        re.search(r"spanned +(\d+).*start_pfn: +(\d+)", zone, re.S)
        for zone in Path("/proc/zoneinfo").read_text().split("Node ")
        if zone.startswith(f"{node},")
    ]
    spans = [(int(zone[2]), int(zone[2]) + int(zone[1])) for zone in zones if zone]
    return range(min(spans)[0] * PAGE, max(spans)[1] * PAGE)


def files_mib(cgroup: Path) -> float:
    return _statistic(cgroup / "memory.stat", "file") / MIB


def cgroup_cpu_s(cgroup: Path) -> float:
    return _statistic(cgroup / "cpu.stat", "usage_usec") / 1e6


def task_cpu_s(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


@dataclass(frozen=True)
class Counters:
    time_s: float
    waits: tasks.Waits
    pages_out: int
    stalled_s: float
    cpu_s: float
    slow_reads: int

    @classmethod
    def read(cls, instance: Instance) -> Counters:
        some = (instance.cgroup / "memory.pressure").read_text().splitlines()[0]
        return cls(
            time.monotonic(),
            tasks.waits(instance.cgroup),
            pages_out(instance.cgroup),
            int(some.rpartition("=")[2]) / 1e6,
            cgroup_cpu_s(instance.cgroup),
            int(instance.ask(command)) if (command := instance.program.slow_reads) else 0,
        )


class NewKdamonds:
    """The CPU time of kdamonds that start from now on. One that stops takes its count with it,
    so `cpu_s` has to be called often."""

    def __init__(self) -> None:
        self._seen = self._kernel_threads()
        self._cpu_s: dict[int, float] = {}

    @staticmethod
    def _kernel_threads() -> set[int]:
        return set(map(int, Path("/proc/2/task/2/children").read_text().split()))

    def cpu_s(self) -> float:
        for pid in self._kernel_threads() - self._seen:
            with suppress(FileNotFoundError, ProcessLookupError):
                name = Path(f"/proc/{pid}/comm").read_text()
                if name.startswith("kdamond"):
                    self._cpu_s[pid] = task_cpu_s(pid)
                elif not name.startswith("kthreadd"):  # A new thread has its parent's name.
                    self._seen.add(pid)
        return sum(self._cpu_s.values())
