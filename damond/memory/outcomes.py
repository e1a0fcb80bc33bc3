"""Keeping count of a target's moves, from the queue to their end."""

import math
import time
from collections import Counter
from dataclasses import dataclass

from damond.memory.orders import STEP_BYTES, Kind, Move, Request

# A prefetch of this size moves the estimate of their speed halfway. Small ones are all delay.
_SPEED_BYTES = 8 << 20


@dataclass
class Outcome:
    """What became of one tick's moves of one kind."""

    time_s: float
    move: Kind
    asked_bytes: int = 0
    moved_bytes: int = 0
    error: str | None = None


class Outcomes:
    def __init__(self) -> None:
        self.moved_bytes = Counter[Kind]()
        """In all."""
        self._byte_s = 0.0
        self._begun_s: dict[tuple[float, Kind], float] = {}
        self._open: dict[tuple[float, Kind], Outcome] = {}
        self._pending = Counter[tuple[float, Kind]]()

    @property
    def fetch_bytes_per_s(self) -> float:
        """From the queueing of a tick's prefetches to the arrival of the last."""
        return 1 / self._byte_s if self._byte_s else math.inf

    def awaits(self, *kinds: Kind) -> bool:
        """Whether a move of these kinds, or else of any, is yet to end."""
        return any(kind in kinds or not kinds for _, kind in self._open)

    def begin(self, move: Move | Request, asked_bytes: int) -> None:
        key = move.time_s, move.kind
        self._open.setdefault(key, Outcome(*key)).asked_bytes += asked_bytes
        self._pending[key] += 1
        self._begun_s.setdefault(key, time.monotonic())

    def end(self, move: Move | Request) -> Outcome | None:
        """Returns the outcome if this completes it."""
        outcome = self._open[key := (move.time_s, move.kind)]
        self.moved_bytes[move.kind] += move.moved_bytes
        outcome.moved_bytes += move.moved_bytes
        outcome.error = outcome.error or move.error
        self._pending -= Counter([key])
        if key in self._pending:
            return None
        begun_s, size_bytes = self._begun_s.pop(key), outcome.moved_bytes
        if isinstance(move, Move) and move.kind == "prefetch" and size_bytes > STEP_BYTES:
            off_s = move.ended_s - begun_s - size_bytes * self._byte_s
            self._byte_s += off_s / (size_bytes + _SPEED_BYTES)
        return self._open.pop(key)
