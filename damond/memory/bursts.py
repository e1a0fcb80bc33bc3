"""Fetching ahead of a burst from disk, on a thread that sleeps until a target waits for one."""

import os
import select
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from damond import spaces
from damond.kernel import numa, ranges
from damond.kernel.major_faults import MajorFaults
from damond.memory.objects import MemoryObject
from damond.memory.orders import HoldReason
from damond_policy.arrays import Ints
from damond_policy.cells import Cells
from damond_policy.decide.bursts import BurstDetector, Habits

# Between looks, so that a flood of faults is taken in batches. Others' faults are in no hurry.
_OURS_REST_S, _OTHERS_REST_S = 0.002, 0.02


@dataclass(frozen=True)
class Reaction:
    """Cells that were fetched, for the audit log."""

    cells: Cells
    reason: str


@dataclass
class Watch:
    """What one tick leaves for the thread."""

    habits: Habits
    detector: BurstDetector
    objects: Mapping[int, MemoryObject]
    pids: Collection[int]
    allowed_bytes: float
    """What is left of the room, and of the move rate."""
    hold_reason: HoldReason
    done: deque[Reaction]

    def cells_of(self, pids: Ints, addresses: Ints) -> Ints:
        """Each fault's cell, or -1. Forks map shared memory where their parent does."""
        cells, found = self.habits.cells, np.full(len(pids), -1)
        ours = np.isin(pids, list(self.pids))
        faulting = set(pids[ours].tolist())
        for space, owner in self.objects.items() if faulting else ():
            if spaces.is_process(space) and space not in faulting:
                continue
            part = cells.by_space[space]
            for view in owner.views:
                places = addresses - view.start + view.offset
                index = (part.start + cells.end[part].searchsorted(places, "right")).clip(
                    max=part.stop - 1
                )
                inside = (cells.start[index] <= places) & (places < cells.end[index])
                inside &= (pids == space) if spaces.is_process(space) else ours
                np.copyto(found, index, where=inside & view.shows(places, places + 1))
        return found

    def react(self, faults: Ints) -> bool:
        """Returns whether any of the faults were this target's."""
        pids, times_ns, addresses = faults
        index = self.cells_of(pids, addresses)
        if not (ours := index >= 0).any() or self.hold_reason("prefetch"):
            return False
        seen = index[ours], addresses[ours], times_ns[ours] / 1e9
        if burst := self.detector.notice(self.habits, *seen, self.allowed_bytes):
            cells = self.habits.cells.take(burst.cells)
            self.allowed_bytes -= cells.size_bytes.sum()
            self.done.append(Reaction(self.habits.cells.take(np.sort(burst.cells)), burst.reason))
            for run in np.split(np.arange(len(cells)), np.flatnonzero(np.diff(cells.space)) + 1):
                if owner := self.objects.get(int(cells.space[run[0]])):
                    spans = ranges.of_cells(cells.take(run))
                    with suppress(OSError), numa.faulting_as(owner.process):
                        owner.begin_fetch(ranges.intersection(spans, owner.survey.extents))
        return True


class BurstWatcher:
    """The loop's thread calls it. The pages only go as far as the swap cache, so the program's own
    minor faults still show which of them it used."""

    def __init__(self) -> None:
        self.refused = False
        """Whether the kernel won't show the faults."""
        self.failure: BaseException | None = None
        self._watches: Mapping[str, Watch] = {}
        self._running: tuple[threading.Thread, int] | None = None

    def watch(self, watches: Mapping[str, Watch]) -> None:
        """These targets, and no others. With none, the kernel's events are off too."""
        self._watches = watches
        if not watches:
            self.refused = False
            self.close()
        elif not (self._running or self.refused):
            try:
                faults, stop = MajorFaults(), os.eventfd(0)
            except OSError:
                self.refused = True
                return
            thread = threading.Thread(None, self._run, "bursts", (faults, stop), daemon=True)
            self._running = thread, stop
            thread.start()

    def close(self) -> None:
        if self._running:
            (thread, stop), self._running = self._running, None
            os.eventfd_write(stop, 1)
            thread.join(timeout=5)

    def _run(self, faults: MajorFaults, stop: int) -> None:
        poll = select.poll()
        for descriptor in (stop, *faults.descriptors):
            poll.register(descriptor, select.POLLIN)
        try:
            while stop not in dict(poll.poll()):
                found = faults.read()
                ours = [watch.react(found) for watch in self._watches.values()]
                time.sleep(_OURS_REST_S if any(ours) else _OTHERS_REST_S)
            os.close(stop)
        except BaseException as error:
            self.failure = error
        finally:
            faults.close()
