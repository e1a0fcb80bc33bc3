"""The system calls that move other processes' pages. None of them changes a page's content."""

import errno
import mmap
import os
import resource
from pathlib import Path

import numpy as np

from damond.kernel import files, ranges, syscalls
from damond.kernel.files import PAGE_BYTES
from damond.kernel.process import Process
from damond_policy.arrays import Ints

_MADV_PAGEOUT = 21
_MAX_VECTORS = 1024
# Linux 6.12 writes a whole huge page past zswap to the disk, but splits one advised in part.
_PART_OF_A_HUGE_PAGE = 1 << 20


def _advise(process: Process, spans: Ints, advice: int) -> None:
    vectors = np.column_stack([spans[:, 0], spans[:, 1] - spans[:, 0]]).astype(np.uintp)
    while count := min(len(vectors), _MAX_VECTORS):
        # The pidfd outlives an exec, after which the addresses would mean something else.
        process.require_alive()
        try:
            advised = syscalls.process_madvise(process.pidfd, vectors.ctypes.data, count, advice)
        except OSError as error:
            if error.errno not in (errno.ENOMEM, errno.EINVAL):
                raise
            advised = 0
        # The call stops at a range that has just been unmapped or locked. Go on after it.
        done = int(np.searchsorted(np.cumsum(vectors[:count, 1]), advised, "right"))
        vectors = vectors[min(done + 1, count) :]


def page_out(process: Process, pages: Ints) -> None:
    """Ask the kernel to reclaim these pages. Only pagemap tells which of them left."""
    _advise(process, ranges.cut(ranges.from_pages(pages), _PART_OF_A_HUGE_PAGE), _MADV_PAGEOUT)


def reclaim(cgroup: Path, size_bytes: int, *, page_cache: bool = False) -> bool:
    """Have the kernel take a cgroup's coldest swappable pages, or else its page cache.

    Returns whether it found enough. Raises EINVAL before Linux 6.11, which can't be told which.
    """
    # Linux 6.12 lacks `max`, and at 200 also drops page cache that has been idle for longer.
    *better, last = ["0"] if page_cache else ["max", "200"]
    for swappiness in (*better, last):
        try:
            files.write(cgroup / "memory.reclaim", f"{size_bytes} swappiness={swappiness}")
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno != errno.EINVAL or swappiness == last:
                raise
        else:
            break
    return True


def reclaim_refusal(cgroup: Path) -> str | None:
    """A request for nothing shows whether one would be taken."""
    try:
        reclaim(cgroup, 0)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT):
            return "it takes Linux 6.11 or later"
        return f"{cgroup}/memory.reclaim can't be written: {error.strerror}"
    return None


def read_ahead(process: Process, spans: Ints) -> None:
    """Start swapped pages on their way into memory. They stay unmapped, a minor fault away."""
    _advise(process, spans, mmap.MADV_WILLNEED)


def touch(process: Process, pages: Ints) -> Ints:
    """Read pages, which maps them and marks them as used. Each overwrites the last, then a wipe.

    `process_vm_readv` would pin them, which gives each process of a fork a copy of its own.
    Returns the pages that couldn't be read.
    """
    sink, unread = np.empty(PAGE_BYTES, np.uint8), []
    try:
        for start, end in ranges.from_pages(pages).tolist():
            while count := min((end - start) // PAGE_BYTES, _MAX_VECTORS):
                try:
                    read_bytes = os.preadv(process.memory, [sink.data] * count, start)
                except OSError as error:
                    if error.errno != errno.EIO:
                        raise
                    read_bytes = 0
                if not read_bytes:
                    process.require_alive()
                    unread.append(start)
                # The call stops at a page that is unmapped or protected. Go on after it.
                start += read_bytes or PAGE_BYTES
    finally:
        sink.fill(0)
    return np.array(unread, np.int64)


def was_in_ram(process: Process, page: Ints) -> bool:
    """Touch one swapped page, and tell whether it was in the swap cache all along.

    pagemap can't tell. But the fault is counted as this thread's, and is then a minor one.
    """
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
    touch(process, page)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_majflt == before
