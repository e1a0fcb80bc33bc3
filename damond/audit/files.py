"""Where a live audit log's bytes go: private files, rotated, that hold only whole lines."""

import os
import stat
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from damond_policy.errors import InputError

FILE_COUNT = 8
_LINE_START = b'{"v":'


def refuse_other_file(path: Path) -> None:
    """Raise if `path`, or a name that rotation gives it, is something else's and would be lost."""
    for each in (path, *(Path(f"{path}.{number}") for number in range(1, FILE_COUNT))):
        _refuse_other_file(each)


def _refuse_other_file(path: Path) -> None:
    with suppress(OSError):  # A log that can't be written is reported by its first write.
        if not stat.S_ISREG(path.lstat().st_mode) and path != Path(os.devnull):
            raise InputError(f"{path} is not a regular file. Name a file for the audit log.")
        with path.open("rb") as file:
            head = file.read(1 << 16).lstrip(b"\0")  # A power cut can leave zeros.
        if _LINE_START not in head and not _LINE_START.startswith(head):
            raise InputError(f"{path} is not an audit log. Remove it, or choose another name.")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


class RotatedFiles:
    """`path` and its older parts `path.1` to `path.7`, within `max_bytes` together."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path = path
        self._file_bytes = max_bytes // FILE_COUNT
        self._rotation = RotatingFileHandler(path, backupCount=FILE_COUNT - 1, delay=True)

    def write(self, data: bytes) -> None:
        """Append whole lines, rotating between them where a file is full."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        while data := self._append(data):
            self._rotation.doRollover()

    def _append(self, data: bytes) -> bytes:
        """Append the lines that fit, and return the rest."""
        # Opened each time, so that a log deleted to free the disk really goes, and starts anew.
        with open(self.path, "a+b", buffering=0, opener=_private) as file:
            found = os.fstat(file.fileno())
            size = found.st_size
            if not stat.S_ISREG(found.st_mode):
                file.write(data)  # /dev/null never fills, and rotation would rename it.
                return b""
            if found.st_mode & 0o077:
                os.fchmod(file.fileno(), 0o600)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                data = b"\n" + data  # A crash cut the last line short.
            fits = data.rfind(b"\n", 0, max(self._file_bytes - size, 0)) + 1
            if not size:
                fits = fits or data.index(b"\n") + 1
            try:
                done = 0
                while done < fits:
                    done += file.write(data[done:fits])
            except OSError:
                with suppress(OSError):
                    file.truncate(size)
                raise
        return data[fits:]
