"""How long a process has waited for its pages to come out of zswap."""

import errno
from contextlib import suppress

from pyroute2.netlink import NLM_F_REQUEST
from pyroute2.netlink.exceptions import NetlinkError
from pyroute2.netlink.taskstats import TASKSTATS_CMD_GET, TaskStats, tcmd


class SwapinDelays:
    """Delay accounting, through taskstats. It needs CAP_NET_ADMIN; without it, delays read as 0."""

    def __init__(self) -> None:
        self._socket = None
        with suppress(OSError, NetlinkError):
            socket = TaskStats()
            socket.bind()
            self._socket = socket

    def total_s(self, pid: int) -> float:
        """The sum over a process's threads. `get_pid_stat` would cover one thread only."""
        if self._socket is None:
            return 0.0
        request = tcmd()
        request["cmd"], request["version"] = TASKSTATS_CMD_GET, 1
        request["attrs"].append(["TASKSTATS_CMD_ATTR_TGID", pid])
        try:
            (answer,) = self._socket.nlm_request(request, self._socket.prid, NLM_F_REQUEST)
        except NetlinkError as error:
            if error.code in (errno.ESRCH, errno.EPERM):
                return 0.0
            raise
        stats = answer.get_nested("TASKSTATS_TYPE_AGGR_TGID", "TASKSTATS_TYPE_STATS")
        return float(stats["swapin_delay_total"]) / 1e9

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
