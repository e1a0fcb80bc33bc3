"""Snapshots from damo's JSON: a list of records, each with one target's snapshots.

The text takes about 450 bytes a region, so it is never held whole. Each list of regions is decoded
as it arrives and leaves only its number behind; the outline that remains is decoded at the end.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from damond.traces import damo_numbers as numbers
from damond.traces.damo_numbers import Number
from damond.traces.damo_regions import RegionList, RegionLists
from damond.traces.nesting import nests_deeper
from damond.traces.snapshot import (
    MAX_TIME_S,
    Aggregations,
    Remarks,
    Snapshot,
    TraceError,
    in_order,
    limit_sources,
)
from damond_policy.arrays import Ints

MAX_SNAPSHOTS = 1_000_000
MAX_ROWS = 50_000_000
"""A target's snapshots come only after all of the last target's, so all rows are held."""
MAX_SNAPSHOT_BYTES = 192 << 20
MAX_DEPTH = 64
_DEFAULT_SAMPLES = 20  # In an aggregation, with DAMON's default intervals.
_SPARE_OUTLINE_BYTES = 4 << 20
_OUTLINE_BYTES_PER_SNAPSHOT = 1 << 10

_KEY = b'"regions"'
_OPENING = re.compile(rb"\s*:\s*(\[)\s*(\])?")
# No list within a region holds objects, so this ends the list of regions.
_CLOSING = re.compile(rb"\}\s*\]")
_PADDING = re.compile(rb"\n\s+")
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")


class _Snapshot(msgspec.Struct, gc=False):
    end_time: Number
    regions: int
    start_time: Number | None = None


class _Goal(msgspec.Struct):
    aggrs: Number = 0
    """How many aggregations lie between two tunings. 0 turns tuning off."""
    max_sample_us: Number = 0


class _Intervals(msgspec.Struct):
    sample_us: Number
    aggr_us: Number
    intervals_goal: _Goal | None = None

    def samples(self) -> int:
        """How many an aggregation has."""
        ratio = numbers.seconds(self.aggr_us, 1e-6) / numbers.seconds(self.sample_us, 1e-6)
        return min(max(round(ratio), 1), 1 << 32)

    def longest_s(self) -> float | None:
        """The longest aggregation that these allow. Tuning keeps its number of samples."""
        try:
            if (goal := self.intervals_goal) and numbers.counts([goal.aggrs]).item():
                return numbers.seconds(goal.max_sample_us, 1e-6) * self.samples()
            return numbers.seconds(self.aggr_us, 1e-6)
        except ValueError, ArithmeticError:
            return None  # The times alone then tell what a gap is.


class _Record(msgspec.Struct):
    snapshots: list[_Snapshot]
    kdamond_idx: int | str | None = None
    context_idx: int | str | None = None
    scheme_idx: int | str | None = None
    target_id: int | str | None = None
    intervals: _Intervals | None = None


class _Splitter:
    """Takes the lists of regions out of the text."""

    def __init__(self) -> None:
        self.outline = bytearray()
        self.lists = RegionLists()
        self.whole_to = 0
        """How much of the outline leads up to the end of the last whole list."""
        self.offset = 0

    def split(self, chunks: Iterable[bytes]) -> None:
        text = bytearray()
        for chunk in chunks:
            searched = max(1, len(text) - len(_KEY))
            text += chunk
            done = 0
            while (key := text.find(_KEY, searched)) >= 0:
                self._take(text, done, key)
                done, searched = key, key + 1
            del text[:done]
            if len(text) > MAX_SNAPSHOT_BYTES:
                raise TraceError(
                    f"byte {self.offset:,} of the JSON: a snapshot takes more than "
                    f"{MAX_SNAPSHOT_BYTES >> 20} MiB."
                )
        self._take(text, 0, len(text), last=True)

    def _take(self, text: bytearray, begin: int, end: int, *, last: bool = False) -> None:
        """Take the text from one "regions" key up to the next."""
        rest = begin
        if text.startswith(_KEY, begin) and (
            opened := _OPENING.match(text, begin + len(_KEY), end)
        ):
            last_row = max(opened.end(), text.rfind(b'"nr_accesses"', begin, end))
            if closed := opened if opened[2] else _CLOSING.search(text, last_row, end):
                rest = closed.end()
                self.outline += b"%s:%d" % (_KEY, self.lists.count)
                self.whole_to = len(self.outline)
                with memoryview(text)[opened.start(1) : rest] as regions:
                    self.lists.add(regions, self.offset)
            elif last:
                # The list is cut off, so its opening is all that the outline needs.
                self.outline += _KEY + b":["
                self.offset += end - begin
                return
        self.offset += end - begin
        room = _SPARE_OUTLINE_BYTES + _OUTLINE_BYTES_PER_SNAPSHOT * self.lists.count
        if len(self.outline) + end - rest > room or self.offset > room * 4 + self.lists.rows * 2048:
            raise TraceError(
                f"byte {self.offset:,} of the JSON: it has too few regions to be a damo record."
            )
        self.outline += _PADDING.sub(b"\n", text[rest:end])
        if self.lists.count > MAX_SNAPSHOTS or self.lists.rows > MAX_ROWS:
            raise TraceError(
                f"byte {self.offset:,} of the JSON: over {MAX_SNAPSHOTS:,} snapshots or "
                f"{MAX_ROWS:,} regions in all. Only a text trace may have any length."
            )


def read_damo_json(chunks: Iterable[bytes], remarks: Remarks) -> Iterator[Snapshot]:
    splitter = _Splitter()
    splitter.split(chunks)
    lists = splitter.lists.converted()
    entries: dict[str, list[_Entry]] = defaultdict(list)
    for record in _records(splitter, remarks):
        source = _source_name(record)
        longest_s = record.intervals.longest_s() if record.intervals else None
        entries[source] += (_entry(record, each, lists, longest_s) for each in record.snapshots)
        limit_sources(len(entries), source)
        if record.scheme_idx is not None:
            remarks.add_once("The trace holds only the regions that a DAMOS scheme tried.")
    for source, listed in entries.items():
        aggregations = Aggregations(source)
        for entry in sorted(listed, key=attrgetter("time_s")):
            for target, rows in _targets(entry, lists[entry.number].in_order, remarks):
                yield from aggregations.add(
                    target, entry.time_s, rows, entry.span_s, entry.longest_s
                )
        yield from aggregations.flush()


class _Entry(NamedTuple):
    time_s: float
    span_s: float | None
    longest_s: float | None
    target: int | None
    number: int
    rows: tuple[Ints, ...]


def _entry(
    record: _Record, snapshot: _Snapshot, lists: list[RegionList], longest_s: float | None
) -> _Entry:
    number = snapshot.regions
    try:
        start, end, counts = lists[number].rows
        time_s = numbers.seconds(snapshot.end_time, 1e-9)
        if abs(time_s) > MAX_TIME_S:
            raise ValueError("its time is out of range")
        span_s = None
        if snapshot.start_time is not None:
            span_s = max(0, time_s - numbers.seconds(snapshot.start_time, 1e-9)) or None
        if lists[number].in_percent:
            samples = record.intervals.samples() if record.intervals else _DEFAULT_SAMPLES
            counts = np.ceil(counts * samples / 10_000).astype(np.int64)
        target = None if record.target_id is None else int(record.target_id)
    except (ValueError, IndexError, ArithmeticError) as error:
        raise TraceError(f"snapshot {number + 1:,}: {error}.") from None
    return _Entry(time_s, span_s, longest_s, target, number, (start, end, counts))


def _targets(
    entry: _Entry, rising: bool, remarks: Remarks
) -> Iterator[tuple[int, tuple[Ints, ...]]]:
    """Each address space of a list. `rising` says that it is known to be one, in order."""
    if rising:
        yield entry.target or 0, entry.rows
        return
    parts: Iterable[tuple[int, tuple[Ints, ...]]]
    if entry.target is not None:
        parts = [(entry.target, entry.rows)]
    else:
        # A scheme's tried regions don't name their targets, which follow each other in one list.
        start, end, _ = entry.rows
        firsts = (start[1:] < end[:-1]).nonzero()[0] + 1
        parts = enumerate(zip(*(np.split(column, firsts) for column in entry.rows), strict=True))
    for target, rows in parts:
        if ordered := in_order(rows, f"Snapshot {entry.number + 1:,}", remarks):
            yield target, ordered


def _source_name(record: _Record) -> str:
    name = f"kdamond.{record.kdamond_idx or 0}"
    if record.context_idx not in (None, 0, "0"):
        name += f" context {record.context_idx}"
    return name if record.scheme_idx is None else f"{name} scheme {record.scheme_idx}"


def _records(splitter: _Splitter, remarks: Remarks) -> list[_Record]:
    if nests_deeper(splitter.outline, MAX_DEPTH):
        raise TraceError(f"this is not a damo record: it nests more than {MAX_DEPTH} levels deep.")
    decode = msgspec.json.Decoder(list[_Record]).decode
    try:
        try:
            return decode(splitter.outline)
        except msgspec.DecodeError as error:
            # The next prompt may have been pasted below it. More regions would be a second record.
            end = int(after[1]) - 1 if (after := _TRAILING.search(str(error))) else 0
            if end >= splitter.whole_to > 0:
                return decode(splitter.outline[:end])
            if not _is_cut_off(splitter.outline):
                raise
        remarks.cut_off(f"byte {splitter.offset:,} of the JSON")
        return decode(splitter.outline[: splitter.whole_to] + b"}]}]") if splitter.whole_to else []
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TraceError(f"this is not a damo record: {_located(error, splitter)}.") from None


def _is_cut_off(outline: bytearray) -> bool:
    try:
        msgspec.json.decode(outline, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False


def _located(error: Exception, splitter: _Splitter) -> str:
    """A byte of the outline means nothing to the user, so name the snapshot instead."""

    def place(match: re.Match[str]) -> str:
        passed = splitter.outline.count(_KEY, 0, int(match[1]))
        return f"after snapshot {passed:,}" if passed else "before the first snapshot"

    return re.sub(r"\(byte (\d+)\)", place, str(error))
