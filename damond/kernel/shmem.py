"""Files of shared memory: tmpfs, memfd, System V segments and anonymous shared mappings."""

import ctypes
import errno
import mmap
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from damond.kernel import files, moves, ranges, syscalls
from damond.kernel.files import PAGE_BYTES
from damond.kernel.pagemap import EXCLUSIVE, PRESENT, SWAPPED, Flags
from damond.kernel.process import Process
from damond_policy.arrays import Bools, Ints

_MADV_POPULATE_READ = 22
# In a run this short, holes among swapped pages aren't worth the calls that would tell them apart.
_HOLES_KNOWN_FROM_PAGES = 64
_SEARCH_PAGES = 256
_NEAR_BYTES = 2 << 20
# A tmpfs has no disk, so its major number is 0.
_MAPPING = re.compile(rb"^(\w+)-(\w+) \S+ \S+ (00):(?!00 )(\w+) (\d+) *(/SYSV)?", re.MULTILINE)

_libc = ctypes.CDLL(None, use_errno=True)


class FileId(NamedTuple):
    device: int
    inode: int
    system_v: bool
    """Segments are numbered apart from the other files of their device."""

    @classmethod
    @lru_cache(maxsize=1024)
    def of(cls, major: bytes, minor: bytes, inode: bytes, system_v: bytes | None) -> FileId:
        """From the fields of a line of /proc/PID/maps."""
        return cls(os.makedev(int(major, 16), int(minor, 16)), int(inode), bool(system_v))


@cache
def _internal_device() -> int:
    """Of the kernel's own tmpfs, which no mount table lists."""
    with mmap.mmap(-1, PAGE_BYTES):
        listing = files.read_long("/proc/self/maps")
    major, minor = re.findall(rb" (\w+):(\w+) \d+ +/dev/zero \(deleted\)", listing)[0]
    return os.makedev(int(major, 16), int(minor, 16))


@cache
def _ourselves() -> Process:
    return Process(os.getpid())


def devices(process: Process) -> set[int]:
    """The devices of shared memory. A look at any other file might hang, as on NFS."""
    found = re.findall(rb"^\d+ \d+ (\d+):(\d+) .* - tmpfs ", process.read("mountinfo"), re.M)
    return {_internal_device(), *(os.makedev(int(major), int(minor)) for major, minor in found)}


def mappings(pid: int) -> Iterator[tuple[FileId, int, int]]:
    """What a process maps of files that may be shared memory, each with its start and end."""
    with suppress(OSError):
        for start, end, *file in _MAPPING.findall(files.read_long(f"/proc/{pid}/maps")):
            yield FileId.of(*file), int(start, 16), int(end, 16)


