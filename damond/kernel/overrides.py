"""Changing a cgroup's setting for a moment, so that it is put back however damond ends.

The old value is noted in a locked file first. A shell that outlives a killed damond puts it back,
and so do `damond clean-up` and the next start, in case that shell was killed too.
"""

import fcntl
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from damond.kernel import files

NOTE = Path("/run/damond/cgroup.override")
_MOMENT_S = 2.0


class Overrides:
    """Only one thread may set anything."""

    def __init__(self) -> None:
        self._guard: subprocess.Popen[bytes] | None = None
        self._recent: dict[Path, tuple[str, float]] = {}

    def hidden(self, path: Path) -> str | None:
        """The owner's value, if one that was read a moment ago may have been ours."""
        old, until_s = self._recent.get(path, (None, 0.0))
        return old if time.monotonic() < until_s else None

    def _remember(self, path: Path, old: str, for_s: float) -> None:
        kept = {each: found for each, found in self._recent.items() if self.hidden(each)}
        self._recent = kept | {path: (old, time.monotonic() + for_s)}

    @contextmanager
    def setting(self, path: Path, value: str) -> Iterator[None]:
        if self._guard is None or self._guard.poll() is not None:
            script = 'read -r _; exec "$0" -P -m "$1"'
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", script, sys.executable, __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        with _locked() as note:
            _undo(note)
            old = files.read(path).decode().strip()
            note.write(json.dumps([str(path), path.parent.stat().st_ino, old, value]).encode())
            self._remember(path, old, math.inf)
            try:
                files.write(path, value)
                yield
            finally:
                self._remember(path, old, _MOMENT_S)
                _undo(note)

    def close(self) -> None:
        """If a write to a stalled disk still has a setting changed, the shell stays to undo it."""
        if self._guard and all(until_s < math.inf for _, until_s in self._recent.values()):
            with self._guard:
                self._guard.kill()


@contextmanager
def _locked() -> Iterator[BinaryIO]:
    with os.fdopen(files.open_own(NOTE), "r+b", buffering=0) as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        yield note


def _undo(note: BinaryIO) -> bool:
    """A cgroup that was made anew, or a value that somebody else has set since, is left alone."""
    note.seek(0)
    if not (text := note.read()):
        return False
    name, inode, old, ours = json.loads(text)
    with suppress(FileNotFoundError):
        if Path(name).parent.stat().st_ino == inode and files.setting(name) == ours:
            files.write(name, old)
    note.seek(0)
    note.truncate()
    return True


def put_back() -> bool:
    """Undo what a killed damond left. Returns whether there was anything."""
    if not NOTE.exists():
        return False
    with _locked() as note:
        return _undo(note)


if __name__ == "__main__":
    put_back()
