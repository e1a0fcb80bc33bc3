"""A handle on one address space, which a reused pid or an exec can't redirect."""

import errno
import os
import select
import time
import weakref
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from damond.kernel import files, syscalls

# Fields of /proc/PID/stat, counted from the one after the command's name.
_MINOR_FAULTS, _CHILDREN_MINOR, _MAJOR_FAULTS, _CHILDREN_MAJOR = 7, 8, 9, 10
_CHILDREN_USER, _CHILDREN_SYSTEM = 13, 14
_START_TIME, _MAPPED, _RESIDENT, _STACK, _CPU = 19, 20, 21, 25, 36
# As clock_getcpuclockid(3) makes a clock's id, which Python can't be asked for.
_CPUCLOCK_SCHED = 2
_CLOCK_TICK_S = 1 / os.sysconf("SC_CLK_TCK")


def _fields(stat: bytes) -> list[bytes]:
    return stat.rpartition(b")")[2].split()


class Activity(NamedTuple):
    """Counters that stand still while no page of a process comes or goes."""

    minor_faults: int
    major_faults: int
    mapped_bytes: int
    resident_pages: int
    children_major_faults: int
    children_cpu_s: float
    """Of the children that it has waited for."""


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
            self._stat_file = self._own(os.open("stat", os.O_RDONLY, dir_fd=self._folder))
            self.pagemap = self._own(self._open("pagemap"))
        except OSError as error:
            # pidfd_open refuses a thread's id with one or the other, by kernel version.
            if error.errno in (errno.ENOENT, errno.EINVAL):
                raise self._gone() from None
            raise
        self._memory: int | None = None
        # Unlike the rest, this takes the right to attach, which Yama can deny even to root.
        with suppress(PermissionError):
            self._memory = self._own(self._open("mem"))
        stack = _fields(self.read("stat"))[_STACK]
        self.identity = (pid, int(self._stat()[_START_TIME]), int(stack))
        """Differs after a reuse of the pid and, as stacks are placed at random, after an exec."""
        self.require_alive()

    def _own(self, descriptor: int) -> int:
        # At exit, the scanner or the mover may still be using it.
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def _gone(self) -> ProcessLookupError:
        return ProcessLookupError(errno.ESRCH, f"process {self.pid} has exited or exec'd")

    @property
    def readable(self) -> bool:
        return self._memory is not None

    @property
    def memory(self) -> int:
        """A descriptor of its memory, for reading."""
        if self._memory is None:
            raise PermissionError(errno.EPERM, "damond may not read its memory")
        return self._memory

    def main_thread_exited(self) -> bool:
        return self._stat()[0] == b"Z"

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

    def _open(self, name: str, flags: int = os.O_RDONLY) -> int:
        """Once the main thread has exited, only the files of another show the address space."""
        try:
            if self.main_thread_exited():
                threads = set(os.listdir(f"/proc/self/fd/{self._folder}/task"))  # noqa: PTH208
                name = f"task/{min(threads - {str(self.pid)}, default='none')}/{name}"
            return os.open(name, flags, dir_fd=self._folder)
        except FileNotFoundError:
            raise self._gone() from None

    def open(self, name: str, flags: int = os.O_RDONLY) -> BinaryIO:
        """A file of /proc/PID, unbuffered."""
        return os.fdopen(self._open(name, flags), "rb", buffering=0)

    def read(self, name: str) -> bytes:
        with self.open(name) as stream:
            return stream.read()

    def _stat(self) -> list[bytes]:
        return _fields(os.pread(self._stat_file, 4096, 0))

    def cpu_ns(self) -> int:
        """It stands still while no thread runs, and costs a fraction of any file to read."""
        try:
            return time.clock_gettime_ns(~self.pid << 3 | _CPUCLOCK_SCHED)
        except OSError:
            raise self._gone() from None

    def activity(self) -> Activity:
        stat = self._stat()
        sizes = _fields(self.read("stat")) if stat[0] == b"Z" else stat
        return Activity(
            int(stat[_MINOR_FAULTS]),
            int(stat[_MAJOR_FAULTS]),
            int(sizes[_MAPPED]),
            int(sizes[_RESIDENT]),
            int(stat[_CHILDREN_MAJOR]),
            (int(stat[_CHILDREN_USER]) + int(stat[_CHILDREN_SYSTEM])) * _CLOCK_TICK_S,
        )

    def children_faults(self) -> int:
        """Minor and major, of those that it has waited for."""
        stat = self._stat()
        return int(stat[_CHILDREN_MINOR]) + int(stat[_CHILDREN_MAJOR])

    def age_s(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.identity[1] * _CLOCK_TICK_S

    def last_cpu(self) -> int:
        return int(self._stat()[_CPU])

    def children(self) -> frozenset[int]:
        """Those of its main thread."""
        with suppress(FileNotFoundError):
            listing = files.read_long(f"task/{self.pid}/children", self._folder)
            return frozenset(map(int, listing.split()))
        return frozenset()

    def shares_image_with(self, pid: int) -> bool:
        """Whether that process is a fork of this one that hasn't exec'd."""
        with suppress(FileNotFoundError, ProcessLookupError):
            return int(_fields(files.read(f"/proc/{pid}/stat"))[_STACK]) == self.identity[2]
        return False

    def usage(self) -> Usage:
        status = self.read("status")
        return Usage(*(files.counter(status, name) << 10 for name in (b"RssAnon:", b"VmSwap:")))
