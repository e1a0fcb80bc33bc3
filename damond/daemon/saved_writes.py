"""Keeping the day's count of disk writes, so that a restart doesn't renew the cap."""

import time

from damond.audit.journal import Journal
from damond.daemon.state import DiskWrites, StateFolder
from damond.tiers.wear import WriteCap
from damond_policy.errors import InputError

# A kill loses this much of the count, at most.
_EVERY_S = 5.0
_NAME = "disk-writes"


class SavedWrites:
    def __init__(self, cap: WriteCap, folder: StateFolder, journal: Journal) -> None:
        try:
            cap.by_hour = folder.load(_NAME, DiskWrites).bytes_by_hour
        except InputError as error:
            journal.note("state_damaged", f"{error}, so the day's disk writes count from 0")
        self._cap, self._folder, self._saved, self._due_s = cap, folder, cap.by_hour, 0.0

    def catch_up(self, *, now: bool = False) -> None:
        if self._cap.by_hour != self._saved and (now or time.monotonic() >= self._due_s):
            self._saved, self._due_s = self._cap.by_hour, time.monotonic() + _EVERY_S
            self._folder.save_soon(_NAME, DiskWrites(bytes_by_hour=self._saved))
