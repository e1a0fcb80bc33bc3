"""Carrying what a target's engine has learned over a restart."""

import random
from collections.abc import Mapping

from damond.audit.journal import Journal
from damond.daemon.state import HistoryHeader, StateFolder
from damond.kernel.ownership import boot_id
from damond.memory.objects import MemoryObject
from damond_policy.engine import Engine
from damond_policy.errors import InputError

FIRST_SAVE_S, SAVE_EVERY_S = 30.0, 300.0


class SavedHistory:
    """It is loaded before any cells are laid out, so that a large target's go where they were."""

    def __init__(self, name: str, folder: StateFolder, journal: Journal, engine: Engine) -> None:
        self.origin_s: float | None = None
        """When the target was first seen, on the monotonic clock."""
        self._name, self._folder, self._journal = name, folder, journal
        self._header: HistoryHeader | None = None
        self._due_s = 0.0
        try:
            if saved := folder.load_history(name):
                engine.restore(saved[1])
                self._header = saved[0]
        except InputError as error:
            journal.note("state_refused", f"{error}; learning starts afresh", name)

    def begin(self, objects: Mapping[int, MemoryObject], now_s: float) -> bool:
        """Call it at the first sight. Returns whether what was loaded is of these processes."""
        # Targets that begin together would otherwise all be saved in one tick, every time.
        self.origin_s, self._due_s = now_s, now_s + FIRST_SAVE_S * random.uniform(1, 2)
        if self._header is None:
            return False
        known = [each for each in self._header.identities if each[0] in objects]
        if not known or any(objects[each[0]].process.identity != each for each in known):
            return False
        self.origin_s = self._header.origin_s
        self._journal.note("history_restored", "continuing from its saved history", self._name)
        return True

    def save(
        self, engine: Engine, objects: Mapping[int, MemoryObject], now_s: float | None
    ) -> None:
        """Save if that is due at `now_s` or, without it, in any case."""
        if self.origin_s is None or (now_s is not None and now_s < self._due_s):
            return
        self._due_s = (now_s or 0) + SAVE_EVERY_S
        processes = [each.process for each in objects.values()]
        if not any(process.alive() for process in processes):
            self._folder.remove_history(self._name)
            return
        identities = [process.identity for process in processes]
        header = HistoryHeader(boot_id=boot_id(), origin_s=self.origin_s, identities=identities)
        self._folder.save_history(self._name, header, engine.state())
