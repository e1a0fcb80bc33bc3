"""The host's major faults as they happen, from perf. While there are none, it costs nothing."""

import mmap
import os
import struct
from contextlib import ExitStack

import numpy as np

from damond.kernel import files, syscalls
from damond.kernel.files import PAGE_BYTES
from damond_policy.arrays import Ints

# include/uapi/linux/perf_event.h
_SOFTWARE, _MAJOR_FAULTS, _TID_TIME_ADDRESS, _USE_CLOCK, _MONOTONIC = 1, 6, 2 | 4 | 8, 1 << 25, 1
_WAKE_AFTER = 3
_ATTRIBUTES = struct.pack(
    "IIQQQQQI40xi",
    *(_SOFTWARE, 96, _MAJOR_FAULTS, 1, _TID_TIME_ADDRESS, 0, _USE_CLOCK, _WAKE_AFTER, _MONOTONIC),
)
_HEADER, _SAMPLE, _IS_SAMPLE = struct.Struct("IHH"), struct.Struct("8xI4xqq"), 9
_HEAD, _TAIL = 1024 // 8, 1032 // 8
_RING_BYTES = max(32 << 10, PAGE_BYTES)


class MajorFaults:
    """A ring for each CPU. Raises PermissionError without CAP_PERFMON, or Debian's consent."""

    def __init__(self) -> None:
        self.descriptors: list[int] = []
        """Each becomes readable after a few faults."""
        self._rings: list[mmap.mmap] = []
        with ExitStack() as stack:
            for cpu in files.numbers("/sys/devices/system/cpu/online"):
                self.descriptors.append(event := syscalls.perf_event_open(_ATTRIBUTES, cpu))
                stack.callback(os.close, event)
                ring = mmap.mmap(event, PAGE_BYTES + _RING_BYTES, trackfd=False)
                self._rings.append(stack.enter_context(ring))
            self.close = stack.pop_all().close

    def read(self) -> Ints:
        """The new ones, oldest first, as rows: pids, monotonic nanoseconds and addresses."""
        found = []
        for ring in self._rings:
            with memoryview(ring) as view, view.cast("Q") as words:
                head, tail = words[_HEAD], words[_TAIL]
                data = 2 * ring[PAGE_BYTES:] if head != tail else b""
                words[_TAIL] = head
            at, end = tail % _RING_BYTES, tail % _RING_BYTES + head - tail
            while at < end:
                kind, _, size_bytes = _HEADER.unpack_from(data, at)
                if kind == _IS_SAMPLE:
                    found.append(_SAMPLE.unpack_from(data, at))
                at += size_bytes or end
        faults: Ints = np.array(found, np.int64).reshape(-1, 3)
        return faults.take(faults[:, 1].argsort(), axis=0).T
