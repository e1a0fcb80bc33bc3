"""Ticks: DAMON's counts for every target's cells, about once a second."""

import math
import resource
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import numpy as np

from damond.access.layout import Layout, Watched
from damond.config.schema import TargetConfig
from damond.kernel import ownership, ranges
from damond.kernel.damon import AGGREGATION_S, Kdamond
from damond.kernel.process import Process
from damond.targets.scanner import ProcessScanner, TargetProcesses
from damond_policy.arrays import Floats
from damond_policy.errors import DamondError
from damond_policy.observation import Observation
from damond_policy.predict.history import History

IDLE_TICK_S = 0.5
MARK_EVERY_S = 0.35
MAX_MISSES_IN_A_ROW = 5
# Someone who stops the kdamond this often in a minute means it.
MAX_STOPS_A_MINUTE = 3


@dataclass(frozen=True)
class Tick:
    """One aggregation. A target that is not in `counts` was not seen, which is not idleness."""

    end_s: float
    """On the monotonic clock, which all processes share and nobody can set."""
    covered_s: float = 0.0
    watched: Mapping[str, Watched] = field(default_factory=dict)
    counts: Mapping[str, Floats] = field(default_factory=dict)
    own_shares: Mapping[str, Floats] = field(default_factory=dict)

    def observation(self, name: str, origin_s: float) -> Observation:
        cells, counts = self.watched[name].cells, self.counts[name]
        time_s = self.end_s - origin_s
        return Observation(time_s, self.covered_s, cells, counts, None, self.own_shares[name])


class Watcher:
    """Holds DAMON while there are targets, and keeps it pinned to their memory."""

    def __init__(self, note: Callable[[str, str], object], borrowed: int | None = None) -> None:
        self.scanner = ProcessScanner()
        self.layout = Layout(0)
        self.ticks = self.missed_ticks = 0
        self.kdamond_pid: int | None = None
        self._note, self._borrowed = note, borrowed
        self._claim = ExitStack()
        self._kdamond: Kdamond | None = None
        # The kernel keeps no report for a late reader, so the next is awaited during a tick's work.
        self._waiter = ThreadPoolExecutor(1, "damon")
        self._report: Future[tuple[bool, float, float]] | None = None
        self._must_pin = False
        self._misses_in_a_row = 0
        self._stops_s = deque[float](maxlen=MAX_STOPS_A_MINUTE)
        self._last_end_s = self._last_aggregations = 0.0
        self._own_shares: dict[str, tuple[object, Floats]] = {}

    @property
    def holding(self) -> bool:
        return self._kdamond is not None

    def hold(self, wanted: bool) -> None:
        """Take DAMON or give it back. If it is someone else's, raise and change nothing."""
        if not wanted:
            self._release()
        elif self._kdamond is None:
            with ExitStack() as stack:
                self._kdamond = Kdamond(stack.enter_context(ownership.claimed(self._borrowed)))
                self._claim = stack.pop_all()

    def follow(
        self, targets: Sequence[TargetConfig], roots: Mapping[str, Process], cells: int
    ) -> None:
        """Watch these targets from now on, with this many cells in all."""
        # Each process that is followed takes five descriptors.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.layout.reset(cells)
        self.scanner.follow(targets, roots)

    def _release(self) -> None:
        if self._report:
            self._report.exception()
        self._report = self._kdamond = self.kdamond_pid = None
        self.layout = Layout(0)
        self._claim.close()

    def close(self) -> None:
        self.scanner.close()
        self._release()
        self._waiter.shutdown()

    def next_tick(self, histories: Mapping[str, History]) -> Tick:
        """Block until an aggregation ends or, with nothing to watch, for a moment.

        `histories` say where each target needs fine cells.
        """
        if self.scanner.failure:
            raise self.scanner.failure
        if self._kdamond and self._report:
            while wait([self._report], MARK_EVERY_S).not_done:
                self._kdamond.mark()
            tick = self._collect(self._kdamond, *self._report.result())
        else:
            time.sleep(IDLE_TICK_S)
            tick = Tick(time.monotonic())
        self._report = None
        if self._kdamond:
            self._request(self._kdamond, histories)
        return tick

    def _collect(self, kdamond: Kdamond, running: bool, end_s: float, made: float) -> Tick:
        gap_s, self._last_end_s = end_s - self._last_end_s, end_s
        count, self._last_aggregations = aggregations(gap_s, made - self._last_aggregations), made
        report = kdamond.read_report() if running else None
        if report is None:
            self._missed(running, end_s)
            return Tick(end_s)
        self._misses_in_a_row, self.ticks = 0, self.ticks + 1
        self.missed_ticks += count - 1
        parts, watched = iter(report), self.layout.targets
        counts = {
            name: np.concatenate([next(parts) for _ in own.members])
            for name, own in watched.items()
        }
        return Tick(end_s, gap_s / count, watched, counts, self._update_own_shares())

    def _update_own_shares(self) -> dict[str, Floats]:
        """Surveys are rare, and each array stays the same object between them."""
        old, self._own_shares, censuses = self._own_shares, {}, self.scanner.censuses
        for name, watched in self.layout.targets.items():
            members = censuses.get(name, TargetProcesses()).among(watched.members)
            basis = watched.cells, [member.surveyed_s for member in members.values()]
            same = name in old and old[name][0] == basis
            self._own_shares[name] = old[name] if same else (basis, watched.own_share(members))
        return {name: share for name, (_, share) in self._own_shares.items()}

    def _missed(self, running: bool, now_s: float) -> None:
        self.missed_ticks += 1
        self._misses_in_a_row += 1
        self._must_pin = not running or self._misses_in_a_row % MAX_MISSES_IN_A_ROW == 0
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

    def _request(self, kdamond: Kdamond, histories: Mapping[str, History]) -> None:
        if self.layout.update(
            self.scanner.censuses, histories, time.monotonic(), force=self._must_pin
        ):
            try:
                kdamond.pin(
                    [
                        (pid, ranges.of_cells(own.cells.take(part)))
                        for own in self.layout.targets.values()
                        for pid, part in own.cells.by_space.items()
                    ]
                )
            except ProcessLookupError:
                self._must_pin = True
                return
            self._must_pin, self._last_end_s = False, time.monotonic()
            self.kdamond_pid, self._last_aggregations = kdamond.pid(), 0.0
        if self.layout.targets:
            self._report = self._waiter.submit(
                lambda: (kdamond.await_report(), time.monotonic(), kdamond.aggregations())
            )


def aggregations(gap_s: float, by_sleeps: float) -> int:
    """How many aggregations ended between two reports. Only the last of them was seen.

    The clock overcounts where a busy host stretches them, and sleeps where DAMON waits for a lock.
    """
    by_clock = gap_s / AGGREGATION_S
    return max(round(by_clock if math.isnan(by_sleeps) else min(by_clock, by_sleeps)), 1)
