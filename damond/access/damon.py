"""DAMON as the access source."""

import math
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack

from damond.access.source import TICK_S, Note, Ranges, Report
from damond.findings import Finding, either
from damond.kernel import ownership
from damond.kernel.damon import Kdamond
from damond_policy.errors import DamondError

MARK_EVERY_S = 0.35
MAX_MISSES_IN_A_ROW = 5
# Someone who stops the kdamond this often in a minute means it.
MAX_STOPS_A_MINUTE = 3


class DamonSource:
    """An `AccessSource`. A tick is one aggregation, and ends when the kdamond ends that."""

    name = "damon"
    disturbs = False
    sample_s = 0.1

    def __init__(self, borrowed: int | None) -> None:
        self.worker_pid: int | None = None
        self._borrowed, self._held = borrowed, ExitStack()
        self._misses_in_a_row, self._stops_s = 0, deque[float](maxlen=MAX_STOPS_A_MINUTE)
        self._last_end_s = self._last_sleeps = 0.0
        self._report: Future[tuple[bool, float, float]]

    def findings(self) -> Iterator[Finding]:
        yield either(
            "kernel",
            "watching",
            # Only root may look further in.
            present := ownership.KDAMONDS.parent.exists(),
            f"Linux {os.uname().release} has DAMON's sysfs interface",
            f"Linux {os.uname().release} has no DAMON sysfs interface",
            "Boot Linux 6.2 or later with CONFIG_DAMON_SYSFS and CONFIG_DAMON_VADDR, "
            "as in Debian 13, Fedora and Arch.",
        )
        if not present or os.geteuid():
            return
        if not os.access(ownership.KDAMONDS / "nr_kdamonds", os.W_OK):
            fix = "Run damond on the host, or mount /sys writable."
            yield Finding("sysfs", "watching", "DAMON's files are read-only here", fix)
        elif taken := ownership.holder(self._borrowed):
            yield Finding("DAMON", "watching", *taken)
        else:
            yield Finding("DAMON", "watching", "DAMON is free")

    def open(self, note: Note) -> None:
        with ExitStack() as stack:
            claim = stack.enter_context(ownership.claimed(self._borrowed))
            self._kdamond, self._note = Kdamond(claim, self.sample_s, TICK_S), note
            # The kernel keeps no report for a late reader, so one is awaited during a tick's work.
            self._waiter = stack.enter_context(ThreadPoolExecutor(1, "damon"))
            self._held = stack.pop_all()

    def close(self) -> None:
        self.worker_pid = None
        self._held.close()

    def watch(self, ranges: Ranges) -> None:
        self._kdamond.pin([(process.pid, spans) for process, spans in ranges])
        self.worker_pid = self._kdamond.pid
        self._last_end_s, self._last_sleeps = time.monotonic(), 0.0

    def begin(self, still: Sequence[bool]) -> None:
        del still
        kdamond = self._kdamond
        self._report = self._waiter.submit(
            lambda: (kdamond.await_report(), time.monotonic(), kdamond.sleeps())
        )

    def collect(self, due_s: float) -> Report:
        while wait([self._report], MARK_EVERY_S).not_done:
            self._kdamond.mark()
        running, end_s, sleeps = self._report.result()
        ticks = aggregations(end_s - self._last_end_s, (sleeps - self._last_sleeps) * self.sample_s)
        self._last_end_s, self._last_sleeps = end_s, sleeps
        if running and (counts := self._kdamond.read_report()) is not None:
            self._misses_in_a_row = 0
            return Report(end_s, counts, ticks)
        self._missed(running, end_s)
        again = not running or self._misses_in_a_row % MAX_MISSES_IN_A_ROW == 0
        return Report(end_s, None, must_watch_again=again)

    def _missed(self, running: bool, now_s: float) -> None:
        self._misses_in_a_row += 1
        if self._misses_in_a_row == MAX_MISSES_IN_A_ROW:
            self._note("reports_missing", "DAMON's reports are incomplete; starting it again")
        if running:
            return
        self._stops_s.append(now_s)
        if len(self._stops_s) == MAX_STOPS_A_MINUTE and now_s - self._stops_s[0] < 60:
            raise DamondError(
                "the kdamond keeps being stopped from outside. "
                "Find what else uses DAMON, then start damond again."
            )
        self._note("kdamond_stopped", "the kdamond was stopped from outside; starting it again")


def aggregations(gap_s: float, slept_s: float) -> int:
    """How many ended between two reports. `slept_s` is a sample's length for each sleep.

    The clock overcounts where a busy host stretches them, and sleeps where DAMON waits for a lock.
    """
    return max(round((gap_s if math.isnan(slept_s) else min(gap_s, slept_s)) / TICK_S), 1)
