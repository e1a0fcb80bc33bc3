"""Small files in procfs and sysfs, with as few system calls as a tick can afford."""

import mmap
import os
import re
from pathlib import Path

PAGE_BYTES = mmap.PAGESIZE

_COUNTER = re.compile(rb"^([\w()]+):?\s+(\d+)( kB)?$", re.MULTILINE)


def read(path: str | Path, folder: int | None = None) -> bytes:
    """The content of a file that the kernel hands over in one read."""
    file = os.open(path, os.O_RDONLY, dir_fd=folder)
    try:
        return os.read(file, 16384)
    finally:
        os.close(file)


def read_long(path: str | Path, folder: int | None = None) -> bytes:
    """The content of a list, which the kernel hands over a page at a time."""
    with os.fdopen(os.open(path, os.O_RDONLY, dir_fd=folder), "rb", buffering=0) as file:
        return file.read()


def write(path: str | Path, value: object, folder: int | None = None) -> None:
    """Store a value, and raise the error that the kernel answers with."""
    file = os.open(path, os.O_WRONLY, dir_fd=folder)
    try:
        os.write(file, str(value).encode())
    finally:
        os.close(file)


def open_own(path: Path) -> int:
    """A descriptor of one of damond's own files, made if need be and for its owner alone."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def setting(path: str | Path) -> str | None:
    """A setting's value, or None if this kernel doesn't have it or won't show it."""
    try:
        return read(path).decode().strip()
    except OSError:
        return None


def numbers(path: str | Path) -> frozenset[int]:
    """The members of a file's list of CPUs or nodes."""
    return listed(setting(path) or "")


def listed(text: str) -> frozenset[int]:
    """The members of a list such as "0-2,5"."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return frozenset(n for first, last in spans for n in range(int(first), int(last or first) + 1))


def counter(text: bytes, name: bytes) -> int:
    """One of `counters`, and not the first, in the file's own unit. 0 if it is missing."""
    return int(text.partition(b"\n" + name)[2].partition(b"\n")[0].removesuffix(b"kB") or 0)


def counters(text: bytes) -> dict[str, int]:
    """The numbers in a file such as meminfo or memory.stat, with sizes in bytes."""
    return {
        name.decode(): int(value) * (1024 if unit else 1)
        for name, value, unit in _COUNTER.findall(text)
    }
