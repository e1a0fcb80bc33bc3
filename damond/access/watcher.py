"""Ticks: the access source's counts for every target's cells, about once a second."""

import resource
import time
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from damond.access.layout import Layout, Watched
from damond.access.source import TICK_S, AccessSource, Note, Report
from damond.config.schema import TargetConfig
from damond.kernel.process import Process
from damond.targets.scanner import NO_PROCESSES, ProcessScanner, TargetProcesses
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


class _OwnShare(NamedTuple):
    watched: Watched
    found: TargetProcesses
    share: Floats


class Watcher:
    """Keeps the clock, and the source open while there are targets and aimed at their memory."""

    def __init__(self, sources: Sequence[AccessSource], note: Note) -> None:
        self.sources, self.source = sources, sources[0]
        self.scanner, self.layout = ProcessScanner(), Layout(0)
        self.ticks = self.missed_ticks = 0
        self.holding = self._begun = self._must_watch = False
        self._note, self._last_end_s = note, 0.0
        self._sights: list[str] = []
        """For each entry that the source was given, its target."""
        self._parts: dict[str, slice] = {}
        """Where each target's cells are among those of all,"""
        self._shown: Ints = np.empty(0, np.int64)
        """and which of them each of the source's counts is for."""
        self._own_shares: dict[str, _OwnShare] = {}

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
            self.source.begin([name in still for name in self._sights])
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
        size = sum(len(own.cells) for own in watched.values())
        every = np.full(size, np.nan if self.source.disturbs else 0, np.float32)
        np.fmax.at(every, self._shown, report.counts)
        counts = {name: every[part] for name, part in self._parts.items()}
        return Tick(report.end_s, gap_s / report.ticks, watched, counts, self._update_own_shares())

    def _update_own_shares(self) -> dict[str, Floats]:
        """Surveys are rare, and each array stays the same object between them."""
        known, self._own_shares, every = self._own_shares, {}, self.scanner.found
        for name, watched in self.layout.targets.items():
            old, found = known.get(name), every.get(name, NO_PROCESSES)
            if not (old and old.watched is watched and old.found.objects == found.objects):
                old = _OwnShare(watched, found, watched.own_share(found.among(watched.objects)))
            self._own_shares[name] = old
        return {name: each.share for name, each in self._own_shares.items()}

    def _aim(self, histories: Mapping[str, History]) -> bool:
        """Follow the layout. Returns whether there is anything to watch."""
        now_s = time.monotonic()
        if self.layout.update(self.scanner.found, histories, now_s, force=self._must_watch):
            targets = self.layout.targets
            sights = [(name, *sight) for name, own in targets.items() for sight in own.sights()]
            edges = accumulate((len(own.cells) for own in targets.values()), initial=0)
            self._parts = dict(zip(targets, starmap(slice, pairwise(edges)), strict=True))
            self._sights = [name for name, *_ in sights]
            shown = [self._parts[name].start + cells for name, _, cells, _ in sights]
            self._shown = np.concatenate([self._shown[:0], *shown])
            try:
                self.source.watch([(process, spans) for _, process, _, spans in sights])
            except ProcessLookupError:
                self._must_watch = True
                return False
            self._must_watch, self._last_end_s = False, time.monotonic()
        return bool(self._sights)
