"""Pause, resume and restore. The API's threads set them; the loop and the mover obey."""

import threading
from collections.abc import Iterable

from damond.audit.journal import Journal
from damond.daemon.state import StateFolder, Switches
from damond_policy.errors import DamondError, InputError


class Controls:
    """A `target` of None means every target, and those yet to come."""

    def __init__(self, folder: StateFolder, journal: Journal) -> None:
        self.restoring: set[str] = set()
        self._leaving: frozenset[str] = frozenset()
        self._folder, self._journal = folder, journal
        self._lock = threading.Lock()
        self._unsaved: str | None = None
        try:
            self._switches = folder.load("paused", Switches)
        except InputError as error:
            # Someone may have paused us for a reason.
            self._switches = Switches(everything=True)
            journal.note("state_refused", f"{error}, so everything is paused to be safe")
        if self._switches.everything or any(self._switches.targets.values()):
            journal.note("paused", "a pause from before the restart holds: see `damond status`")

    def paused(self, target: str | None) -> bool:
        switches = self._switches
        return target in self._leaving or switches.targets.get(target or "", switches.everything)

    def _switch(
        self, target: str | None, paused: bool, note: tuple[str, str], restoring: Iterable[str] = ()
    ) -> None:
        """It takes effect in any case, but raises if it would not outlast a restart."""
        with self._lock:
            if target is None:
                self._switches, self.restoring = (
                    Switches(everything=paused),
                    {*restoring, *self._leaving},
                )
            else:
                targets = self._switches.targets | {target: paused}
                self._switches = Switches(everything=self._switches.everything, targets=targets)
                self.restoring = self.restoring - {target} | set(restoring)
            self._journal.note_soon(*note, target)
            problem = self._unsaved = self._folder.save("paused", self._switches)
        if problem:
            raise DamondError(f"{note[0]} for now, but a restart would undo that: {problem}")

    def catch_up(self) -> None:
        """Try a failed save again."""
        if self._unsaved:
            with self._lock:
                self._unsaved = self._folder.save("paused", self._switches)

    def pause(self, target: str | None) -> None:
        self._switch(target, True, ("paused", "paused on request"))

    def resume(self, target: str | None) -> None:
        self._switch(target, False, ("resumed", "resumed on request"))

    def restore(self, target: str | None, names: Iterable[str]) -> None:
        note = "restoring", "paused, and bringing memory back on request"
        self._switch(target, True, note, [name for name in names if target in (None, name)])

    def let_go(self, targets: frozenset[str]) -> None:
        """These, and no others, are paused and restored on their way out. That isn't saved."""
        with self._lock:
            self.restoring = self.restoring - (self._leaving - targets) | (targets - self._leaving)
            self._leaving = targets

    def restored(self, target: str) -> None:
        with self._lock:
            self.restoring = self.restoring - {target}
        self._journal.note_soon("restored", "its memory is back", target)
