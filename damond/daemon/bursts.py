"""One target's moves that answer a use, rather than foresee it, and their lines in the log."""

from collections import deque
from collections.abc import Collection, Mapping

import numpy as np

from damond.audit.journal import Journal
from damond.memory.bursts import Reaction, Watch
from damond.memory.objects import MemoryObject
from damond.memory.orders import HoldReason
from damond.units import format_size
from damond_policy.cells import Cells
from damond_policy.decide.bursts import BurstDetector, Habits
from damond_policy.engine import Engine
from damond_policy.observation import Feedback
from damond_policy.plan import Plan

# Faults in a cell with less than this far are too few to make a burst.
_MIN_FAR_SHARE = 0.1


class Bursts:
    def __init__(self, name: str, journal: Journal, hold_reason: HoldReason) -> None:
        self.fetched_bytes = 0
        """In all, ahead of bursts."""
        self._name, self._journal, self._hold_reason = name, journal, hold_reason
        self._done = deque[Reaction]()
        self._detector: tuple[Cells, BurstDetector] | None = None

    def watch(
        self,
        engine: Engine,
        told: Feedback,
        plan: Plan,
        objects: Mapping[int, MemoryObject],
        pids: Collection[int],
    ) -> Watch:
        history = engine.history
        if self._detector is None or self._detector[0] is not history.cells:
            self._detector = history.cells, BurstDetector(len(history.cells))
        used_whole = engine.planner.ageing.used_whole(history)
        habits = Habits.of(history, told.far_share > _MIN_FAR_SHARE, used_whole)
        most_bytes = min([engine.settings.move_bytes_per_s, *(r.free_bytes for r in told.rooms)])
        most_bytes -= float(plan.cells.size_bytes[plan.prefetch].sum())
        about = objects, pids, most_bytes, self._hold_reason, self._done
        return Watch(habits, self._detector[1], *about)

    def log(self, time_s: float) -> list[Cells]:
        """Write what was fetched since the last call, and return it."""
        reactions = [self._done.popleft() for _ in range(len(self._done))]
        for each in reactions:
            self.fetched_bytes += int(each.cells.size_bytes.sum())
            self.note("burst", each.cells, each.reason, time_s)
        return [each.cells for each in reactions]

    def note(self, event: str, cells: Cells, why: str, time_s: float) -> None:
        """A line for each run of cells."""
        firsts = np.flatnonzero(~cells.follows)
        runs = cells.space[firsts], cells.start[firsts], cells.end[np.roll(firsts, -1) - 1]
        for space, start, end in np.column_stack(runs).tolist():
            where = {"space": space, "start": start, "end": end}
            reason = f"fetched {format_size(end - start)}: {why}"
            self._journal.audit.event(
                event, target=self._name, time_s=time_s, **where, reason=reason
            )