class File:
    """An open file, with a mapping of our own. Addresses are offsets in it.

    Nothing here reads a byte of it, so one that is cut short meanwhile causes no SIGBUS.
    """

    def __init__(self, descriptor: int, mapping: mmap.mmap) -> None:
        self._descriptor, self._mapping = descriptor, mapping
        self._address = np.frombuffer(mapping, np.uint8).ctypes.data
        self.size_bytes = -(-len(mapping) // PAGE_BYTES) * PAGE_BYTES
        # Otherwise each of our faults would read ahead, and mark its pages as used.
        mapping.madvise(mmap.MADV_RANDOM)

    def counts(self, start: int, end: int) -> tuple[int, int]:
        """The pages that are in the file's cache, and those that have a place in swap instead."""
        return syscalls.cachestat(self._descriptor, start, end - start)

    def in_ram(self, start: int, end: int) -> Bools:
        """For each page, counting the swap cache."""
        found = np.zeros((end - start) // PAGE_BYTES, np.uint8)
        if (size_bytes := min(end, self.size_bytes) - start) > 0:
            where = ctypes.c_void_p(self._address + start), ctypes.c_size_t(size_bytes)
            if _libc.mincore(*where, ctypes.c_void_p(found.ctypes.data)):
                raise OSError(number := ctypes.get_errno(), os.strerror(number))
        return (found & 1).astype(bool)

    def flags(self, start: int, end: int) -> Flags:
        """In pagemap's terms, as if one process mapped it all."""
        in_ram = self.in_ram(start, end)
        flags = np.where(in_ram, np.uint8(PRESENT | EXCLUSIVE), np.uint8(0))
        # mincore can't tell swap from holes, nor the swap cache from the file's. Counts can.
        # The kernel looks up each swapped page at each count, so the search begins with short runs.
        pending = list(pairwise([*range(0, len(flags), _SEARCH_PAGES), len(flags)]))
        while pending:
            first, stop = pending.pop()
            cached, swapped = self.counts(start + first * PAGE_BYTES, start + stop * PAGE_BYTES)
            part, size = slice(first, stop), stop - first
            if not swapped:
                continue
            if swapped == size:
                flags[part] = SWAPPED
            elif cached >= np.count_nonzero(in_ram[part]) and (
                cached + swapped == size or size <= _HOLES_KNOWN_FROM_PAGES
            ):
                flags[part][~in_ram[part]] = SWAPPED
            else:
                pending += [(first, first + size // 2), (first + size // 2, stop)]
        return flags

    def read_ahead(self, spans: Ints) -> None:
        for start, end in spans.tolist():
            self._advise(np.arange(start, end, PAGE_BYTES), mmap.MADV_WILLNEED)

    def _advise(self, pages: Ints, advice: int) -> None:
        for start, end in ranges.from_pages(pages[pages < self.size_bytes]).tolist():
            where = ctypes.c_void_p(self._address + start), ctypes.c_size_t(end - start)
            # It fails for pages that are locked or have just been cut off, which then stay put.
            _libc.madvise(*where, advice)

    def _resident(self, pages: Ints) -> Ints:
        if not len(pages):
            return pages
        # Pages that lie far apart are looked at apart.
        runs = np.split(pages, np.flatnonzero(np.diff(pages) > _NEAR_BYTES) + 1)
        found = (self.in_ram(int(run[0]), int(run[-1]) + PAGE_BYTES) for run in runs)
        parts = zip(runs, found, strict=True)
        return np.concatenate([run[seen[(run - run[0]) // PAGE_BYTES]] for run, seen in parts])

    def bring_back(self, pages: Ints) -> None:
        """A touch alone would fill holes, so only what the advice has brought is touched."""
        self._advise(pages, mmap.MADV_WILLNEED)
        self._advise(self._resident(pages), _MADV_POPULATE_READ)

    def mark_used(self, pages: Ints) -> None:
        """The kernel notes the use when our mapping goes."""
        self._mapping.madvise(mmap.MADV_NORMAL)
        self._advise(self._resident(pages), _MADV_POPULATE_READ)

    def page_out(self, pages: Ints) -> Ints:
        """Those that no other process maps. Returns the ones that are still in RAM."""
        self._advise(pages := self._resident(pages), _MADV_POPULATE_READ)
        moves.page_out(_ourselves(), self._address + pages)
        # What we went on mapping could not leave through another process either.
        self._mapping.madvise(mmap.MADV_DONTNEED)
        return self._resident(pages)


def maps(process: Process, start: int, end: int, wanted: FileId) -> bool:
    """Whether the process has just this mapping, of this file."""
    with suppress(ProcessLookupError), process.open(_entry(start, end), os.O_PATH) as place:
        return _is(os.fstat(place.fileno()), wanted)
    return False


def _entry(start: int, end: int) -> str:
    return f"map_files/{start:x}-{end:x}"


def _is(found: os.stat_result, wanted: FileId) -> bool:
    return (found.st_dev, found.st_ino) == wanted[:2] and stat.S_ISREG(found.st_mode)


@contextmanager
def opened(process: Process, start: int, end: int, wanted: FileId) -> Iterator[File]:
    """The file behind a mapping. Keep it no longer than needed: it keeps all its memory alive.

    Raises ProcessLookupError if the mapping has changed, or isn't of a plain file.
    """
    gone = ProcessLookupError(errno.ESRCH, f"process {process.pid} no longer maps it")
    # Opening a device can have effects, so the file is looked at first.
    with process.open(_entry(start, end), os.O_PATH) as place:
        if not _is(os.fstat(place.fileno()), wanted):
            raise gone
        file = open(f"/proc/self/fd/{place.fileno()}", "rb", buffering=0)  # noqa: PTH123, SIM115
    with file:
        try:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        except ValueError:  # It is empty.
            raise gone from None
        with mapping:
            yield File(file.fileno(), mapping)
