"""The last ticks of a stream, kept for replay, so that a trace is read only once."""

import zlib
from collections import deque
from collections.abc import Iterator

import numpy as np

from damond_policy.cells import Cells
from damond_policy.observation import Observation

MAX_TICKS = 4 * 3600
_TICK_BYTES = 250
_CELL_BYTES = 40


class Tail:
    """Up to `MAX_TICKS` ticks, in at most `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._bytes = 0
        self._ticks: deque[tuple[float, float, Cells, bytes, int]] = deque()

    def add(self, observation: Observation) -> None:
        """Take in one tick."""
        cells = observation.cells
        packed = zlib.compress(observation.accesses.astype(np.float32).tobytes(), 1)
        new_layout = not self._ticks or self._ticks[-1][2] is not cells
        size = _TICK_BYTES + len(packed) + new_layout * _CELL_BYTES * len(cells)
        self._ticks.append((observation.time_s, observation.covered_s, cells, packed, size))
        self._bytes += size
        self.trim()

    def trim(self) -> None:
        """Drop the oldest ticks until the rest fit. `max_bytes` may have been lowered."""
        while self._bytes > self.max_bytes or len(self._ticks) > MAX_TICKS:
            self._bytes -= self._ticks.popleft()[-1]

    @property
    def span_s(self) -> tuple[float, float]:
        """The times of the first and the last tick."""
        return (self._ticks[0][0], self._ticks[-1][0]) if self._ticks else (0.0, 0.0)

    def __iter__(self) -> Iterator[Observation]:
        for time_s, covered_s, cells, packed, _ in self._ticks:
            accesses = np.frombuffer(zlib.decompress(packed), np.float32)
            yield Observation(time_s, covered_s, cells, accesses)
