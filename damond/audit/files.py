"""Where a live audit log's bytes go: private files, rotated, that hold only whole lines."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from damond.audit import parts
from damond_policy.errors import InputError

_MIN_PARTS = 8


def refuse_other_file(path: Path) -> None:
    """Raise if `path`, or a name that would be read as a part of it, is something else's."""
    for each in (path, *_old_parts(path)):
        _refuse_other_file(each)


def _old_parts(path: Path) -> list[Path]:
    return [Path(f"{path}.{number}") for number in parts.OLD_NUMBERS]


def _refuse_other_file(path: Path) -> None:
    with suppress(OSError):  # A log that can't be written is reported by its first write.
        if not stat.S_ISREG(path.lstat().st_mode) and path != Path(os.devnull):
            raise InputError(f"{path} is not a regular file. Name a file for the audit log.")
        with path.open("rb") as file:
            if not parts.begins_as_log(file):
                raise InputError(f"{path} is not an audit log. Remove it, or choose another name.")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.lstat().st_size
    return 0


def _keep_newest(newest_first: Iterable[Path], max_bytes: int) -> None:
    """Delete the parts that don't fit. A file that damond didn't write stays."""
    total_bytes = 0
    for part in newest_first:
        size = _size(part)
        if total_bytes + size <= max_bytes:
            total_bytes += size
        elif parts.is_own(part):
            total_bytes += size
            part.unlink(missing_ok=True)


class RotatedFiles:
    """`path` and its older, compressed parts, within `max_bytes` together."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path = path
        self._max_bytes = max_bytes
        self._file_bytes = min(max_bytes // _MIN_PARTS, parts.PART_BYTES)
        self._tidied = False

    def write(self, data: bytes) -> None:
        """Append whole lines, rotating between them where a file is full."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._tidied:  # After a crash, an upgrade or a lower limit.
            self._tidy(data)
        while data := self._append(data):
            with suppress(FileNotFoundError):  # Any file may be deleted at any time.
                self.path.rename(parts.next_part(self.path))
            self._tidy(data)

    def _tidy(self, coming: bytes) -> None:
        """Make room for one more file, which is first a compressed copy and then the newest."""
        self._tidied = False
        names = [name for _, name in parts.numbered(self.path)]
        older = chain(map(self.path.with_name, names), _old_parts(self.path))
        room_bytes = max(self._file_bytes, coming.find(b"\n") + 1)
        _keep_newest(older, self._max_bytes - room_bytes)
        self._tidied = True
        if self.path.exists():
            return  # It has taken some of that room.
        # A part that a crash or a full disk left plain is caught up with, one at a time.
        plain = [self.path.with_name(name) for name in names if not name.endswith(parts.SUFFIX)]
        for part in list(filter(self._is_to_compress, plain))[:2]:
            with suppress(OSError):  # It stays plain.
                parts.compress(part)

    def _is_to_compress(self, part: Path) -> bool:
        """A larger file, such as 0.2.0's newest, would hold up the loop."""
        return _size(part) <= self._file_bytes and parts.is_own(part)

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
