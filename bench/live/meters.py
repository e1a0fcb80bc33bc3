"""Readings from the kernel. None relies on damond's own code or accounts."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pyroute2.netlink import NLM_F_REQUEST
from pyroute2.netlink.taskstats import TASKSTATS_CMD_GET, TaskStats, tcmd

from bench.workloads.instance import Instance

MIB = 1 << 20

# A pyroute2 socket belongs to the thread that opened it.
_netlink_thread = ThreadPoolExecutor(1)


@cache
def _taskstats() -> TaskStats:
    socket = TaskStats()
    socket.bind()
    return socket


def _task_statistic(pid: int, name: str) -> int:
    """The sum over a process's threads."""
    message = tcmd()
    message.update(cmd=TASKSTATS_CMD_GET, version=1, attrs=[["TASKSTATS_CMD_ATTR_TGID", pid]])
    (reply,) = _taskstats().nlm_request(message, _taskstats().prid, NLM_F_REQUEST)
    return int(reply.get_nested("TASKSTATS_TYPE_AGGR_TGID", "TASKSTATS_TYPE_STATS")[name])


def swapins(instance: Instance) -> int:
    """Pages that it swapped in, with the readahead that they caused."""
    return _netlink_thread.submit(_task_statistic, instance.process.pid, "swapin_count").result()


def swapin_delay_s(instance: Instance) -> float:
    asked = _netlink_thread.submit(_task_statistic, instance.process.pid, "swapin_delay_total")
    return asked.result() / 1e9


def _statistic(path: Path, key: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(key) + 1])


def memory_mib(cgroup: Path) -> float:
    return int((cgroup / "memory.current").read_text()) / MIB


def files_mib(cgroup: Path) -> float:
    return _statistic(cgroup / "memory.stat", "file") / MIB


def cgroup_cpu_s(cgroup: Path) -> float:
    return _statistic(cgroup / "cpu.stat", "usage_usec") / 1e6


def task_cpu_s(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


@dataclass(frozen=True)
class Counters:
    time_s: float
    swapins: int
    pages_out: int
    stalled_s: float
    cpu_s: float

    @classmethod
    def read(cls, instance: Instance) -> Counters:
        some = (instance.cgroup / "memory.pressure").read_text().splitlines()[0]
        return cls(
            time.monotonic(),
            swapins(instance),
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
