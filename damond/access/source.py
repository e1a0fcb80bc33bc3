"""The seam for seeing accesses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from damond.findings import Finding
from damond.kernel.process import Process
from damond_policy.arrays import Floats, Ints

TICK_S = 1.0

Note = Callable[[str, str], object]
"""Takes an event's name and its reason."""
Ranges = Sequence[tuple[Process, Ints]]
"""Processes, each with the (start, end) addresses of its cells."""


@dataclass(frozen=True)
class Report:
    end_s: float
    """On the monotonic clock."""
    counts: Floats | None
    """Each cell's count or NaN, one process after another. None if the tick went unseen."""
    ticks: int = 1
    """How many have ended since the last report. Only the last of them was seen."""
    must_watch_again: bool = False


class AccessSource(Protocol):
    """Counts the samples of a tick that find a cell used.

    Touching a share of a cell's pages once must count as that share, on average.
    """

    name: str
    disturbs: bool
    """Whether it must move a few pages to see anything."""
    sample_s: float
    """The time from one sample to the next, and so the least for which a use can count 1."""
    worker_pid: int | None
    """A kernel thread that works for it, whose CPU time is part of damond's cost."""

    def findings(self) -> Iterator[Finding]:
        """Whether this host can do it. Changes nothing."""

    def open(self, note: Note) -> None:
        """Take what it needs. If that is someone else's, raise and change nothing."""

    def close(self) -> None:
        """Leave the host as it was found. It may be opened again."""

    def watch(self, ranges: Ranges) -> None:
        """Count in these cells from now on. Raises ProcessLookupError if a pid has gone."""

    def begin(self, still: Sequence[bool]) -> None:
        """Start on the next tick. `still` says of each process that none of its pages may move."""

    def collect(self, due_s: float) -> Report:
        """Block until that tick ends, as near to `due_s` as the source can manage."""
