"""Snapshots from the binary record file that early DAMON kernels and damo wrote.

After the magic string and a version, each snapshot is a timespec, a count of targets and, for each
target, its id, a count of regions and the regions. All is little-endian, 64-bit and unpadded.
"""

import struct
from collections.abc import Iterator

import numpy as np

from damond.traces.snapshot import (
    MAX_TIME_S,
    Aggregations,
    Remarks,
    Snapshot,
    TraceError,
    in_order,
    limit_regions,
)
from damond.traces.stream import Stream
from damond_policy.arrays import Ints
from damond_policy.cells.projection import MAX_SPACES

MAGIC = b"damon_recfmt_ver"

_HEAD = struct.Struct("<qqI")
_TARGET_BY_VERSION = {1: struct.Struct("<iI"), 2: struct.Struct("<QI")}
_COLUMNS = {"start": "<i8", "end": "<i8", "accesses": "<i4"}
_REGION = np.dtype(list(_COLUMNS.items()))


def read_legacy(stream: Stream, remarks: Remarks) -> Iterator[Snapshot]:
    version = int.from_bytes(stream.read(len(MAGIC) + 4)[len(MAGIC) :], "little")
    if version not in _TARGET_BY_VERSION:
        raise TraceError(f"this binary record has version {version}. Only 1 and 2 can be read.")
    aggregations, last_s = Aggregations("kdamond"), 0.0
    while stream.peek(1):
        place = f"byte {stream.offset:,}"
        try:
            time_s, targets = _snapshot(stream, _TARGET_BY_VERSION[version], place)
        except EOFError:
            remarks.cut_off(place)
            break
        # The kernel's clock here is coarse, so real snapshots may share a time.
        if time_s < last_s or (time_s == last_s and not any(len(rows[0]) for _, rows in targets)):
            raise TraceError(f"{place}: time doesn't advance, so the record is damaged.")
        last_s = time_s
        for target, rows in targets:
            if ordered := in_order(rows, f"The snapshot at {place}", remarks):
                yield from aggregations.add(target, time_s, ordered)
    yield from aggregations.flush()


def _snapshot(
    stream: Stream, target_format: struct.Struct, place: str
) -> tuple[float, list[tuple[int, tuple[Ints, ...]]]]:
    seconds, nanoseconds, nr_targets = _HEAD.unpack(_exactly(stream, _HEAD.size))
    if not (0 <= seconds < MAX_TIME_S and 0 <= nanoseconds < 1e9 and nr_targets <= MAX_SPACES):
        raise TraceError(f"{place}: no snapshot begins here, so the record is damaged.")
    targets, total = [], 0
    for _ in range(nr_targets):
        target, count = target_format.unpack(_exactly(stream, target_format.size))
        limit_regions(total := total + count, place)
        regions = np.frombuffer(_exactly(stream, count * _REGION.itemsize), _REGION)
        rows: tuple[Ints, ...] = tuple(regions[name].astype(np.int64) for name in _COLUMNS)
        targets.append((target, rows))
    return seconds + nanoseconds / 1e9, targets


def _exactly(stream: Stream, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data
