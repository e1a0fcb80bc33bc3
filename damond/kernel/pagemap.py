"""/proc/PID/pagemap: which pages are resident, and which are in swap."""

import errno
import fcntl
import os
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from damond.kernel import ranges
from damond.kernel.files import PAGE_BYTES
from damond.kernel.process import Process
from damond_policy.arrays import Bools, Ints

Flags = NDArray[np.uint8]

# The top byte of an entry (Documentation/admin-guide/mm/pagemap.rst).
PRESENT, SWAPPED, FILE, GUARD, USERFAULT, EXCLUSIVE = 0x80, 0x40, 0x20, 0x04, 0x02, 0x01
SLOW = 0x10
"""Ours, in a bit that the kernel leaves at zero: the page is on a slow NUMA node."""

_PAGEMAP_SCAN = 0xC0606610
_IS_PRESENT, _IS_SWAPPED, _IS_ZERO_PAGE = 1 << 3, 1 << 4, 1 << 5
# The target's mmap lock is held for the length of a call, so each covers a bounded number of pages.
_PAGES_PER_CALL = 1 << 16


def read(process: Process, spans: Ints) -> Flags:
    """The flags of every page in `spans`, end to end."""
    entries = np.empty(ranges.size_bytes(spans) // PAGE_BYTES, np.uint64)
    done = 0
    for first, stop in (ranges.joined(spans) // PAGE_BYTES).tolist():
        part = entries[done : done + stop - first]
        if os.preadv(process.pagemap, [part.data], first * 8) < part.nbytes:
            process.require_alive()
            part[:] = 0
        done += stop - first
    entries >>= np.uint64(56)
    return entries.astype(np.uint8)


def _have(flags: Flags, wanted: int, without: int) -> Bools:
    found: Bools = flags & (wanted | without) == wanted
    return found


def present(flags: Flags) -> Bools:
    return flags >= PRESENT


def movable(flags: Flags) -> Bools:
    """Resident, anonymous and mapped once. MADV_PAGEOUT skips a page that a fork shares."""
    return _have(flags, PRESENT | EXCLUSIVE, without=FILE | USERFAULT)


def swapped(flags: Flags) -> Bools:
    """In swap or the swap cache. Guard pages would look the same."""
    return _have(flags, SWAPPED, without=FILE | GUARD)


def slow(flags: Flags) -> Bools:
    return _have(flags, SLOW, without=0)


def populated(process: Process, start: int, end: int) -> Iterator[Ints]:
    """Ascending batches of the ranges that are resident or in swap."""
    return _find(process, start, end, _IS_PRESENT | _IS_SWAPPED, PRESENT | SWAPPED)


def absent(process: Process, start: int, end: int) -> Iterator[Ints]:
    """Ascending batches of the ranges that read as swapped."""
    return _find(process, start, end, _IS_SWAPPED, SWAPPED)


def _find(process: Process, start: int, end: int, categories: int, flags: int) -> Iterator[Ints]:
    try:
        yield from _scan(process, start, end, categories)
    except OSError as error:
        if error.errno != errno.ENOTTY:
            raise
        yield from _read_through(process, start, end, flags)


def _scan(process: Process, start: int, end: int, categories: int) -> Iterator[Ints]:
    """PAGEMAP_SCAN (Linux 6.7) steps over missing page tables, so holes cost nothing."""
    found = np.empty((512, 3), np.int64)
    # struct pm_scan_arg: size, flags, start, end, walk_end, vec, vec_len, max_pages, then the
    # categories that are inverted, required, sufficient and returned.
    wanted = [_IS_ZERO_PAGE, _IS_ZERO_PAGE, categories, 0]
    while start < end:
        request = np.array(
            [96, 0, start, end, 0, found.ctypes.data, len(found), _PAGES_PER_CALL, *wanted],
            np.uint64,
        )
        count = fcntl.ioctl(process.pagemap, _PAGEMAP_SCAN, request.data)
        start = int(request[4])
        yield found[:count, :2].copy()


def _read_through(process: Process, start: int, end: int, wanted: int) -> Iterator[Ints]:
    step = _PAGES_PER_CALL * PAGE_BYTES
    for first in range(start, end, step):
        flags = read(process, ranges.from_pairs([(first, min(first + step, end))]))
        yield ranges.from_pages(first + np.flatnonzero(flags & wanted) * PAGE_BYTES)
