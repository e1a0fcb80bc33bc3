"""Writes snapshots as a damo record: JSON under zlib, as `damo record` does."""

import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np

from damond.traces.snapshot import Snapshot
from damond.traces.ticks import TICK_S
from damond_policy.arrays import Ints
from damond_policy.cells import Cells, inherit

_REGION = (
    b'{"start":"%d","end":"%d","nr_accesses":{"samples":%d,"percent":null},'
    b'"age":{"usec":null,"aggr_intervals":"%d"}}'
)
_LIVE_INTERVALS = b'{"sample_us":"100000","aggr_us":"1000000","ops_update_us":"1000000"}'


@dataclass
class _Source:
    number: int
    shift_s: float
    """Added to times, so that the first snapshot doesn't start before zero."""
    time_s: float
    cells: Cells = field(default_factory=lambda: Cells.uniform(0))
    streak: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Per region: for how many snapshots it has been accessed or, if negative, idle."""

    def ages(self, snapshot: Snapshot) -> Ints:
        """Recordings keep no ages, so count how long a region has stayed idle, or in use."""
        cells = Cells(snapshot.space, snapshot.start, snapshot.end)
        streak = inherit(self.streak, cells.origins(self.cells), 0)
        used, idle = np.maximum(streak, 0) + 1, np.minimum(streak, 0) - 1
        self.streak = np.select(
            [snapshot.accesses > 0, snapshot.accesses == 0], [used, idle], streak
        )
        self.cells = cells
        ages: Ints = np.abs(self.streak) - 1
        return ages


def write_damo(snapshots: Iterable[Snapshot], out: IO[bytes], scratch: Path, *, live: bool) -> None:
    """`live` says that damond took the snapshots, so that their intervals are known."""
    # damo lists each target's snapshots together, so they wait in a file until all are known.
    with tempfile.TemporaryFile(dir=scratch) as spool:
        places: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for key, times_ns, rows in _by_target(snapshots):
            packed = zlib.compress(np.append(times_ns, rows).tobytes(), 1)
            places.setdefault(key, []).append((spool.tell(), spool.write(packed)))
        deflater = zlib.compressobj(3)
        for text in _json(places, spool, _LIVE_INTERVALS if live else b"null"):
            out.write(deflater.compress(text))
        out.write(deflater.flush())


def _by_target(snapshots: Iterable[Snapshot]) -> Iterator[tuple[tuple[int, int], Ints, Ints]]:
    sources: dict[str, _Source] = {}
    for snapshot in snapshots:
        if snapshot.source not in sources:
            start_s = snapshot.time_s - (snapshot.span_s or TICK_S)
            sources[snapshot.source] = _Source(len(sources), max(0, -start_s), start_s)
        source = sources[snapshot.source]
        start_s = snapshot.time_s - snapshot.span_s if snapshot.span_s else source.time_s
        times_s = np.array([start_s, snapshot.time_s]) + source.shift_s
        times_ns = (times_s * 1e9).round().clip(0, 9e18).astype(np.int64)
        source.time_s = snapshot.time_s
        known = snapshot.accesses >= 0
        # damo counts whole samples. Rounding up loses no access.
        counts = np.ceil(np.where(known, snapshot.accesses, 0)).clip(0, 1 << 32).astype(np.int64)
        rows = np.column_stack([snapshot.start, snapshot.end, counts, source.ages(snapshot)])
        for space in np.unique(snapshot.space[known]).tolist():
            yield (source.number, space), times_ns, rows[known & (snapshot.space == space)]


def _json(
    places: dict[tuple[int, int], list[tuple[int, int]]], spool: IO[bytes], intervals: bytes
) -> Iterator[bytes]:
    yield b"["
    taken: set[int] = set()
    for record, ((source, target), snapshots) in enumerate(places.items()):
        # damo's reports tell records apart by the target's id alone.
        taken.add(target := max(taken) + 1 if target in taken else target)
        yield (
            b'%s{"kdamond_idx":%d,"context_idx":0,"intervals":%s,"scheme_idx":null,'
            b'"target_id":%d,"snapshots":[' % (b"," * (record > 0), source, intervals, target)
        )
        for index, (offset, size) in enumerate(snapshots):
            spool.seek(offset)
            start_ns, end_ns, *rows = np.frombuffer(
                zlib.decompress(spool.read(size)), np.int64
            ).tolist()
            regions = b",".join([_REGION] * (len(rows) // 4)) % tuple(rows)
            head = b'{"start_time":"%d","end_time":"%d","regions":[' % (start_ns, end_ns)
            yield b"," * (index > 0) + head + regions + b"]}"
        yield b"]}"
    yield b"]"
