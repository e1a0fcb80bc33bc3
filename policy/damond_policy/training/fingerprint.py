"""Recognises a trace, or a stretch of it, by its accesses, whatever its name or format."""

import hashlib
from array import array
from collections import deque

import numpy as np

from damond_policy.observation import Observation

_RUN_TICKS = 8
_ONE_MARK_IN = 8
_MIN_SHARED = 3


class Fingerprint:
    """A digest of all ticks, and marks: digests of some short runs of ticks."""

    def __init__(self) -> None:
        self._whole = hashlib.sha256()
        self._run: deque[bytes] = deque(maxlen=_RUN_TICKS)
        self._marks = array("q")

    def add(self, observation: Observation) -> None:
        """Take in one tick."""
        used = np.flatnonzero(observation.accesses > 0)
        content = observation.cells.start[used].tobytes() + observation.accesses[used].tobytes()
        self._run.append(hashlib.sha256(content).digest())
        self._whole.update(self._run[-1])
        mark = int.from_bytes(hashlib.sha256(b"".join(self._run)).digest()[:8], signed=True)
        # The content chooses the marks, so a copy that starts elsewhere has the same ones.
        if mark % _ONE_MARK_IN == 0 and len(set(self._run)) > _RUN_TICKS // 2:
            self._marks.append(mark)

    @property
    def digest(self) -> str:
        return self._whole.hexdigest()[:32]

    def overlaps(self, other: Fingerprint) -> bool:
        """Whether both hold the same stretch of one recording."""
        if self.digest == other.digest:
            return True
        mine, theirs = self._rare_marks(), other._rare_marks()
        shared = len(np.intersect1d(mine, theirs, assume_unique=True))
        return shared >= max(_MIN_SHARED, 0.02 * min(len(mine), len(theirs)))

    def _rare_marks(self) -> np.ndarray:
        """A run that repeats within a trace would also repeat in another trace of the program."""
        marks, counts = np.unique(self._marks, return_counts=True)
        return marks[counts == 1]
