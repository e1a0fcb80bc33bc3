"""Bringing all of a target's memory back on request."""

from damond.daemon.controls import Controls
from damond.daemon.holds import Holds
from damond.memory.outcomes import Outcome
from damond.memory.tracker import MemoryTracker
from damond.targets.scanner import TargetProcesses

RETRY_S = 5.0


class Restorer:
    """Starts once earlier moves have ended, and tries again until nothing is left."""

    def __init__(self, name: str, controls: Controls, tracker: MemoryTracker, holds: Holds) -> None:
        self.error: str | None = None
        self._name, self._controls, self._tracker, self._holds = name, controls, tracker, holds
        self._due_s = 0.0

    def go_on(self, found: TargetProcesses | None, now_s: float, origin_s: float | None) -> None:
        """`found` is None until the target's processes have been looked for."""
        if self._name not in self._controls.restoring:
            return
        untouched = self._holds.dry_run and not self._tracker.moved_bytes.total()
        if untouched or (found and not found.objects and not found.problem):
            self._controls.restored(self._name)
        elif found and self._tracker.idle and now_s >= self._due_s:
            self._due_s, self.error = now_s + RETRY_S, found.problem
            self._tracker.restore(found, now_s - (origin_s or now_s))

    def take(self, outcome: Outcome, found: TargetProcesses) -> None:
        if outcome.move == "restore" and self._name in self._controls.restoring:
            self.error = outcome.error or found.problem
            if self.error is None:
                self._controls.restored(self._name)
