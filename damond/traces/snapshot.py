"""What every reader of DAMON's formats yields, and the limits that they share."""

from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Bools, Ints
from damond_policy.cells.projection import MAX_ADDRESS, MAX_SPACES, Regions

MAX_REGIONS = 1 << 18
"""In one snapshot. DAMON's default limit is 1,000."""
MAX_SOURCES = 256
MAX_TIME_S = 1e11


class TraceError(Exception):
    """The input is damaged or past a limit. The message names the place, but not the file."""


@dataclass(frozen=True, eq=False)
class Snapshot(Regions):
    """One aggregation of one source, with all of its targets."""

    source: str
    time_s: float
    """When the aggregation ended, on the trace's own clock."""
    span_s: float | None = None
    """How long it took, where the trace says so."""
    longest_s: float | None = None
    """The longest that DAMON's intervals, tuned or fixed, let it take, where the trace has them."""


class Remarks:
    """Plain sentences about a trace. Of each kind, the first is kept and the rest are counted."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._counts: dict[str, int] = {}

    def add(self, kind: str, sentence: str) -> None:
        self._first.setdefault(kind, sentence)
        self._counts[kind] = self._counts.get(kind, 0) + 1

    def add_once(self, sentence: str) -> None:
        self._first[sentence] = sentence

    def cut_off(self, place: str) -> None:
        self._first.setdefault("cut", f"The last snapshot is cut off at {place} and was dropped.")

    def sentences(self) -> list[str]:
        return [
            f"{sentence} That happened {count:,} times in all."
            if (count := self._counts.get(kind, 1)) > 1
            else sentence
            for kind, sentence in self._first.items()
        ]


class Aggregations:
    """Joins the targets of one kdamond, which traces list one after another, into snapshots."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.time_s = -np.inf
        self._added_s = -np.inf
        self._lengths_s: tuple[float | None, float | None] = None, None
        self._spaces: dict[int | None, int] = {}
        self._taken = np.zeros(MAX_SPACES, bool)
        self._targets: dict[int, tuple[Ints, ...]] = {}

    def continued_by(self, target: int | None, time_s: float) -> bool:
        """Whether a target's rows belong to the snapshot that is being put together."""
        space = self._space_of(target)
        # An aggregation lists its targets at once and in order, but old ids don't tell the order.
        patience_s = 0.25 if space > next(reversed(self._targets), space) else 0.005
        return space not in self._targets and time_s <= self._added_s + patience_s

    def add(
        self,
        target: int | None,
        time_s: float,
        rows: tuple[Ints, ...],
        span_s: float | None = None,
        longest_s: float | None = None,
    ) -> list[Snapshot]:
        """Take one target's start, end and count arrays. Returns the snapshot that this ends."""
        ended = [] if self.continued_by(target, time_s) else self.flush()
        if not self._targets:
            self.time_s, self._lengths_s = max(time_s, self.time_s), (span_s, longest_s)
        self._targets[self._spaces[target]] = rows
        self._added_s = time_s
        return ended

    def flush(self) -> list[Snapshot]:
        targets, self._targets = self._targets, {}
        if not targets:
            return []
        if len(targets) == 1:
            ((only, (start, end, accesses)),) = targets.items()
            space = np.full(len(start), only)
        else:
            order = sorted(targets)
            space = np.repeat(order, [len(targets[each][0]) for each in order])
            start, end, accesses = map(np.concatenate, zip(*map(targets.get, order), strict=True))
        limit_regions(len(start), f"time {self.time_s:.6f}")
        return [Snapshot(space, start, end, accesses, self.source, self.time_s, *self._lengths_s)]

    def _space_of(self, target: int | None) -> int:
        """Before Linux 5.18 a target's id was a pid or a kernel pointer: those get numbers."""
        if target not in self._spaces:
            if self._taken.all():
                raise TraceError(f"{self.source} has more than {MAX_SPACES:,} targets.")
            fits = target is not None and 0 <= target < MAX_SPACES and not self._taken[target]
            self._spaces[target] = target if target and fits else int(self._taken.argmin())
            self._taken[self._spaces[target]] = True
        return self._spaces[target]


def _impossible(start: Ints, end: Ints, accesses: Ints) -> Bools:
    return ((start | accesses) < 0) | (start >= end) | (end > MAX_ADDRESS)


def all_in_order(rows: tuple[Ints, ...], firsts: list[int]) -> bool:
    """Whether `in_order` would leave each snapshot as it is. They begin at the rows `firsts`."""
    start, end, _ = rows
    steps_back = (start[1:] < end[:-1]).nonzero()[0] + 1
    return not _impossible(*rows).any() and set(firsts).issuperset(steps_back.tolist())


def in_order(rows: tuple[Ints, ...], name: str, remarks: Remarks) -> tuple[Ints, ...] | None:
    """Start, end and count arrays sorted by address, or None if they make no snapshot."""
    start, end, accesses = rows
    if len(start) <= 1 and not end.any():
        # damo pads a lone snapshot with another, whose one region is empty.
        return None
    if np.count_nonzero(_impossible(*rows)):
        raise TraceError(f"{name} has an impossible address or count.")
    if np.count_nonzero(start[1:] < end[:-1]):
        order = start.argsort()
        start, end, accesses = start[order], end[order], accesses[order]
        if (start[1:] < end[:-1]).any():
            # damo mixes up snapshots when events are lost or two kdamonds write at once.
            remarks.add("overlap", f"{name} has overlapping regions and was dropped.")
            return None
    return start, end, accesses


def limit_regions(count: int, place: str) -> None:
    if count > MAX_REGIONS:
        raise TraceError(f"{place}: a snapshot has more than {MAX_REGIONS:,} regions.")


def limit_sources(count: int, place: str) -> None:
    if count > MAX_SOURCES:
        raise TraceError(f"{place}: the trace has more than {MAX_SOURCES:,} kdamonds.")
