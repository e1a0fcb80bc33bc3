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
    compressed_bytes: int = 0
    """The part of `far_bytes` that is in zswap or zram."""
    node_bytes: int = 0
    """On a slow node. Unlike the rest, it is still charged to its cgroup."""


def measure(
    found: TargetProcesses,
    readings: Mapping[Process, CounterReading],
    files_far_bytes: Mapping[int, float],
    memory: Memory,
) -> Savings:
    """Exact for a cgroup that holds only the target. In another, the target gets its share.

    `files_far_bytes` is what the probes show of shared memory, which no process's counters do.
    """
    swapped, shares = defaultdict[Path, int](int), defaultdict[Path, float](float)
    charged = {cgroup: cgroups.charged(cgroup) for cgroup in found.cgroups}
    # A cgroup's figures include those below it.
    counted = set(charged.values())
    tops = {
        own: [c for c in cgroups.lineage(at) if c in counted][-1] for own, at in charged.items()
    }
    for file in found.files.values():
        swapped[tops[file.cgroup]] += file.survey.size_bytes
        shares[tops[file.cgroup]] += files_far_bytes.get(file.space, 0)
    for owner in (each.memory for each in found.tracked.values()):
        with suppress(ProcessLookupError):
            reading = readings.get(owner.process)
            size_bytes = (reading.usage if reading else owner.process.usage()).swapped_bytes
            swapped[tops[owner.cgroup]] += size_bytes
            shares[tops[owner.cgroup]] += size_bytes * owner.survey.swap_share
    far_bytes = pool_bytes = stranded_bytes = compressed_bytes = 0
    for cgroup, most_bytes in swapped.items():
        if not most_bytes:
            continue
        use = swap.swap_use(cgroup, memory.host, swap.zram_uses(memory.areas))
        if cgroup not in found.own_cgroups:
            most_bytes = max(int(shares[cgroup]) - use.stranded_bytes, 0)
        out_bytes = min(use.out_bytes, most_bytes)
        far_bytes += out_bytes
        pool_bytes += use.pool_bytes * out_bytes // max(use.out_bytes, 1)
        compressed_bytes += use.compressed_bytes * out_bytes // max(use.out_bytes, 1)
        stranded_bytes += use.stranded_bytes
    return Savings(far_bytes, pool_bytes, stranded_bytes, compressed_bytes)
