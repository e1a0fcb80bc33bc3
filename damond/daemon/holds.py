"""Why a target's memory may not move."""

from collections.abc import Set

from damond.audit.journal import Journal
from damond.daemon.controls import Controls
from damond.memory.mover import Kind

MISSING_TICKS = "most ticks are missed; give damond more CPU"


class Holds:
    """The loop sets the attributes. The mover's thread calls `reason`, and sees nothing else."""

    def __init__(self, name: str, controls: Controls, journal: Journal) -> None:
        self.retired = self.dry_run = self.missing_ticks = False
        self.by_pid: dict[int, str] = {}
        """Why nothing of a process may be paged out now."""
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
        if kind != "pageout":
            return None
        return self._journal.audit.problem or (MISSING_TICKS if self.missing_ticks else None)

    def update(self, by_pid: dict[int, str], pids: Set[int]) -> None:
        """Take this tick's holds on some of `pids`, and log what has changed."""
        if problem := self._journal.audit.problem:
            by_pid = dict.fromkeys(pids, problem)
        old, self.by_pid = set(self.by_pid.values()), by_pid
        for why in sorted(set(by_pid.values()) - old):
            part = "" if by_pid.keys() >= pids else " for part of it"
            self._journal.note("held", f"paging out stops{part}: {why}", self._name)
        if old and not by_pid:
            self._journal.note("released", "paging out resumes", self._name)
