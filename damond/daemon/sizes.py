"""Reading the sizes that a recording keeps for the forecast. It moves nothing."""

import psutil

from damond.kernel import cgroups
from damond.kernel.memory import Memory
from damond.memory import savings
from damond.targets.scanner import TargetProcesses
from damond.traces.ticks import Sizes

EVERY_S = 5.0


class SizeMeter:
    """For one target."""

    def __init__(self) -> None:
        self._due_s = 0.0

    def read(
        self, found: TargetProcesses, time_s: float, out: savings.Savings | None = None
    ) -> Sizes | None:
        """None until a reading is due. `out` is what the daemon has measured already."""
        if time_s < self._due_s or not found.objects:
            return None
        self._due_s, memory = time_s + EVERY_S, Memory()
        out, own = out or savings.measure(found, {}, {}, memory), found.own_cgroups
        watched_bytes, skipped = found.watched_bytes, found.skipped_bytes
        charged_bytes = int(
            sum(cgroups.number(c, "memory.current", 0) for c in cgroups.topmost(own))
        )
        parts_bytes = watched_bytes + (0 if found.cgroups <= own else skipped.total())
        service_bytes = max(charged_bytes + out.far_bytes - out.pool_bytes, parts_bytes)
        # Surveys are of different moments, so after a fork their sum can be too large.
        rest_bytes = min(service_bytes - watched_bytes, skipped.total())
        return Sizes(
            service_bytes,
            watched_bytes,
            {cause: size * rest_bytes // skipped.total() for cause, size in skipped.items()},
            found.cgroups <= own,
            out.far_bytes,
            out.pool_bytes,
            memory.host.get("Zswapped", 0),
            memory.host.get("Zswap", 0),
            psutil.Process().memory_info().rss,
        )
