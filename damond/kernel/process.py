"""A handle on one address space, which a reused pid or an exec can't redirect."""

import errno
import os
import select
import weakref
from typing import BinaryIO, NamedTuple

from damond.kernel import files, syscalls

# Fields of /proc/PID/stat, counted from the one after the command's name.
_MINOR_FAULTS, _MAJOR_FAULTS, _START_TIME, _MAPPED, _RESIDENT, _STACK = 7, 9, 19, 20, 21, 25


class Activity(NamedTuple):
    """Counters that stand still while no page of a process comes or goes."""

    minor_faults: int
    major_faults: int
    mapped_bytes: int
    resident_pages: int


class Usage(NamedTuple):
    """A process's anonymous memory."""

    resident_bytes: int
    swapped_bytes: int


class Process:
    """A process as it is between two execs.

    Its descriptors close with the last reference, so no thread can find one closed or reused.
    Methods raise ProcessLookupError once it is gone.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        try:
            self.pidfd = self._own(syscalls.pidfd_open(pid))
            self._folder = self._own(os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY))
            self.pagemap = self._own(os.open("pagemap", os.O_RDONLY, dir_fd=self._folder))
            self._stat_file = self._own(os.open("stat", os.O_RDONLY, dir_fd=self._folder))
        except OSError as error:
            # pidfd_open refuses a thread's id with one or the other, by kernel version.
            if error.errno in (errno.ENOENT, errno.EINVAL):
                raise self._gone() from None
            raise
        stat = self._stat()
        self.identity = (pid, int(stat[_START_TIME]), int(stat[_STACK]))
        """Differs after a reuse of the pid and, as stacks are placed at random, after an exec."""
        self.require_alive()

    def _own(self, descriptor: int) -> int:
        # At exit, the scout or the mover may still be using it.
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def _gone(self) -> ProcessLookupError:
        return ProcessLookupError(errno.ESRCH, f"process {self.pid} has exited or exec'd")

    def exited(self) -> bool:
        poll = select.poll()
        poll.register(self.pidfd, select.POLLIN)
        return bool(poll.poll(0))

    def alive(self) -> bool:
        """Whether the address space is still in use: pagemap reads as empty once it is not."""
        return bool(os.pread(self.pagemap, 8, 0)) and not self.exited()

    def require_alive(self) -> None:
        if not self.alive():
            raise self._gone()

    def open(self, name: str) -> BinaryIO:
        """A file of /proc/PID, unbuffered."""
        try:
            return os.fdopen(os.open(name, os.O_RDONLY, dir_fd=self._folder), "rb", buffering=0)
        except FileNotFoundError:
            raise self._gone() from None

    def read(self, name: str) -> bytes:
        with self.open(name) as stream:
            return stream.read()

    def _stat(self) -> list[bytes]:
        return os.pread(self._stat_file, 4096, 0).rpartition(b")")[2].split()

    def activity(self) -> Activity:
        stat = self._stat()
        return Activity(*(int(stat[i]) for i in (_MINOR_FAULTS, _MAJOR_FAULTS, _MAPPED, _RESIDENT)))

    def usage(self) -> Usage:
        status = files.counters(self.read("status"))
        return Usage(status.get("RssAnon", 0), status.get("VmSwap", 0))
