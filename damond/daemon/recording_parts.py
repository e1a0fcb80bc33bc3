"""The files of a recording that rotates."""

import glob
import os
import time
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from damond.traces.recording import RecordingWriter, part_number
from damond_policy.errors import DamondError

PART_COUNT = 8


class Parts:
    """`path` and dated files beside it, within `max_bytes` together.

    A part's first frame names it and its recording. No other file is ever counted or deleted.
    """

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path, self.max_bytes = path, max_bytes
        self._current, self._earlier_bytes = path, 0

    def begin(self, *, first: bool) -> tuple[Path, RecordingWriter]:
        """A new part. The first of a run is `path` itself, unless that exists."""
        dated = self.path.stem + time.strftime("-%Y%m%dT%H%M%SZ", time.gmtime())
        stems = chain([self.path.stem] * first, [dated], (f"{dated}-{n}" for n in count(2)))
        paths = (self.path.with_name(stem + self.path.suffix) for stem in stems)
        self._current = next(path for path in paths if not os.path.lexists(path))
        earlier = self._earlier()
        self._earlier_bytes = sum(size_bytes for _, size_bytes, _ in earlier)
        number = earlier[-1][0] + 1 if earlier else 1
        return self._current, RecordingWriter(self._current, part=(self.path.name, number))

    def make_room(self, current_bytes: int) -> None:
        """Delete the oldest parts, early enough that the next frames fit too."""
        if current_bytes > self.max_bytes:
            raise DamondError(
                f"Recording to {self.path} stopped: what the targets have learned, with which "
                "each part begins, doesn't fit. Raise recording_max_size."
            )
        room_bytes = max(self.max_bytes - self.max_bytes // (2 * PART_COUNT) - current_bytes, 0)
        if self._earlier_bytes <= room_bytes:
            return
        earlier = self._earlier()  # Someone may have moved or replaced some.
        self._earlier_bytes = sum(size_bytes for _, size_bytes, _ in earlier)
        while self._earlier_bytes > room_bytes:
            _, size_bytes, path = earlier.pop(0)
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise DamondError(
                    f"Recording stopped, since {path} can't be deleted: {error.strerror}."
                ) from None
            self._earlier_bytes -= size_bytes

    def _earlier(self) -> list[tuple[int, int, Path]]:
        """Number, size and path, the oldest first. Dates would mislead if the clock was set."""
        found = []
        for path in self.path.parent.glob(glob.escape(self.path.stem) + "*"):
            with suppress(OSError):
                if path != self._current and (number := part_number(path, self.path.name)):
                    found.append((number, path.stat().st_size, path))
        return sorted(found)
