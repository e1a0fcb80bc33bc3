"""Remembering the blocks that a tier refused."""

import math

import numpy as np

from damond_policy.arrays import Ints

FIRST_RETRY_S = 3600.0


class Incompressible:
    """One process's blocks that didn't compress. Each is tried again after twice the last wait."""

    def __init__(self) -> None:
        self._waits: dict[int, tuple[float, float]] = {}
        self._blocks: Ints = np.empty(0, np.int64)
        self._review_s = math.inf

    def add(self, blocks: list[int], now_s: float) -> None:
        for block in blocks:
            wait_s = 2 * self._waits[block][1] if block in self._waits else FIRST_RETRY_S
            self._waits[block] = now_s + wait_s, wait_s
            self._review_s = -math.inf

    def blocks(self, now_s: float) -> Ints:
        """The ascending numbers of the blocks to leave alone."""
        if now_s >= self._review_s:
            ends_s = {block: end_s for block, (end_s, _) in self._waits.items() if end_s > now_s}
            self._blocks = np.array(sorted(ends_s), np.int64)
            self._review_s = min(ends_s.values(), default=math.inf)
        return self._blocks
