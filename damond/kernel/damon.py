"""A kdamond pinned to fixed ranges, and its access counts through sysfs."""

import ctypes
import errno
import math
import mmap
import os
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from damond.kernel import files, ranges
from damond.kernel.damon_report import Groups, best_order
from damond.kernel.files import PAGE_BYTES
from damond.kernel.ownership import Claim, load, store
from damond_policy.arrays import Floats, Ints, count_from
from damond_policy.errors import DamondError

Layout = Sequence[tuple[int, Ints]]
"""Pids, each with the ranges to watch in it."""

_SPARE_SLOTS = 0.1

_libc = ctypes.CDLL(None)


class _Marker:
    """A page of our own that DAMON finds accessed in every aggregation.

    Each reported region costs a sysfs folder, so only accessed ones are asked for. But a report
    doesn't say whose a region is, and Linux 6.12 sits out a timeout if there is none to report.
    A target with just this page, after each group of processes, settles both.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._page = mmap.mmap(-1, PAGE_BYTES)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._page))

    def touch(self) -> None:
        # DAMON clears the accessed bit without flushing the TLB, so a plain write may not set it.
        with self._lock:
            for protection in (0, mmap.PROT_READ | mmap.PROT_WRITE):
                where = ctypes.c_void_p(self.address), ctypes.c_size_t(PAGE_BYTES)
                _libc.mprotect(*where, protection)
            self._page[0] = 1
        # It sees only pages on an LRU list, and this advice drains the queue for those.
        self._page.madvise(mmap.MADV_WILLNEED)


class Kdamond:
    """Counts accesses to fixed ranges. Its one scheme only reports, so it can do no harm."""

    def __init__(self, claim: Claim, sample_s: float, aggregation_s: float) -> None:
        self._claim = claim
        self._context = claim.folder / "contexts/0"
        self._marker = _Marker()
        self._written: list[tuple[int, Ints]] = []
        self._slot_count, self._slots = 0, dict[tuple[int, int], int]()
        self._groups: Groups
        self._places: Ints
        """Where each range that was asked for is, among those of all slots."""
        self.pid: int | None = None
        """The kernel thread's. Each new layout has a new one."""
        _require("fvaddr" in (load(self._context / "avail_operations") or ""), "watch processes")
        most = 2**32 - 1
        for name, value in {
            "operations": "fvaddr",
            "monitoring_attrs/intervals/sample_us": round(sample_s * 1e6),
            "monitoring_attrs/intervals/aggr_us": round(aggregation_s * 1e6),
            "monitoring_attrs/nr_regions/min": 3,
            "schemes/nr_schemes": 1,
            "schemes/0/action": "stat",
            "schemes/0/access_pattern/sz/max": 2**63,
            "schemes/0/access_pattern/nr_accesses/min": 1,
            "schemes/0/access_pattern/nr_accesses/max": most,
            "schemes/0/access_pattern/age/max": most,
        }.items():
            store(self._context / name, value)
        _require((self._context / "schemes/0/tried_regions").exists(), "report its regions")

    def _require_ours(self) -> None:
        if not self._claim.holds():
            raise DamondError(
                "another tool has taken DAMON over. Stop it, then start damond again."
            )

    def running(self) -> bool:
        self._require_ours()
        return self._claim.running()

    def pin(self, layout: Layout) -> None:
        """Watch these ranges from now on. Raises ProcessLookupError if a pid has gone."""
        self._require_ours()
        slots = self._in_slots(layout)
        self._groups = Groups([spans for _, spans in slots])
        sizes, used = np.array([len(spans) for _, spans in slots]), list(self._slots.values())
        self._places = count_from((sizes.cumsum() - sizes)[used], sizes[used])
        marker = self._marker.address + ranges.from_pairs([(0, PAGE_BYTES)])
        targets = []
        for (pid, spans), ends in zip(slots, self._groups.ends, strict=True):
            # DAMON merges only regions that touch, and splits none while it is at its maximum. So
            # regions that stop a page short stay as they are, whatever their sizes.
            targets += [(pid, spans - np.array([0, PAGE_BYTES])), (os.getpid(), marker[:ends])]
        self._write_targets(targets)
        count = sum(len(spans) for _, spans in targets)
        store(self._context / "monitoring_attrs/nr_regions/max", max(count, 3))
        # `commit` would stretch the old regions instead of taking the new ones.
        self._claim.stop()
        self.pid = None
        if not layout:
            return
        try:
            store(self._claim.folder / "state", "on")
        except OSError as error:
            if error.errno == errno.EINVAL and not all(_exists(pid) for pid, _ in layout):
                raise ProcessLookupError from None
            raise DamondError(
                f"DAMON did not start: {error.strerror}. Run: damond doctor"
            ) from None
        self.pid = max(int(load(self._claim.folder / "pid") or 0), 0) or None

    def _in_slots(self, layout: Layout) -> Layout:
        """Changing their number rewrites every target, so among many a newcomer fills a gap."""
        seen, count = Counter[int](), self._slot_count
        keys = []
        for pid, _ in layout:
            seen[pid] += 1
            keys.append((pid, seen[pid]))
        if not len(keys) <= count <= len(keys) * (1 + 2 * _SPARE_SLOTS):
            count = self._slot_count = int(len(keys) * (1 + _SPARE_SLOTS))
            order = best_order([spans for _, spans in layout])
            self._slots = {keys[number]: slot for slot, number in enumerate(order)}
        free = iter(sorted(set(range(count)) - set(map(self._slots.get, keys))))
        self._slots = {key: self._slots[key] if key in self._slots else next(free) for key in keys}
        slots = [(os.getpid(), ranges.from_pairs([]))] * max(count, 1)
        for slot, entry in zip(self._slots.values(), layout, strict=True):
            slots[slot] = entry
        return slots

    def _write_targets(self, targets: list[tuple[int, Ints]]) -> None:
        """Write what differs from last time. A running kdamond doesn't look at these files."""
        if len(targets) != len(self._written):
            store(self._context / "targets/nr_targets", len(targets))
            self._written = [(0, ranges.from_pairs([]))] * len(targets)
        for number, (pid, spans) in enumerate(targets):
            folder = self._context / f"targets/{number}"
            old_pid, old = self._written[number]
            if pid != old_pid:
                store(folder / "pid_target", pid)
            if len(spans) != len(old):
                store(folder / "regions/nr_regions", len(spans))
                old = np.zeros_like(spans)
            for region, side in np.argwhere(spans != old).tolist():
                name = f"{folder}/regions/{region}/{'end' if side else 'start'}"
                files.write(name, spans[region, side])
        self._written = targets

    def mark(self) -> None:
        """Call it in the midst of each aggregation too.

        As one ends, the kdamond clears accessed bits, the marker's last, and that can undo a touch.
        """
        self._marker.touch()

    def sleeps(self) -> float:
        """How often the kdamond has slept: at least once for each sample. NaN if unknown."""
        status = files.setting(f"/proc/{self.pid}/status")
        return files.counter(status.encode(), b"voluntary_ctxt_switches:") if status else math.nan

    def await_report(self) -> bool:
        """Block until the current aggregation ends. Returns False if the kdamond has stopped."""
        self.mark()
        try:
            store(self._claim.folder / "state", "update_schemes_tried_regions")
        except OSError:
            if self.running():
                raise
        return self.running()

    def read_report(self) -> Floats | None:
        """The count of each range that was pinned. None if the report is missing or incomplete."""
        marker = self._marker.address
        try:
            start, count = _read_regions(self._context / "schemes/0/tried_regions", marker)
        except OSError:  # Someone else asked for a report, which removed this one.
            return None
        counts = self._groups.counts(start, count, marker)
        return None if counts is None else counts[self._places]


def _require(present: bool, ability: str) -> None:
    """These show only inside a kdamond's folder, so `doctor` can't look without making one."""
    if not present:
        raise DamondError(
            f"this kernel's DAMON can't {ability}. Boot Linux 6.2 or later with CONFIG_DAMON_VADDR."
        )


def _exists(pid: int) -> bool:
    return Path(f"/proc/{pid}").exists()


def _read_regions(path: Path, marker: int) -> tuple[Ints, Ints]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # The folders' numbers may have gaps.
        names = sorted(filter(str.isdigit, os.listdir(folder)), key=int)  # noqa: PTH208
        start = [int(files.read(f"{name}/start", folder)) for name in names]
        count = [
            0 if at == marker else int(files.read(f"{name}/nr_accesses", folder))
            for name, at in zip(names, start, strict=True)
        ]
    finally:
        os.close(folder)
    return np.array(start, np.int64), np.array(count, np.int64)
