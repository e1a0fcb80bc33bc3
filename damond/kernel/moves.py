"""The system calls that move another process's pages. None of them changes a page's content."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterator

import numpy as np

from damond.kernel import ranges
from damond.kernel.process import Process
from damond_policy.arrays import Ints

_PROCESS_MADVISE = 440  # The same number on every architecture but Alpha and MIPS.
_MADV_PAGEOUT = 21
_MAX_VECTORS = 1024
# Linux 6.12 writes a whole huge page past zswap to the disk, but splits one advised in part.
_PART_OF_A_HUGE_PAGE = 1 << 20

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = _libc.process_vm_readv.restype = ctypes.c_ssize_t


def _call(function: "ctypes._NamedFuncPointer", *arguments: int) -> int:
    result: int = function(*map(ctypes.c_long, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def _vectors(start: Ints, length: Ints) -> Iterator[Ints]:
    """Arrays of struct iovec, each short enough for one call."""
    vectors = np.column_stack([start, length]).astype(np.uintp)
    for first in range(0, len(vectors), _MAX_VECTORS):
        yield vectors[first : first + _MAX_VECTORS]


def _advise(process: Process, spans: Ints, advice: int) -> None:
    for vectors in _vectors(spans[:, 0], spans[:, 1] - spans[:, 0]):
        while len(vectors):
            # The pidfd outlives an exec, after which the addresses would mean something else.
            process.require_alive()
            request = (process.pidfd, vectors.ctypes.data, len(vectors), advice, 0)
            try:
                advised = _call(_libc.syscall, _PROCESS_MADVISE, *request)
            except OSError as error:
                if error.errno not in (errno.ENOMEM, errno.EINVAL):
                    raise
                advised = 0
            # The call stops at a range that has just been unmapped or locked. Go on after it.
            vectors = vectors[np.searchsorted(np.cumsum(vectors[:, 1]), advised, "right") + 1 :]


def page_out(process: Process, pages: Ints) -> None:
    """Ask the kernel to reclaim these pages. Only pagemap tells which of them left."""
    _advise(process, ranges.cut(ranges.from_pages(pages), _PART_OF_A_HUGE_PAGE), _MADV_PAGEOUT)


def decompress(process: Process, pages: Ints) -> None:
    """Bring swapped pages into memory but leave them unmapped, a minor fault away."""
    _advise(process, ranges.from_pages(pages), mmap.MADV_WILLNEED)


def touch(process: Process, pages: Ints) -> None:
    """Read a byte of each page, which maps it and marks it as used. The bytes are wiped."""
    sink = np.empty(_MAX_VECTORS, np.uint8)
    local = np.array([sink.ctypes.data, sink.nbytes], np.uintp)
    for vectors in _vectors(pages, np.ones_like(pages)):
        while len(vectors):
            # This call takes a bare pid, so make sure that it is still the same process.
            process.require_alive()
            request = (process.pid, local.ctypes.data, 1, vectors.ctypes.data, len(vectors), 0)
            try:
                touched = _call(_libc.process_vm_readv, *request)
            except OSError as error:
                if error.errno != errno.EFAULT:
                    raise
                touched = 0
            sink.fill(0)
            vectors = vectors[touched + 1 :]
