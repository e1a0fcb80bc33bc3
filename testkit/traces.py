"""Seeded traces of any size, in each format that damond reads."""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from damond.traces.recording import RecordingWriter
from damond.traces.snapshot import Snapshot
from damond_policy.cells import Cells
from damond_policy.observation import Observation
from damond_policy.settings import Settings

_PAGE = 4096
_START_S = 100
_BASE = 0x7F00_0000_0000


def synthetic(
    snapshots: int,
    regions: int,
    *,
    adaptive: bool = False,
    interval_s: float = 1.04,
    seed: int = 0,
) -> Iterator[Snapshot]:
    """Hot, idle and periodic blocks of 1 MiB. Adaptive regions are cut anew in every snapshot."""
    rng = np.random.default_rng(seed)
    blocks = regions // 4 + 1
    period_s = np.where(rng.random(blocks) < 0.4, rng.uniform(15, 120, blocks), np.inf)
    burst_s = rng.choice([np.inf, 3.0], blocks, p=[0.1, 0.9])
    phase_s = rng.uniform(3, 120, blocks)
    for index in range(snapshots):
        time_s = _START_S + index * interval_s
        pages = np.arange(regions + 1) * 256
        if adaptive:
            pages[1:-1] += rng.integers(-127, 128, regions - 1)
        edges = _BASE + pages * _PAGE
        busy = ((time_s + phase_s) % period_s < burst_s).repeat(4)[:regions]
        accesses = rng.binomial(10, np.where(busy, 0.6, 0.0001))
        yield Snapshot(np.zeros(regions, np.int64), edges[:-1], edges[1:], accesses, "", time_s)


def _rows(snapshot: Snapshot) -> Iterator[tuple[int, int, int]]:
    columns = snapshot.start, snapshot.end, snapshot.accesses
    return zip(*(column.tolist() for column in columns), strict=True)


def as_text(snapshots: Iterable[Snapshot]) -> Iterator[bytes]:
    """As `perf script` prints them, which damo reads too."""
    for each in snapshots:
        head = (
            f"       kdamond.0  4452 [000] {each.time_s:12.6f}: damon:damon_aggregated: "
            f"target_id=0 nr_regions={len(each.start)}"
        )
        yield "".join(f"{head} {a}-{b}: {count} 7\n" for a, b, count in _rows(each)).encode()


def as_perf_trace(snapshots: Iterable[Snapshot]) -> Iterator[bytes]:
    """As `perf trace` prints them by default, with each field named."""
    for each in snapshots:
        head = f"{each.time_s * 1000:.3f} kdamond.0/4452 damon:damon_aggregated"
        fields = f"nr_regions: {len(each.start)}, start: %d, end: %d, nr_accesses: %d, age: 7"
        yield "".join(f"{head}({fields % row})\n" for row in _rows(each)).encode()


def as_json(snapshots: Iterable[Snapshot]) -> Iterator[bytes]:
    """As damo 3 writes them, indentation included."""
    region = {
        "start": "%s",
        "end": "%s",
        "nr_accesses": {"samples": "%d", "percent": None},
        "age": {"usec": None, "aggr_intervals": "7"},
        "probe_hits": [],
        "sz_filter_passed": "0 B",
    }
    row = ("\n" + json.dumps(region, indent=4)).replace('"%d"', "%d").replace("\n", "\n" + " " * 20)
    yield b'[{"kdamond_idx": 0, "intervals": null, "target_id": 0, "snapshots": ['
    last_ns = None
    for each in snapshots:
        end_ns = round(each.time_s * 1e9)
        rows = ",".join(row % (f"{a:,}", f"{b:,}", count) for a, b, count in _rows(each))
        times = f'"start_time": "{last_ns or end_ns - 10**9}", "end_time": "{end_ns}"'
        yield f'{"," if last_ns else ""}{{{times}, "regions": [{rows}\n]}}'.encode()
        last_ns = end_ns
    yield b"]}]"


def as_legacy(snapshots: Iterable[Snapshot]) -> Iterator[bytes]:
    yield b"damon_recfmt_ver" + struct.pack("<i", 2)
    for each in snapshots:
        time = divmod(round(each.time_s * 1e9), 10**9)
        yield struct.pack("<qqIQI", *time, 1, 0, len(each.start))
        yield b"".join(struct.pack("<QQI", *row) for row in _rows(each))


def deflated(chunks: Iterable[bytes], *, gzip: bool = False) -> Iterator[bytes]:
    deflater = zlib.compressobj(wbits=zlib.MAX_WBITS + 16 * gzip)
    yield from map(deflater.compress, chunks)
    yield deflater.flush()


def save(path: Path, chunks: Iterable[bytes]) -> Path:
    with path.open("wb") as file:
        file.writelines(chunks)
    return path


def save_recording(path: Path, snapshots: Iterable[Snapshot]) -> Path:
    """Pinned regions, as `damond record` writes them."""
    with RecordingWriter(path) as writer:
        writer.begin("synthetic", Settings(), "")
        cells = None
        for each in snapshots:
            cells = cells or Cells(each.space, each.start, each.end)
            accesses = each.accesses.astype(np.float32)
            writer.write("synthetic", Observation(each.time_s - _START_S, 1, cells, accesses))
    return path
