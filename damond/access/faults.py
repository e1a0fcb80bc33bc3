"""Faults as the access source, for hosts where DAMON is missing or taken.

A *sentinel* is paged out and read back into the swap cache, where it stays unmapped. Its next use
is a minor fault, and pagemap then shows it as present.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import numpy as np

from damond.access.source import TICK_S, Note, Ranges, Report
from damond.findings import Finding, either
from damond.kernel import moves, ownership, pagemap, ranges, swap
from damond.kernel.files import PAGE_BYTES
from damond.kernel.memory import Memory
from damond.kernel.process import Activity, Process
from damond_policy.arrays import Bools, Floats, Ints

_PLACES = np.array([0.27, 0.77])
"""Where in a cell the sentinels are. Allocators keep their headers at rounder places."""
_QUIET_S, _FREE_USES = 5.0, 2
"""A cell that is used again sooner than the first, more often than the second, is hot."""
_MAX_WAIT_S, _DISK_WAIT_S = 64.0, 600.0
"""A hot cell goes without sentinels for ever longer, up to this. Writing them wears a disk."""


class Sentinels:
    """Those of some cells of one process, a row for each cell."""

    def __init__(self, process: Process, spans: Ints) -> None:
        self.process, self.spans = process, spans
        pages = np.outer(np.diff(spans).ravel() // PAGE_BYTES, _PLACES).astype(np.int64)
        self._pages = spans[:, :1] + pages * PAGE_BYTES
        self._armed = np.zeros(self._pages.shape, bool)
        self._uses, self._armed_s, self._due_s = np.zeros((3, len(spans)))
        self._hot_count = np.zeros(len(spans), np.float32)
        self._activity: Activity | None = None

    def _present(self, which: Bools) -> Bools:
        present = np.zeros_like(which)
        flags = pagemap.read(self.process, ranges.from_pages(self._pages[which]))
        present[which] = pagemap.present(flags)
        return present

    def arm(self, now_s: float, *, still: bool) -> None:
        """If it must stay `still`, only the pages that are absent anyway serve."""
        due = ~self._armed & (self._due_s <= now_s)[:, None]
        if not due.any():
            return
        present, cells = self._present(due), due.any(axis=1)
        if present.any() and not still:
            written_bytes = swap.SwapTotals.read().device_bytes
            moves.page_out(self.process, self._pages[present])
            left = present & ~self._present(present)
            moves.read_ahead(self.process, ranges.from_pages(self._pages[left]))
            present &= ~left
            if swap.SwapTotals.read().device_bytes > written_bytes and not swap.areas()[0].is_zram:
                self._uses[cells & (self._uses > _FREE_USES)] = np.inf
        self._armed |= due & ~present
        self._armed_s[cells], self._hot_count[cells] = now_s, 0
        # Other processes map these, or they may not move now.
        self._due_s[present.any(axis=1)] = now_s + _QUIET_S

    def count(self, now_s: float) -> Floats:
        """The share of each cell's sentinels that were used; NaN where it has none."""
        activity, self._activity = self._activity, self.process.activity()
        used = self._present(self._armed & (activity != self._activity))
        armed, hits = self._armed.sum(axis=1), used.sum(axis=1)
        counts: Floats = (hits / np.where(armed, armed, np.nan)).astype(np.float32)
        counts = np.where(self._hot_count > 0, np.fmax(counts, self._hot_count), counts)
        if (hit := hits > 0).any():
            self._armed &= ~used
            soon = now_s - self._armed_s[hit] <= _QUIET_S
            uses = self._uses[hit] = np.where(soon, self._uses[hit] + 1, 1)
            wait_s = np.exp2((uses - _FREE_USES - 1).clip(max=np.log2(_MAX_WAIT_S)))
            wait_s = np.where(np.isinf(uses), _DISK_WAIT_S, wait_s * (uses > _FREE_USES))
            self._due_s[hit], self._hot_count[hit] = now_s + wait_s, counts[hit]
        return counts


class FaultSource:
    """An `AccessSource`. A cell in constant use counts 1, where DAMON's would count 10."""

    name = "faults"
    disturbs = True
    sample_s = TICK_S
    worker_pid: int | None = None

    def __init__(self) -> None:
        self._held = ExitStack()
        self._watched: list[Sentinels] = []

    def findings(self) -> Iterator[Finding]:
        if taken := ownership.other_damond():
            yield Finding("DAMON", "watching", *taken)
        yield either(
            "faults",
            "watching",
            Memory().host["SwapTotal"],
            "accesses can be seen as faults, on two pages of each cell",
            "there is no swap, which watching by faults needs",
            "Add a swap file or zram.",
        )

    def open(self, note: Note) -> None:
        del note
        ownership.clean_up()
        self._held.enter_context(ownership.locked())

    def close(self) -> None:
        self._watched = []
        self._held.close()

    def watch(self, ranges: Ranges) -> None:
        old = {(each.process, each.spans.tobytes()): each for each in self._watched}
        kept = [old.pop((process, spans.tobytes()), None) for process, spans in ranges]
        self._watched = [each or Sentinels(*new) for each, new in zip(kept, ranges, strict=True)]

    def begin(self, still: Sequence[bool]) -> None:
        for each, stays in zip(self._watched, still, strict=True):
            with suppress(OSError):  # It has gone, or its main thread has.
                each.arm(time.monotonic(), still=stays)

    def collect(self, due_s: float) -> Report:
        """A sentinel keeps what it saw, so a late report misses nothing."""
        time.sleep(max(due_s - time.monotonic(), 0))
        now_s, counts = time.monotonic(), list[Floats]()
        for each in self._watched:
            try:
                counts.append(each.count(now_s))
            except ProcessLookupError:
                counts.append(np.full(len(each.spans), np.nan, np.float32))
        return Report(now_s, np.concatenate(counts))
