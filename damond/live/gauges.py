"""Per-process counters: how long a target stalled, and whose pages may have moved."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from damond.kernel import cgroups
from damond.kernel.process import Activity, Process, Usage
from damond.kernel.stalls import SwapinDelays
from damond.live.scout import Member


@dataclass(frozen=True)
class Sample:
    """One process's counters, and how they differ from the last tick's."""

    activity: Activity
    usage: Usage
    delay_s: float
    faulted: bool = False
    swapped_in: bool = False
    """Whether pages may have come back: a major fault, or a fall in the amount in swap."""
    swap_grew: bool = False


class Gauges:
    """One target's counters. The dearer ones are read only when the cheap ones have moved."""

    def __init__(self, delays: SwapinDelays) -> None:
        self.samples: dict[Process, Sample] = {}
        """The processes that are still alive."""
        self._delays = delays
        self._pressure_s: dict[Path, float] = {}

    def read(self, members: Mapping[int, Member], own_cgroups: Iterable[Path]) -> float:
        """Sample every process. Returns the time that the target stalled since the last call."""
        samples, delay_s = {}, 0.0
        for member in members.values():
            old = self.samples.get(member.process)
            try:
                samples[member.process] = new = self._sample(member.process, old)
            except ProcessLookupError:
                continue
            delay_s += max(0.0, new.delay_s - old.delay_s) if old else 0.0
        self.samples = samples
        # Both count a wait for zswap. Only PSI counts a wait for a disk, and only in a cgroup.
        return max(delay_s, self._pressure(set(own_cgroups)))

    def _sample(self, process: Process, old: Sample | None) -> Sample:
        process.require_alive()
        activity = process.activity()
        if old is None:
            return Sample(activity, process.usage(), self._delays.total_s(process.pid))
        if activity == old.activity:
            return Sample(activity, old.usage, old.delay_s)
        usage, waited = process.usage(), activity.major_faults != old.activity.major_faults
        delay_s = self._delays.total_s(process.pid) if waited else old.delay_s
        growth_bytes = usage.swapped_bytes - old.usage.swapped_bytes
        return Sample(activity, usage, delay_s, True, waited or growth_bytes < 0, growth_bytes > 0)

    def _pressure(self, groups: set[Path]) -> float:
        topmost = [each for each in groups if groups.isdisjoint(cgroups.lineage(each)[1:])]
        old, self._pressure_s = self._pressure_s, {c: cgroups.stalled_s(c) for c in topmost}
        return sum(max(0.0, total - old.get(c, total)) for c, total in self._pressure_s.items())
