"""System calls that Python lacks, or has only in builds against a recent C library."""

import ctypes
import os
import platform

# Calls since Linux 5.1 have the same number on every architecture but Alpha and MIPS.
_PIDFD_OPEN, _PROCESS_MADVISE, _CACHESTAT = 434, 440, 451
# Where a machine isn't listed, the numbers are those of asm-generic/unistd.h.
_SET_MEMPOLICY, _MOVE_PAGES, _PERF_EVENT_OPEN = {
    "x86_64": (238, 279, 298),
    "ppc64le": (261, 301, 319),
    "s390x": (270, 310, 331),
}.get(platform.machine(), (237, 239, 241))
_PERF_FLAG_FD_CLOEXEC = 8

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


def _call(*arguments: int) -> int:
    result: int = _syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def pidfd_open(pid: int) -> int:
    return _call(_PIDFD_OPEN, pid, 0)


def process_madvise(pidfd: int, vectors_address: int, count: int, advice: int) -> int:
    """Returns the bytes advised, which may be more than were moved."""
    return _call(_PROCESS_MADVISE, pidfd, vectors_address, count, advice, 0)


def cachestat(file: int, offset: int, size_bytes: int) -> tuple[int, int]:
    """How many pages of a range of a file are cached, and how many were evicted (Linux 6.5)."""
    span, counts = (ctypes.c_uint64 * 2)(offset, size_bytes), (ctypes.c_uint64 * 5)()
    _call(_CACHESTAT, file, ctypes.addressof(span), ctypes.addressof(counts), 0)
    return counts[0], counts[3]


def set_mempolicy(mode: int, nodes: frozenset[int]) -> None:
    """Set where the calling thread's page faults take memory from."""
    words = max(nodes, default=0) // 64 + 1
    mask = (ctypes.c_uint64 * words)()
    for node in nodes:
        mask[node // 64] |= 1 << node % 64
    _call(_SET_MEMPOLICY, mode, ctypes.addressof(mask), 64 * words + 1)


def move_pages(pid: int, count: int, pages: int, nodes: int, status: int, flags: int) -> None:
    """`pages`, `nodes` and `status` are the addresses of arrays. With no `nodes`, it only asks."""
    _call(_MOVE_PAGES, pid, count, pages, nodes, status, flags)


def perf_event_open(attributes: bytes, cpu: int) -> int:
    """An event for every task on a CPU."""
    held = ctypes.create_string_buffer(attributes)
    return _call(_PERF_EVENT_OPEN, ctypes.addressof(held), -1, cpu, -1, _PERF_FLAG_FD_CLOEXEC)
