"""One source's totals after its warm-up, in memory that doesn't grow with its length."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from damond_policy.arrays import Bools, Floats
from damond_policy.observation import Observation
from damond_policy.plan import Plan
from damond_policy.replay.blocks import Future, TickBlock, TickBlocks
from damond_policy.replay.ledger import Ledger, row_type
from damond_policy.replay.picture import Picture

WARMUP_SHARE = 0.25
_SPACING = 1 + 1 / 512


class ScoredSum:
    """Where the warm-up ends is known only after the last tick, so running totals are marked.

    Marks are spaced by a ratio, and those that can no longer be the end are dropped. Up to 2,048
    even ticks the end is exact; after that it is early by at most 0.05% of the length.
    """

    def __init__(self) -> None:
        self._total: Floats = np.zeros(())
        self._watched_s = 0.0
        self._marks = deque[tuple[float, Floats]]([(0.0, self._total)])

    def add(self, tick_s: float, row: Floats) -> None:
        self._total = self._total + row
        self._watched_s += tick_s
        if self._watched_s > self._marks[-1][0] * _SPACING:
            self._marks.append((self._watched_s, self._total))
        while len(self._marks) > 1 and self._marks[1][0] <= WARMUP_SHARE * self._watched_s:
            self._marks.popleft()

    def scored(self) -> Floats:
        """The sum of the rows after the warm-up."""
        return self._total - self._marks[0][1]


class Account:
    def __init__(self, planners: int, horizon_s: float, picture: Picture | None = None) -> None:
        self._blocks, self._ledger = TickBlocks(planners, horizon_s), Ledger(planners, horizon_s)
        self._type, self._picture = row_type(planners), picture
        self._sum = ScoredSum()
        self._sum.add(0, np.zeros(1, self._type).view(float))

    @property
    def untouched_bytes(self) -> int:
        """Memory that was monitored to the end and never seen accessed."""
        return self._ledger.untouched_bytes

    @property
    def far(self) -> Bools:
        """What is far now, under the first planner."""
        return self._blocks.far

    def add(self, observation: Observation, plans: Sequence[Plan]) -> None:
        """Note a tick, and what each planner decided after it."""
        self._enter(self._blocks.add(observation, plans))

    def finish(self) -> np.ndarray:
        """The sum of the scored ticks: one row of `ledger.row_type`."""
        self._enter(self._blocks.finish())
        return self._sum.scored().view(self._type).reshape(())

    def _enter(self, blocks: Iterable[tuple[TickBlock, Future]]) -> None:
        for block, future in blocks:
            rows, moves = self._ledger.enter(block, future)
            if self._picture:
                self._picture.add(block, rows, moves)
            flat = rows.view(float).reshape(len(rows), -1)
            for tick_s, row in zip(block.covered_s.tolist(), flat, strict=True):
                self._sum.add(tick_s, row)
