"""What a cgroup's tasks have waited for, by the kernel's taskstats, exited tasks included.

The cgroup's own counters would also hold the faults that damond takes when it prefetches.
"""

import socket
import struct
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pyroute2.netlink import NETLINK_GENERIC, NLM_F_REQUEST, NLMSG_ERROR
from pyroute2.netlink.taskstats import TASKSTATS_CMD_GET, TaskStats

from bench.workloads.instance import group_id

ATTR_PID, ATTR_REGISTER_CPUMASK = 1, 3
SO_RCVBUFFORCE = 33
# Room for the exits of a whole run. If it overflows, the next read fails.
BUFFER_BYTES = 64 << 20
# Of struct taskstats: swapin_count, swapin_delay_total, ac_gid, ac_pid and ac_majflt. It follows
# the headers of netlink, of generic netlink and of two attributes, and a pid attribute.
RECORD = struct.Struct("=36x 48x QQ 60x II 44x Q")


class Waits(NamedTuple):
    swapins: int = 0
    """Pages, with the readahead that they caused."""
    swapin_delay_s: float = 0
    major_faults: int = 0


class _Ledger:
    """Each thread's latest figures. pyroute2 decodes too slowly to be asked about each."""

    def __init__(self) -> None:
        with TaskStats() as lookup:
            lookup.bind()
            self._family: int = lookup.prid
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
        self._lock = threading.Lock()
        self._by_group: dict[int, dict[int, Waits]] = defaultdict(dict)
        cpus = Path("/sys/devices/system/cpu/possible").read_bytes().strip()
        self._ask(ATTR_REGISTER_CPUMASK, cpus + b"\0")

    def _ask(self, attribute: int, value: bytes) -> None:
        body = struct.pack("=BBxxHH", TASKSTATS_CMD_GET, 1, 4 + len(value), attribute) + value
        body += bytes(-len(body) % 4)
        self._socket.send(struct.pack("=IHH8x", 16 + len(body), self._family, NLM_F_REQUEST) + body)

    def _receive(self) -> None:
        """Answers and exits come as the same record, in the order in which they were made."""
        with suppress(BlockingIOError):
            while message := self._socket.recv(4096, socket.MSG_DONTWAIT):
                kind, error = struct.unpack_from("=4xH10xi", message)
                if kind != NLMSG_ERROR:
                    swapins, delay_ns, group, thread, faults = RECORD.unpack_from(message)
                    self._by_group[group][thread] = Waits(swapins, delay_ns / 1e9, faults)
                elif not isinstance(failure := OSError(-error, "taskstats"), ProcessLookupError):
                    raise failure

    def total(self, cgroup: Path) -> Waits:
        with self._lock:
            for thread in (cgroup / "cgroup.threads").read_text().split():
                self._ask(ATTR_PID, struct.pack("=I", int(thread)))
            self._receive()
            return Waits(*map(sum, zip(*self._by_group[group_id(cgroup)].values(), strict=True)))


@cache
def listen() -> _Ledger:
    """Tasks that exit before the first call are not counted."""
    return _Ledger()


def waits(cgroup: Path) -> Waits:
    return listen().total(cgroup)
