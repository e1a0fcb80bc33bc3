"""Snapshots from the text of ftrace, `perf script`, `perf trace` and `trace-cmd report`."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from damond.traces.perf_trace import as_ftrace, has_perf_trace
from damond.traces.rows import EventRows, TextBlock
from damond.traces.snapshot import (
    Aggregations,
    Remarks,
    Snapshot,
    TraceError,
    limit_regions,
    limit_sources,
)
from damond_policy.arrays import Ints

MAX_LINE_BYTES = 1 << 20
MAX_FOREIGN_BYTES = 256 << 20
"""Of text in a row without the event. This bounds what a compressed file can make us read."""

# What stands before the event: the task, then CPU and flags, the time, and perf's period.
_HEAD_BYTES = 256
_TASK = re.compile(rb"[^\s\[]+(?:-| +(?:\d+/)?)(\d{1,10})(?=[ \t])|kdamond\.\w+")
_TIME = re.compile(rb"[ \t\n](?:(\d{1,11}\.\d+)|(\d{1,17})us.?):[ \t]+(?:\d+[ \t]+)?(?:damon:)?\Z")
_COLOUR = re.compile(rb"\x1b\[[\d;]{0,32}[mK]")
# ftrace's default clock may differ a little between CPUs.
_CLOCK_SKEW_S = 0.5
# A kdamond writes a snapshot's rows in one go, at 0.3 ms a row at worst in an emulated guest. It
# may be preempted, but a row that comes a default aggregation (0.1 s) late is another snapshot's.
_WRITING_S, _WRITING_S_PER_ROW = 0.08, 0.001
_EVENT, _EVENT_WITH_PROBES = b"damon_aggregated:", b"damon_region_aggregated:"
# Without its newline, a row is known to be whole only if an age or a bracket follows the count.
_WHOLE_ROW = re.compile(rb"(?:\d: \d+ \d+(?: probe_hits=[\da-f ]*)?|aggregated\(.*\))\s*\Z")


@dataclass
class _Partial:
    """The rows so far of one target's snapshot."""

    target: int
    nr_regions: int
    time_s: float
    line: int
    end: int = 0
    count: int = 0
    pieces: list[tuple[Ints, ...]] = field(default_factory=list)

    @property
    def latest_s(self) -> float:
        """The time by which all of its rows were written."""
        return self.time_s + _WRITING_S + _WRITING_S_PER_ROW * self.nr_regions


