"""Per-process counters: how long a target stalled, and whose pages may have moved."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from damond.kernel import cgroups
from damond.kernel.files import PAGE_BYTES
from damond.kernel.process import Activity, Process, Usage
from damond.kernel.stalls import SwapinDelays, Waits

# A child that took less CPU than this has read no memory to speak of.
MIN_CHILD_CPU_S = 0.02
STALL_MEMORY_S = 60.0
# This much may bring a process near to a limit.
_GROWTH_BYTES = 1 << 20


@dataclass(frozen=True)
class CounterReading:
    """One process's counters, and how they differ from the last tick's."""

    activity: Activity
    usage: Usage
    waits: Waits
    children: frozenset[int]
    faulted: bool = False
    swapped_in: bool = False
    """Whether pages may have come back: a major fault, or a fall in the amount in swap."""
    swap_grew: bool = False
    forked: bool = False
    """Whether a child that shares its memory began, or came and went unseen."""
    fork_may_have_waited: bool = False
    """False if that child has ended with no major fault, and so read nothing that was far."""
    child_ended: bool = False


class ProcessCounters:
    """One target's counters. The dearer ones are read only when the cheap ones have moved."""

    def __init__(self, delays: SwapinDelays) -> None:
        self.readings: dict[Process, CounterReading] = {}
        """The processes that are still alive."""
        self._delays = delays
        self._pressure_s: dict[Path, float] = {}
        self._still_ns: dict[Process, int] = {}
        """Each one's CPU time when its counters last showed nothing new."""

    def read(
        self, processes: Iterable[Process], own_cgroups: Iterable[Path], disk_fault_s: float
    ) -> float:
        """Read every process. Returns the time that the target stalled since the last call.

        `disk_fault_s` is the nominal wait for a page from disk, or 0 if none are sent there.
        """
        readings, delay_s, self._still_ns = {}, 0.0, {}
        children = {pid for reading in self.readings.values() for pid in reading.children}
        for process in processes:
            old = self.readings.get(process)
            try:
                self._still_ns[process] = process.cpu_ns()
                readings[process] = new = self._read(process, old)
            except ProcessLookupError:
                continue
            if old:
                delay_s += _stall_s(old, new, disk_fault_s)
            elif process.pid in children:
                delay_s += _stall_s(replace(new, waits=Waits()), new, disk_fault_s)
        self.readings = readings
        # PSI counts reclaim too, but a swap-in only of a page that the kernel thought in use.
        return max(delay_s, self._pressure(set(own_cgroups)))

    def stand_still(self, *, witnessed: bool) -> bool:
        """Whether, since the last `read`, no page has left or come back and no child has run.

        If it is `witnessed`, any minor fault may have been a page's return. What the kernel takes
        from a process that sleeps shows once that runs, or at the next `read`.
        """
        try:
            for process, old in self.readings.items():
                if (cpu_ns := process.cpu_ns()) == self._still_ns[process]:
                    continue
                changed = process.activity() != old.activity
                if changed and (witnessed or _stirs(old, self._read(process, old))):
                    return False
                self._still_ns[process] = cpu_ns
        except ProcessLookupError:
            return False
        return True

    def _read(self, process: Process, old: CounterReading | None) -> CounterReading:
        process.require_alive()
        activity = process.activity()
        if old is None:
            waits = self._delays.read(process.pid)
            return CounterReading(activity, process.usage(), waits, process.children())
        if activity == old.activity:
            return CounterReading(activity, old.usage, old.waits, old.children)
        usage, waited = process.usage(), activity.major_faults != old.activity.major_faults
        waits = self._delays.read(process.pid) if waited else old.waits
        growth_bytes = usage.swapped_bytes - old.usage.swapped_bytes
        children = process.children()
        ended = activity.children_cpu_s - old.activity.children_cpu_s >= MIN_CHILD_CPU_S
        began = any(map(process.shares_image_with, children - old.children))
        child_waited = activity.children_major_faults != old.activity.children_major_faults
        return CounterReading(
            activity,
            usage,
            waits,
            children,
            faulted=True,
            swapped_in=waited or growth_bytes < 0,
            swap_grew=growth_bytes > 0,
            forked=began or (ended and old.children <= children),
            fork_may_have_waited=began or child_waited,
            child_ended=ended or not old.children <= children,
        )

    def _pressure(self, groups: set[Path]) -> float:
        topmost = cgroups.topmost(groups)
        old, self._pressure_s = self._pressure_s, {c: cgroups.stalled_s(c) for c in topmost}
        return sum(max(0.0, total - old.get(c, total)) for c, total in self._pressure_s.items())


def _stirs(old: CounterReading, new: CounterReading) -> bool:
    grew = new.usage.resident_bytes - old.usage.resident_bytes > _GROWTH_BYTES
    return grew or new.swapped_in or new.swap_grew or new.forked or new.child_ended


def _stall_s(old: CounterReading, new: CounterReading, disk_fault_s: float) -> float:
    if new.waits is old.waits:  # It took no major fault.
        return 0.0
    swapin_s, swapins, io_s, ios = (
        max(b - a, 0) for a, b in zip(old.waits, new.waits, strict=True)
    )
    if not disk_fault_s:
        return swapin_s
    if swapins:
        # The kernel doesn't say which waits were for swap, so each swap-in is taken for one.
        return swapin_s + io_s * min(swapins / max(ios, 1), 1)
    pages = (old.usage.swapped_bytes - new.usage.swapped_bytes) // PAGE_BYTES
    return max(min(new.activity.major_faults - old.activity.major_faults, pages), 0) * disk_fault_s


class StallMeter:
    """A target's stalls, in all and as a share of the last minute or so."""

    def __init__(self) -> None:
        self.total_s = self.share = 0.0
        self._refaulted_bytes = 0

    def add(self, stall_s: float, refaulted_bytes: int, byte_cost_s: float, tick_s: float) -> float:
        """Returns the tick's stall. The running total of refaults shows waits that went unseen."""
        stall_s = max(stall_s, (refaulted_bytes - self._refaulted_bytes) * byte_cost_s)
        self._refaulted_bytes = refaulted_bytes
        self.total_s += stall_s
        self.share += (stall_s - self.share * tick_s) / STALL_MEMORY_S
        return stall_s
