"""When to lay the cells out again. Each time costs the source a moment of blindness."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from damond.kernel import ranges
from damond.kernel.process import Process
from damond.memory.objects import MIN_BLOCK_BYTES, MemoryObject
from damond.targets.scanner import TargetProcesses
from damond_policy.arrays import Floats, Ints
from damond_policy.cells import Cells, grid
from damond_policy.predict.history import History

# A large change is taken up soon, and small ones are gathered.
LARGE_CHANGE_SHARE = 0.05
LARGE_CHANGE_AFTER_S, SMALL_CHANGE_AFTER_S = 8.0, 120.0
USE_REVIEWED_EVERY_S = 60.0


@dataclass(frozen=True, eq=False)
class Watched:
    """One target's cells, and the memory objects that they were laid over."""

    cells: Cells
    objects: Mapping[int, MemoryObject]

    def sights(self) -> Iterator[tuple[Process, Ints, Ints]]:
        """For each living view: its process, the cells that it shows, and their ranges there."""
        for space, part in self.cells.by_space.items():
            cells = self.cells.take(part)
            for view in self.objects[space].views:
                shown = np.flatnonzero(view.shows(cells.start, cells.end))
                if len(shown) and view.process.alive():
                    spans = view.addresses(ranges.of_cells(cells)[shown])
                    yield view.process, part.start + shown, spans

    def own_share(self, objects: Mapping[int, MemoryObject]) -> Floats:
        """How much of each cell is its object's alone, by these objects' surveys."""
        own_bytes = np.zeros(len(self.cells))
        for space, part in self.cells.by_space.items():
            if space in objects:
                spans = ranges.of_cells(self.cells.take(part))
                own_bytes[part] = objects[space].survey.own_bytes_in(spans)
        return (own_bytes / self.cells.size_bytes).clip(0, 1).astype(np.float32)


class Layout:
    """The cells of all targets, within one budget. A target with no memory has no entry."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.targets: Mapping[str, Watched] = {}
        self._laid_s = -math.inf
        self._judged: object = None
        self._change_share = 0.0

    def reset(self, budget: int) -> None:
        """The configuration has changed: take the next change up at once."""
        self.budget, self._laid_s = budget, -math.inf

    def update(
        self,
        found: Mapping[str, TargetProcesses],
        histories: Mapping[str, History],
        now_s: float,
        *,
        force: bool = False,
    ) -> bool:
        """Returns whether `targets` was replaced."""
        age_s = now_s - self._laid_s
        if self.targets and not force and age_s < LARGE_CHANGE_AFTER_S:
            return False
        # Surveys are rare and use shifts slowly. While both stand, so does the verdict on them.
        surveys = [
            (name, owner)
            for name, processes in found.items()
            for owner in processes.objects.values()
        ]
        basis = (surveys, self.budget, now_s // USE_REVIEWED_EVERY_S)
        overdue = self._change_share > 0 and age_s >= SMALL_CHANGE_AFTER_S
        if basis == self._judged and not (force or overdue):
            return False
        self._judged = basis
        proposed = self._propose(found, histories)
        names = proposed.keys() | self.targets.keys()
        shares = [_change_share(self.targets.get(name), proposed.get(name)) for name in names]
        self._change_share = max(shares, default=0.0)
        if not (force or overdue or self._change_share >= LARGE_CHANGE_SHARE):
            return False
        for name, share in zip(names, shares, strict=True):
            if not share:
                proposed[name] = self.targets[name]
        self.targets, self._laid_s, self._change_share = proposed, now_s, 0.0
        return True

    def _propose(
        self, found: Mapping[str, TargetProcesses], histories: Mapping[str, History]
    ) -> dict[str, Watched]:
        sized = [
            (owner.survey.size_bytes, name, space, owner)
            for name, processes in found.items()
            for space, owner in processes.objects.items()
            if owner.survey.size_bytes and owner.process.alive()
        ]
        # Each process takes a cell at least. The smallest give way, so that the rest have several.
        largest = sorted(sized, key=lambda entry: entry[:3], reverse=True)[: self.budget // 2]
        objects: dict[str, dict[int, MemoryObject]] = {}
        for _, name, space, owner in sorted(largest, key=lambda entry: entry[1:3]):
            objects.setdefault(name, {})[space] = owner
        extents = {name: _extents(own) for name, own in objects.items()}
        counts, proposed = grid.share_budget(extents, self.budget), {}
        for name, own in extents.items():
            used = grid.used_cells(histories[name]) if name in histories else own
            cells = grid.lay_out(own, counts[name], used)
            # The ragged end of a mapping isn't worth a cell, and a single page can't be pinned.
            proposed[name] = Watched(cells.take(cells.size_bytes > MIN_BLOCK_BYTES), objects[name])
        return proposed


def _extents(objects: Mapping[int, MemoryObject]) -> Cells:
    parts = [owner.survey.extents for owner in objects.values()]
    start, end = np.concatenate(parts).T
    return Cells(np.repeat(list(objects), [len(part) for part in parts]), start, end)


def _change_share(old: Watched | None, new: Watched | None) -> float:
    """The cells that come or go, as a share of all."""
    if old is None or new is None:
        return 1.0
    shared = old.objects.keys() & new.objects.keys()
    if any(old.objects[space].process is not new.objects[space].process for space in shared):
        return 1.0
    kept = int((new.cells.among(old.cells) >= 0).sum())
    moved = any(old.objects[space].views != new.objects[space].views for space in shared)
    return max(1 - kept / max(len(old.cells), len(new.cells)), moved * LARGE_CHANGE_SHARE)
