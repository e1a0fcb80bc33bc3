"""Changing a cgroup's setting for a moment, so that it is put back however damond ends.

The old value is noted in a locked file first. A shell that outlives a killed damond puts it back,
and so do `damond clean-up` and the next start, in case that shell was killed too.
"""

import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from damond.kernel import files

NOTE = Path("/run/damond/cgroup.override")


class Overrides:
    """Only one thread may use it."""

    def __init__(self) -> None:
        self._guard: subprocess.Popen[bytes] | None = None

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
            try:
                files.write(path, value)
                yield
            finally:
                _undo(note)

    def close(self) -> None:
        if self._guard:
            with self._guard:
                self._guard.kill()


@contextmanager
def _locked() -> Iterator[BinaryIO]:
    NOTE.parent.mkdir(exist_ok=True)
    with os.fdopen(os.open(NOTE, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as note:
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
