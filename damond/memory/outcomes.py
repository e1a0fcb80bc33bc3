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
    tier: str | None = None
    """That the moves went to or came from, as planned."""


@dataclass
class _Open:
    outcome: Outcome
    begun_s: float
    pending: int = 0


def _key(move: Move | Request) -> tuple[float, Kind, str | None]:
    if isinstance(move, Request):
        return move.time_s, move.kind, move.tier.name if move.kind == "reclaim" else None
    planned = move.kind in ("pageout", "sink", "prefetch")
    return move.time_s, move.kind, move.ladder.tiers[move.rung].name if planned else None


class Outcomes:
    def __init__(self) -> None:
        self.moved_bytes = Counter[Kind]()
        """In all."""
        self._byte_s: dict[str | None, float] = {}
        self._open: dict[tuple[float, Kind, str | None], _Open] = {}

    def fetch_bytes_per_s(self, tier: str) -> float:
        """From the queueing of a tick's prefetches to the arrival of the last."""
        return 1 / byte_s if (byte_s := self._byte_s.get(tier)) else math.inf

    def awaits(self, *kinds: Kind) -> bool:
        """Whether a move of these kinds, or else of any, is yet to end."""
        return any(kind in kinds or not kinds for _, kind, _ in self._open)

    def begin(self, move: Move | Request, asked_bytes: int) -> None:
        time_s, kind, tier = key = _key(move)
        found = self._open.setdefault(
            key, _Open(Outcome(time_s, kind, tier=tier), time.monotonic())
        )
        found.outcome.asked_bytes += asked_bytes
        found.pending += 1

    def end(self, move: Move | Request) -> Outcome | None:
        """Returns the outcome if this completes it."""
        found = self._open[key := _key(move)]
        outcome = found.outcome
        self.moved_bytes[move.kind] += move.moved_bytes
        outcome.moved_bytes += move.moved_bytes
        outcome.error = outcome.error or move.error
        found.pending -= 1
        if found.pending:
            return None
        if isinstance(move, Move) and move.kind == "prefetch" and outcome.moved_bytes > STEP_BYTES:
            byte_s = self._byte_s.get(outcome.tier, 0.0)
            off_s = move.ended_s - found.begun_s - outcome.moved_bytes * byte_s
            self._byte_s[outcome.tier] = byte_s + off_s / (outcome.moved_bytes + _SPEED_BYTES)
        return self._open.pop(key).outcome