class TextParser:
    """Takes text in pieces of any size. A snapshot comes out when the next one has been seen."""

    def __init__(self, remarks: Remarks | None = None) -> None:
        self.remarks = remarks or Remarks()
        self._rest = b""
        self._line = 1
        self._foreign_bytes = 0
        self._task_width = 0
        self._has_plain_event = False
        self._partial: dict[str, _Partial] = {}
        self._sources: dict[str, Aggregations] = {}
        self._source_of: dict[tuple[str, int], Aggregations] = {}

    def feed(self, data: bytes) -> list[Snapshot]:
        if b"\r" in data:
            # A lone CR ends a line too. One at the very end waits for what follows it.
            data, self._rest = self._rest + data, b""
            data = data.replace(b"\r\n", b"\n")
            data = data[:-1].replace(b"\r", b"\n") + data[-1:]
        cut = data.rfind(b"\n") + 1
        snapshots = self._parse(TextBlock(self._rest, memoryview(data)[:cut])) if cut else []
        self._rest = data[cut:] if cut else self._rest + data
        if len(self._rest) > MAX_LINE_BYTES:
            raise _too_long(self._line)
        return snapshots

    def finish(self) -> list[Snapshot]:
        """The snapshots still held back at the end of the text."""
        rest, self._rest, line = without_colours(self._rest), b"", self._line
        snapshots = []
        if _WHOLE_ROW.search(rest[-512:]):
            snapshots = self._parse(TextBlock(rest, b"\n"))
        elif b"kdamond" in rest or b"_aggregated" in rest:
            self.remarks.cut_off(f"line {line:,}")
        ended_s = max((each.time_s for each in self._sources.values()), default=0)
        for task, partial in self._partial.items():
            if partial.time_s < ended_s - _CLOCK_SKEW_S:
                self._note_incomplete(partial)
                continue
            self.remarks.cut_off(f"line {line - (not rest):,}")
            source = self._source_of.get((task, partial.target))
            if source and source.continued_by(partial.target, partial.time_s):
                source.flush()
        self._partial.clear()
        return snapshots + [each for source in self._sources.values() for each in source.flush()]

    def _parse(self, block: TextBlock) -> list[Snapshot]:
        if b"\x1b" in block.text:
            block = TextBlock(without_colours(block.text[1 : block.newlines[-1] + 1]))
        too_long = np.diff(block.newlines) > MAX_LINE_BYTES + 1
        if too_long.any():
            raise _too_long(self._line + int(too_long.argmax()))
        if has_perf_trace(block.text):
            block = TextBlock(as_ftrace(block.text[1 : block.newlines[-1] + 1]))
        rows = block.rows(_EVENT)
        # With both events on, the kernel reports each region twice.
        self._has_plain_event |= len(rows.line) > 0
        if not self._has_plain_event:
            rows = block.rows(_EVENT_WITH_PROBES)
        if not rows.valid.all():
            raise TraceError(
                f"line {self._line + rows.line[rows.valid.argmin()]:,}: damaged event. Expected "
                "fields like 'target_id=N nr_regions=N START-END: COUNT', or from `perf trace` "
                "like '(nr_regions: N, start: N, end: N)'."
            )
        self._foreign_bytes = 0 if len(rows.line) else self._foreign_bytes + block.newlines[-1]
        if self._foreign_bytes > MAX_FOREIGN_BYTES:
            raise TraceError(
                f"line {self._line:,}: no damon_aggregated event in {MAX_FOREIGN_BYTES >> 20} MiB "
                "of text. If there are some later, pick them out with: grep damon_aggregated"
            )
        snapshots = []
        for first, stop, task in self._runs(block, rows) if len(rows.line) else ():
            while first < stop:
                partial = self._partial_for(task, block, rows, first)
                most = range(first, min(stop, first + partial.nr_regions - partial.count))
                piece = slice(first, first + self._count_in_time(partial, block, rows, most))
                partial.pieces.append((rows.start[piece], rows.end[piece], rows.accesses[piece]))
                partial.count += piece.stop - first
                partial.end, first = rows.end.item(piece.stop - 1), piece.stop
                if partial.count == partial.nr_regions:
                    snapshots += self._complete(task, self._partial.pop(task))
        self._line += len(block.newlines) - 1
        return snapshots

    def _runs(self, block: TextBlock, rows: EventRows) -> list[tuple[int, int, str]]:
        """Runs of rows that have one task and target and rising addresses, with their task."""
        width = self._task_width
        follows = (
            block.same_beginning(rows.line_at, width)
            & (rows.target[1:] == rows.target[:-1])
            & (rows.nr_regions[1:] == rows.nr_regions[:-1])
            & (rows.start[1:] >= rows.end[:-1])
        )
        firsts = np.append(True, ~follows).nonzero()[0]
        tasks, known = [], dict[bytes, str]()
        for first, begin in zip(firsts.tolist(), rows.line_at[firsts].tolist(), strict=True):
            if (key := block.text[begin : begin + width]) not in known:
                known[key] = self._task(block.text[begin : rows.event_at[first]][:_HEAD_BYTES])
            tasks.append(known[key])
        if self._task_width > width:
            return self._runs(block, rows)
        return list(
            zip(firsts.tolist(), [*firsts[1:].tolist(), len(rows.line)], tasks, strict=True)
        )

    def _task(self, head: bytes) -> str:
        """Only the pid tells kdamonds apart, and ftrace may forget a task's name."""
        match = _TASK.search(head, max(0, head.find(b"kdamond")))
        self._task_width = max(self._task_width, match.end() + 1 if match else len(head))
        if match is None:
            return "kdamond"
        return f"kdamond {match[1].decode()}" if match[1] else match[0].decode()

    def _partial_for(self, task: str, block: TextBlock, rows: EventRows, row: int) -> _Partial:
        target, nr_regions = rows.target.item(row), rows.nr_regions.item(row)
        line, time_s = self._line + rows.line.item(row), self._time_s(block, rows, row)
        if partial := self._partial.get(task):
            same = (partial.target, partial.nr_regions) == (target, nr_regions)
            if same and rows.start.item(row) >= partial.end and time_s <= partial.latest_s:
                return partial
            self._note_incomplete(partial)
        place = f"line {line:,}"
        limit_regions(nr_regions, place)
        limit_sources(len(self._partial), place)
        partial = self._partial[task] = _Partial(target, nr_regions, time_s, line)
        return partial

    def _count_in_time(
        self, partial: _Partial, block: TextBlock, rows: EventRows, run: range
    ) -> int:
        """How many rows of a run are the snapshot's. Its first is, and nearly always its last."""
        if self._time_s(block, rows, run[-1]) <= partial.latest_s:
            return len(run)
        return bisect_right(run, partial.latest_s, 1, key=lambda r: self._time_s(block, rows, r))

    def _time_s(self, block: TextBlock, rows: EventRows, row: int) -> float:
        end = rows.event_at.item(row)
        time = _TIME.search(block.text, max(rows.line_at.item(row) - 1, end - 48), end)
        if not time:
            raise TraceError(
                f"line {self._line + rows.line.item(row):,}: no time, such as '12.345678:', before "
                "the event. Print the trace with its times, from a clock that counts seconds."
            )
        return float(time[1]) if time[1] else int(time[2]) / 1e6

    def _note_incomplete(self, partial: _Partial) -> None:
        self.remarks.add(
            "incomplete",
            f"The snapshot at line {partial.line:,} has only {partial.count:,} of its "
            f"{partial.nr_regions:,} regions and was dropped: events were lost or damaged, "
            "or a filter such as `perf record --filter` left them out.",
        )

    def _complete(self, task: str, whole: _Partial) -> list[Snapshot]:
        source = self._source_of.get((task, whole.target)) or self._place(task, whole)
        if whole.time_s < source.time_s - _CLOCK_SKEW_S:
            raise TraceError(
                f"line {whole.line:,}: time goes back from {source.time_s:.6f} to "
                f"{whole.time_s:.6f}. If traces were joined, give each as a file of its own."
            )
        columns = whole.pieces[0]
        if len(whole.pieces) > 1:
            columns = tuple(map(np.concatenate, zip(*whole.pieces, strict=True)))
        return source.add(whole.target, whole.time_s, columns)

    def _place(self, task: str, whole: _Partial) -> Aggregations:
        """Find the source of a target that has not been seen before."""
        name = task
        if task in self._sources and whole.time_s < self._sources[task].time_s - _CLOCK_SKEW_S:
            # `damo convert` writes all of one target's snapshots before the next target's.
            name = f"{task} target {whole.target}"
        source = self._sources.setdefault(name, Aggregations(name))
        limit_sources(len(self._sources), f"line {whole.line:,}")
        self._source_of[task, whole.target] = source
        return source


def without_colours(text: bytes) -> bytes:
    """`grep --color=always` and terminal logs leave these codes in."""
    return _COLOUR.sub(b"", text)


def _too_long(line: int) -> TraceError:
    return TraceError(
        f"line {line:,} is longer than {MAX_LINE_BYTES >> 20} MiB, so this is not a text trace."
    )


def read_text(chunks: Iterable[bytes], remarks: Remarks) -> Iterator[Snapshot]:
    parser = TextParser(remarks)
    for chunk in chunks:
        yield from parser.feed(chunk)
    yield from parser.finish()
