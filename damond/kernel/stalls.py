"""How long a process has waited for its pages to come back."""

import errno
import sys
from contextlib import suppress
from importlib.util import find_spec, module_from_spec
from typing import NamedTuple

# pyroute2's `__init__` would take 8 MiB for other families, and sqlite3, which the .deb lacks.
if "pyroute2" not in sys.modules and (_spec := find_spec("pyroute2")):
    sys.modules["pyroute2"] = module_from_spec(_spec)

from pyroute2.netlink import NLM_F_REQUEST
from pyroute2.netlink.exceptions import NetlinkError
from pyroute2.netlink.taskstats import TASKSTATS_CMD_GET, TaskStats, tcmd


class Waits(NamedTuple):
    """Running totals. A wait for a swap disk counts as I/O, like one for a file."""

    swapin_s: float = 0.0
    swapins: int = 0
    io_s: float = 0.0
    ios: int = 0


class SwapinDelays:
    """Delay accounting, through taskstats. It needs CAP_NET_ADMIN; without it, delays read as 0."""

    def __init__(self) -> None:
        self._socket = None
        with suppress(OSError, NetlinkError):
            socket = TaskStats()
            socket.bind()
            self._socket = socket

    def read(self, pid: int) -> Waits:
        """The sum over a process's threads. `get_pid_stat` would cover one thread only."""
        if self._socket is None:
            return Waits()
        request = tcmd()
        request["cmd"], request["version"] = TASKSTATS_CMD_GET, 1
        request["attrs"].append(["TASKSTATS_CMD_ATTR_TGID", pid])
        try:
            (answer,) = self._socket.nlm_request(request, self._socket.prid, NLM_F_REQUEST)
        except NetlinkError as error:
            if error.code in (errno.ESRCH, errno.EPERM):
                return Waits()
            raise
        stats = answer.get_nested("TASKSTATS_TYPE_AGGR_TGID", "TASKSTATS_TYPE_STATS")
        swapin_s, io_s = stats["swapin_delay_total"] / 1e9, stats["blkio_delay_total"] / 1e9
        return Waits(swapin_s, stats["swapin_count"], io_s, stats["blkio_count"])

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
