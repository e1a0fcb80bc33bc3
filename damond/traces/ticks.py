"""From snapshots at any rate to the engine's ticks of about a second."""

from collections import deque
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Annotated

import msgspec
import numpy as np

from damond.traces.snapshot import Snapshot
from damond_policy.cells.projection import Projector
from damond_policy.observation import Observation
from damond_policy.settings import Settings

TICK_S = 1.0
# What constant use counts in a live tick. One touch counts 1 at any rate, so sums are capped.
_FULL_COUNT = 10
# A longer wait for a snapshot is a gap, however regular, unless the trace's intervals explain it.
_MAX_WATCHED_S = 50.0
_GAP_FACTOR = 1.9
# Tuning at most doubles an interval (damon_feed_loop_next_input), and a kdamond's work adds to it.
_MAX_GROWTH, _OVERRUN = 2.0, 1.25
_MAX_MERGED_SNAPSHOTS = 256
_MAX_MERGED_ROWS = 1 << 19

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=1 << 50)]


class Sizes(msgspec.Struct, array_like=True, frozen=True):
    """What a forecast needs besides accesses. The order of the fields is the recording's."""

    service_bytes: _Bytes = 0
    """The RAM that the target would take with nothing paged out."""
    watched_bytes: _Bytes = 0
    skipped_bytes: Annotated[dict[str, _Bytes], msgspec.Meta(max_length=64)] = {}
    """By cause, as in `status`."""
    own_cgroups: bool = False
    """Whether its cgroups hold nothing else."""
    far_bytes: _Bytes = 0
    """Out of RAM but for `pool_bytes`, whoever moved it."""
    pool_bytes: _Bytes = 0
    host_far_bytes: _Bytes = 0
    host_pool_bytes: _Bytes = 0
    damond_bytes: _Bytes = 0
    uncompressed_bytes: _Bytes = 0
    """The part of `far_bytes` that is in neither zswap nor zram."""
    node_bytes: _Bytes = 0
    """On a slow node, and not in `far_bytes`."""


@dataclass(frozen=True)
class Tick:
    """One observation of one source. Each source needs an engine of its own."""

    source: str
    """A kdamond, or a target of a recording. The name is unique in its trace."""
    observation: Observation
    snapshot_times_s: tuple[float, ...]
    """The times of the snapshots that this tick stands for. The last is the observation's."""
    settings: Settings | None = None
    """In a recording, those that the live engine had at this tick."""
    model_checksum: str | None = None
    state: dict[str, np.ndarray] | None = None
    """In a recording, on a source's first tick: what the live engine was restored from."""
    cut_short: bool = False
    """The trace ended before this tick was due."""
    sizes: Sizes | None = None
    """In a recording, the latest that were read."""


class Ticker:
    """Turns the snapshots of any number of sources into ticks, from the past alone."""

    def __init__(self) -> None:
        self._sources: dict[str, _Source] = {}

    def add(self, snapshot: Snapshot) -> list[Tick]:
        """The ticks that this snapshot completes."""
        if snapshot.source not in self._sources:
            self._sources[snapshot.source] = _Source(snapshot.time_s)
        return self._sources[snapshot.source].add(snapshot)

    def finish(self) -> list[Tick]:
        """The last, short tick of each source that has one."""
        sources = self._sources.values()
        return [replace(tick, cut_short=True) for source in sources for tick in source.flush()]


class _Source:
    def __init__(self, origin_s: float) -> None:
        self._origin_s = origin_s
        self._last_s: float | None = None
        self._tick_s = -np.inf
        self._claimed_s = np.inf
        self._intervals_s: deque[float] = deque(maxlen=5)
        self._projector = Projector()
        self._held: list[Snapshot] = []
        self._held_rows = 0
        self._covered_s = 0.0

    def add(self, snapshot: Snapshot) -> list[Tick]:
        waited_s = np.inf if self._last_s is None else snapshot.time_s - self._last_s
        watched_s = self._watched_s(waited_s, snapshot)
        ticks = self.flush() if waited_s >= TICK_S else []
        self._last_s = snapshot.time_s
        self._held.append(snapshot)
        self._held_rows += len(snapshot.start)
        self._covered_s += watched_s
        if (
            snapshot.time_s + watched_s / 2 >= self._tick_s + TICK_S
            or len(self._held) >= _MAX_MERGED_SNAPSHOTS
            or self._held_rows >= _MAX_MERGED_ROWS
        ):
            ticks += self.flush()
        return ticks

    def _watched_s(self, waited_s: float, snapshot: Snapshot) -> float:
        """How much of the wait for a snapshot it tells about, judged by the waits before it."""
        claimed_s = min(waited_s, snapshot.span_s or np.inf)
        possible_s = _OVERRUN * min(snapshot.longest_s or 0, _MAX_GROWTH * self._claimed_s)
        self._claimed_s = claimed_s or self._claimed_s
        if 0 < claimed_s <= possible_s:
            self._intervals_s.append(claimed_s)
            return claimed_s
        usual_s = median_low(self._intervals_s) if self._intervals_s else None
        if claimed_s > _MAX_WATCHED_S:
            return usual_s or TICK_S
        if claimed_s > 0:
            self._intervals_s.append(claimed_s)
        if usual_s and claimed_s > max(_GAP_FACTOR * usual_s, usual_s + TICK_S / 2):
            return usual_s
        return claimed_s

    def flush(self) -> list[Tick]:
        held, covered_s = self._held, self._covered_s
        if not held:
            return []
        self._held, self._held_rows, self._covered_s, self._tick_s = [], 0, 0.0, held[-1].time_s
        cells, accesses = self._projector.project(held)
        if len(held) > 1 or covered_s < TICK_S / 2:
            np.minimum(accesses, _FULL_COUNT, out=accesses)
        times_s = tuple(each.time_s - self._origin_s for each in held)
        return [Tick(held[0].source, Observation(times_s[-1], covered_s, cells, accesses), times_s)]
