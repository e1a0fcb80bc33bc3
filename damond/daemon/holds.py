"""Why a target's memory may not move."""

from collections.abc import Set

from damond.audit.journal import Journal
from damond.daemon.controls import Controls
from damond.memory.orders import OUTWARD, Kind
from damond_policy.durations import duration_text
from damond_policy.settings import MAX_HORIZON_S

MISSING_TICKS = "most ticks are missed; give damond more CPU"
# Without spare CPU, prefetches come late, and memory that is due back soon would only refault.
STARVED_IDLE_S = MAX_HORIZON_S
STARVED = (
    "the host has no CPU to spare, so only memory that should stay idle for "
    f"{duration_text(STARVED_IDLE_S)} is paged out"
)


class Holds:
    """The loop sets the attributes. The mover's thread calls `reason`, and sees nothing else."""

    def __init__(self, name: str, controls: Controls, journal: Journal) -> None:
        self.retired = self.dry_run = self.missing_ticks = False
        self.by_space: dict[int, str] = {}
        """Why nothing of an address space may be paged out now."""
        self._name, self._controls, self._journal = name, controls, journal

    @property
    def paused(self) -> bool:
        return self._controls.paused(self._name)

    def reason(self, kind: Kind) -> str | None:
        """Why a move may not be made now, whatever held when it was queued."""
        if self.retired:
            return "the target was removed"
        if kind == "restore":
            return None if self._name in self._controls.restoring else "the restore was called off"
        if self.paused:
            return "paused"
        if self.dry_run:
            return "it is now a dry run"
        if kind not in OUTWARD:
            return None
        return self._journal.audit.problem or (MISSING_TICKS if self.missing_ticks else None)

    def update(self, by_space: dict[int, str], spaces: Set[int]) -> None:
        """Take this tick's holds on some of `spaces`, and log what has changed."""
        if problem := self._journal.audit.problem:
            by_space = dict.fromkeys(spaces, problem)
        old, self.by_space = set(self.by_space.values()), by_space
        for why in sorted(set(by_space.values()) - old):
            part = "" if by_space.keys() >= spaces else " for part of it"
            self._journal.note("held", f"paging out stops{part}: {why}", self._name)
        if old and not by_space:
            self._journal.note("released", "paging out resumes", self._name)
