"""Keeping count of a target's moves, from the queue to their end."""

from collections import Counter
from dataclasses import dataclass

from damond.memory.orders import Kind, Move, Request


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
        self._open: dict[tuple[float, Kind], Outcome] = {}
        self._pending = Counter[tuple[float, Kind]]()

    def awaits(self, *kinds: Kind) -> bool:
        """Whether a move of these kinds, or else of any, is yet to end."""
        return any(kind in kinds or not kinds for _, kind in self._open)

    def begin(self, move: Move | Request, asked_bytes: int) -> None:
        key = move.time_s, move.kind
        self._open.setdefault(key, Outcome(*key)).asked_bytes += asked_bytes
        self._pending[key] += 1

    def end(self, move: Move | Request) -> Outcome | None:
        """Returns the outcome if this completes it."""
        outcome = self._open[key := (move.time_s, move.kind)]
        self.moved_bytes[move.kind] += move.moved_bytes
        outcome.moved_bytes += move.moved_bytes
        outcome.error = outcome.error or move.error
        self._pending -= Counter([key])
        return None if key in self._pending else self._open.pop(key)
