"""The numbers of a live target's address spaces. A process's private memory has its pid."""

import os

lazy from damond_policy.arrays import Bools
lazy from damond_policy.cells import Cells

_FORKS, _FILES = 1 << 31, 1 << 32


def of_forks(pid: int) -> int:
    """For what a process shares with its forks."""
    return _FORKS + pid


def of_file(device: int, inode: int, system_v: bool) -> int:
    """For shared memory. It stays below 2**53, which any reader of JSON can hold."""
    return _FILES * (1 + 2 * (os.minor(device) % (1 << 19)) + system_v) + inode % _FILES


def is_process(space: int) -> bool:
    return space < _FORKS


def is_file(space: int) -> bool:
    return space >= _FILES


def in_files(cells: Cells) -> Bools:
    return cells.space >= _FILES


def name(space: int) -> str:
    if is_file(space):
        return f"shared memory {space % _FILES}"
    return f"pid {space}" if is_process(space) else f"forks of pid {space - _FORKS}"
