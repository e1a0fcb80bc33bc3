"""Find the newest lines of an audit log that answer a question, in bounded memory."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec

from damond.audit import VERSION, parts
from damond_policy.errors import InputError

BLOCK_BYTES = 1 << 18
MAX_LINE_BYTES = 4 << 20
_MTIME_STEP_S = 2.0
"""The coarsest that a file system keeps a file's time."""

Moment = datetime | float
"""A wall-clock time, or seconds since a target's first snapshot."""


class Head(msgspec.Struct, gc=False):
    """The fields that a search looks at. The decoder skips the rest without building it."""

    v: int
    target: str | None = None
    action: str | None = None
    time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    time_s: float | None = None
    space: int | None = None
    start: int = 0
    end: int = 0


@dataclass(frozen=True)
class Query:
    """Which lines are wanted. None, or an empty list, is any."""

    target: str | None = None
    actions: Sequence[str] = ()
    pids: Sequence[int] = ()
    addresses: Sequence[int] = ()
    since: Moment | None = None
    until: Moment | None = None
    events: bool = False
    """Whether lines other than decisions are wanted too, for the same target and time."""

    def matches(self, head: Head) -> bool:
        # A move that answers a use has a range too, but no score.
        action = "prefetch" if head.action is None and head.space is not None else head.action
        if action is None:
            wanted = self.events and (self.target is None or head.target in (None, self.target))
        else:
            wanted = (
                (not self.addresses or any(head.start <= at < head.end for at in self.addresses))
                and self.target in (None, head.target)
                and (not self.actions or action in self.actions)
                and (not self.pids or head.space in self.pids)
            )
        return (
            wanted
            and (self.since is None or _seconds_after(head, self.since) >= 0)
            and (self.until is None or _seconds_after(head, self.until) <= 0)
        )


def _seconds_after(head: Head, moment: Moment) -> float:
    if not isinstance(moment, datetime):
        return float("nan") if head.time_s is None else head.time_s - moment
    if head.time is None:
        raise InputError(
            "this log is from a replay, so it has no wall-clock times."
            " Count from the start of the trace, like +90s."
        )
    return (head.time - moment).total_seconds()


def log_files(path: Path) -> list[Path]:
    """The log and its rotated parts, newest first."""
    numbered = [(number, path.with_name(name)) for number, name in parts.numbered(path)]
    # While a part is both plain and compressed, only the plain one is sure to be whole.
    newer = dict(reversed(numbered))
    prefix, own = f"{path.name}.", {part for _, part in numbered}
    endings = (e.name.removeprefix(prefix) for e in path.parent.iterdir() if e not in own)
    older = (Path(f"{path}.{n}") for n in sorted({int(e) for e in endings if e.isdecimal()}))
    return [file for file in (path, *reversed(newer.values()), *older) if file.exists()]


def _lines_backward(file: BinaryIO) -> Iterator[bytes]:
    position, partial = file.seek(0, os.SEEK_END), b""
    while position:
        size = min(BLOCK_BYTES, position)
        position = file.seek(position - size)
        lines = file.read(size).split(b"\n")
        lines[-1] += partial
        partial = lines[0][:MAX_LINE_BYTES]
        yield from lines[:0:-1]
    yield partial.removeprefix(b"\xef\xbb\xbf")


class Search:
    """Iterating gives the matching lines, newest first, and counts the damaged ones it passes."""

    def __init__(self, path: Path, query: Query) -> None:
        self._path, self._query = path, query
        self.damaged_lines = 0
        self.skipped_files: list[str] = []
        """A sentence for each part that couldn't be read."""

    def __iter__(self) -> Iterator[bytes]:
        decode, matches = msgspec.json.Decoder(Head).decode, self._query.matches
        readable = False
        for line in self._lines():
            try:
                head = decode(line)
            except msgspec.DecodeError, ValueError, RecursionError:
                self.damaged_lines += bool(line.strip())
                if not readable and self.damaged_lines > 1000:
                    break
                continue
            readable = True
            if head.v > VERSION:
                raise InputError(f"{self._path}: version {head.v} needs a newer damond")
            if matches(head):
                yield line
        if self.damaged_lines and not readable:
            raise InputError(f"{self._path}: not an audit log: no line of it is one of damond's")

    def _lines(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            try:
                files = self._open(stack)
            except OSError as error:
                hint = ". Run this as root." if isinstance(error, PermissionError) else ""
                raise InputError(f"{self._path}: {error.strerror}{hint}") from None
            for path, file in files.items():
                if file and not file.seekable():
                    raise InputError(f"{self._path}: give a file: a pipe can't be read backward")
                lines = file if file and not parts.is_compressed(file) else self._unpacked(path)
                yield from filter(None, _lines_backward(lines) if lines else ())

    def _open(self, stack: ExitStack) -> dict[Path, BinaryIO | None]:
        """Open the plain files now, so that a rotation during the search hides and repeats nothing.

        Compressed parts keep their names, and are too many to hold open.
        """
        while True:
            paths = log_files(self._path)
            with ExitStack() as attempt:
                files: dict[Path, BinaryIO | None] = dict.fromkeys(paths or [self._path])
                try:
                    for path in files:
                        if path == self._path or path.suffix != parts.SUFFIX:
                            files[path] = attempt.enter_context(path.open("rb"))
                except FileNotFoundError:
                    if not paths:
                        raise
                    continue
                if log_files(self._path) == paths:
                    stack.push(attempt.pop_all())
                    return files

    def _unpacked(self, path: Path) -> BinaryIO | None:
        since = self._query.since
        try:
            with path.open("rb") as file:
                # No line is newer than its file.
                written_s = os.fstat(file.fileno()).st_mtime + _MTIME_STEP_S
                if isinstance(since, datetime) and written_s < since.timestamp():
                    return None
                return parts.unpacked(file)
        except FileNotFoundError:
            pass  # It was aged out during the search.
        except OSError as error:
            self.skipped_files.append(f"Skipped {path}: {error.strerror}.")
        except ValueError as error:
            self.skipped_files.append(f"Skipped {path}: {error}.")
        return None
