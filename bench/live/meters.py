"""Readings from the kernel. None relies on damond's own code or accounts."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.live import tasks
from bench.workloads.instance import CGROUPS, Instance

MIB = 1 << 20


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

    @classmethod
    def read(cls, instance: Instance) -> Counters:
        some = (instance.cgroup / "memory.pressure").read_text().splitlines()[0]
        return cls(
            time.monotonic(),
            tasks.waits(instance.cgroup),
            _statistic(instance.cgroup / "memory.stat", "zswpout"),
            int(some.rpartition("=")[2]) / 1e6,
            cgroup_cpu_s(instance.cgroup),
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
