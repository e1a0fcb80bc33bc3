"""Reading the sizes that a recording keeps for the forecast. It moves nothing."""

from collections import Counter

import psutil

from damond.kernel import cgroups
from damond.kernel.memory import Memory
from damond.memory import savings
from damond.targets.scanner import TargetProcesses
from damond.tiers.tier import Tier
from damond.traces.ticks import Sizes

EVERY_S = 5.0


class SizeMeter:
    """For one target."""

    def __init__(self) -> None:
        self._due_s = 0.0

    def read(self, found: TargetProcesses, tier: Tier, time_s: float) -> Sizes | None:
        """None until a reading is due."""
        if time_s < self._due_s or not found.objects:
            return None
        self._due_s, memory = time_s + EVERY_S, Memory()
        surveys = [each.survey for each in found.objects.values()]
        skipped = sum((each.skipped_bytes for each in surveys), Counter[str]())
        skipped["hugetlb"] = sum(
            {k: v for one in surveys for k, v in one.hugetlb_bytes.items()}.values()
        )
        watched_bytes = int(sum(each.own_bytes.sum() for each in surveys))
        out, own = savings.measure(found, {}, tier, memory), found.own_cgroups
        tops = [each for each in own if own.isdisjoint(cgroups.lineage(each)[1:])]
        charged_bytes = int(sum(cgroups.number(each, "memory.current", 0) for each in tops))
        return Sizes(
            max(charged_bytes + out.far_bytes - out.pool_bytes, watched_bytes + skipped.total()),
            watched_bytes,
            dict(+skipped),
            found.cgroups <= own,
            out.far_bytes,
            out.pool_bytes,
            memory.host.get("Zswapped", 0),
            memory.host.get("Zswap", 0),
            psutil.Process().memory_info().rss,
        )
