"""How much RAM a target's paged-out memory has freed, by the kernel's own account."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from damond.kernel import cgroups, swap
from damond.kernel.memory import Memory
from damond.kernel.process import Process
from damond.memory.process_counters import CounterReading
from damond.targets.scanner import TargetProcesses


@dataclass(frozen=True)
class Savings:
    far_bytes: int = 0
    """Out of RAM, but for `pool_bytes`."""
    pool_bytes: int = 0
    stranded_bytes: int = 0
    """In the swap cache of the target's cgroups, and mapped by nobody."""


def measure(
    census: TargetProcesses, samples: Mapping[Process, CounterReading], memory: Memory
) -> Savings:
    """Exact for a cgroup that holds only the target. In another, the target gets its share."""
    swapped, shares = defaultdict[Path, int](int), defaultdict[Path, float](float)
    charged = {cgroup: cgroups.charged(cgroup) for cgroup in census.cgroups}
    for member in census.members.values():
        with suppress(ProcessLookupError):
            sample = samples.get(member.process)
            size_bytes = (sample.usage if sample else member.process.usage()).swapped_bytes
            # A cgroup's figures include those below it.
            top = [c for c in cgroups.lineage(charged[member.cgroup]) if c in charged.values()][-1]
            swapped[top] += size_bytes
            shares[top] += size_bytes * member.survey.swap_share
    far_bytes = pool_bytes = stranded_bytes = 0
    for cgroup, most_bytes in swapped.items():
        if not most_bytes:
            continue
        use = swap.swap_use(cgroup, memory.host)
        if cgroup not in census.own_cgroups:
            most_bytes = max(int(shares[cgroup]) - use.stranded_bytes, 0)
        out_bytes = min(use.out_bytes, most_bytes)
        far_bytes += out_bytes
        pool_bytes += use.pool_bytes * out_bytes // max(use.out_bytes, 1)
        stranded_bytes += use.stranded_bytes
    return Savings(far_bytes, pool_bytes, stranded_bytes)
