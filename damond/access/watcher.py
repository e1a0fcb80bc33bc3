"""Ticks: the access source's counts for every target's cells, about once a second."""

import resource
import time
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from damond.access.layout import Layout, Watched
from damond.access.source import TICK_S, AccessSource, Note, Report
from damond.config.schema import TargetConfig
from damond.kernel.process import Process
from damond.targets.scanner import ProcessScanner, TargetProcesses
from damond_policy.arrays import Floats, Ints
from damond_policy.errors import DamondError
from damond_policy.observation import Observation
from damond_policy.predict.history import History

IDLE_TICK_S = 0.5


@dataclass(frozen=True)
class Tick:
    """A target that is not in `counts` was not seen, which is not idleness."""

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
    """Keeps the clock, and the source open while there are targets and aimed at their memory."""

    def __init__(self, sources: Sequence[AccessSource], note: Note) -> None:
        self.sources, self.source = sources, sources[0]
        self.scanner, self.layout = ProcessScanner(), Layout(0)
        self.ticks = self.missed_ticks = 0
        self.holding = self._begun = self._must_watch = False
        self._note, self._last_end_s = note, 0.0
        self._sights: list[tuple[str, Ints]] = []
        """For each entry that the source was given, the target and the cells that it shows."""
        self._own_shares: dict[str, tuple[object, Floats]] = {}

    def hold(self, wanted: bool) -> None:
        """Open or close the source. If it is someone else's, raise and change nothing."""
        if not wanted:
            self.layout, self._sights, self._begun = Layout(0), [], False
            self.source.close()
        elif not self.holding:
            self.source = self._open()
        self.holding = wanted

    def _open(self) -> AccessSource:
        *preferred, last = self.sources
        for source in preferred:
            if not any(finding.fix for finding in source.findings()):
                try:
                    source.open(self._note)
                except DamondError as error:  # Some lacks show only inside a kdamond.
                    self._note("source", str(error))
                else:
                    return source
        last.open(self._note)
        return last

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

    def close(self) -> None:
        self.scanner.close()
        self.hold(False)

    def next_tick(self, histories: Mapping[str, History], still: Container[str] = ()) -> Tick:
        """Block until a tick ends or, with nothing to watch, for a moment.

        `histories` say where each target needs fine cells. No page of those in `still` may move.
        """
        if self.scanner.failure:
            raise self.scanner.failure
        if self._begun:
            tick = self._tick(self.source.collect(self._last_end_s + TICK_S))
        else:
            time.sleep(IDLE_TICK_S)
            tick = Tick(time.monotonic())
        self._begun = self.holding and self._aim(histories)
        if self._begun:
            self.source.begin([name in still for name, _ in self._sights])
        return tick

    def _tick(self, report: Report) -> Tick:
        gap_s, self._last_end_s = report.end_s - self._last_end_s, report.end_s
        self._must_watch = report.must_watch_again
        if report.counts is None:
            self.missed_ticks += 1
            return Tick(report.end_s)
        self.ticks += 1
        self.missed_ticks += report.ticks - 1
        watched = self.layout.targets
        counts = {
            name: np.full(len(own.cells), np.nan if self.source.disturbs else 0, np.float32)
            for name, own in watched.items()
        }
        for (name, cells), seen in zip(self._sights, report.counts, strict=True):
            counts[name][cells] = np.fmax(counts[name][cells], seen)
        return Tick(report.end_s, gap_s / report.ticks, watched, counts, self._update_own_shares())

    def _update_own_shares(self) -> dict[str, Floats]:
        """Surveys are rare, and each array stays the same object between them."""
        old, self._own_shares, found = self._own_shares, {}, self.scanner.found
        for name, watched in self.layout.targets.items():
            objects = found.get(name, TargetProcesses()).among(watched.objects)
            same = name in old and old[name][0] == (watched, objects)
            share = old[name][1] if same else watched.own_share(objects)
            self._own_shares[name] = (watched, objects), share
        return {name: share for name, (_, share) in self._own_shares.items()}

    def _aim(self, histories: Mapping[str, History]) -> bool:
        """Follow the layout. Returns whether there is anything to watch."""
        now_s = time.monotonic()
        if self.layout.update(self.scanner.found, histories, now_s, force=self._must_watch):
            targets = self.layout.targets
            sights = [(name, *sight) for name, own in targets.items() for sight in own.sights()]
            self._sights = [(name, cells) for name, _, cells, _ in sights]
            try:
                self.source.watch([(process, spans) for _, process, _, spans in sights])
            except ProcessLookupError:
                self._must_watch = True
                return False
            self._must_watch, self._last_end_s = False, time.monotonic()
        return bool(self._sights)
