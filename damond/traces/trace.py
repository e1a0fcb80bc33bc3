"""Opens a trace of any format, recognised by its content."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Self, cast

from damond.traces import frames, legacy
from damond.traces.damo_json import read_damo_json
from damond.traces.recording import RecordingReader
from damond.traces.snapshot import Remarks, Snapshot, TraceError
from damond.traces.stream import Stream, as_utf8, chunks_of, inflated, is_compressed
from damond.traces.text import read_text, without_colours
from damond.traces.ticks import Tick, Ticker
from damond.traces.tools import TOOLS, refuse_unfinished, text_of
from damond.traces.totals import Totals
from damond_policy.errors import InputError

_HEAD_BYTES = 4096
_MAX_LAYERS = 2
_MAX_DURATION_S = 3653 * 86400
_JSON = re.compile(rb'(?m)^[ \t]*\[\s*\{\s*"|\A\s*(\[\s*\]\s*\Z|\{\s*")')
_UTF16 = re.compile(rb"\0?(?:[\t-~]\0){8}")
# What `damo report` prints: raw, access, wss and the like, and trace.
_DAMO_REPORT = re.compile(
    rb"(?m)^[ \t]*(?:base_time_absolute:|monitoring_start:|heatmap:|total size:|# <percentile>)"
    rb"|_aggregated \d+ \d+/\d+ "
)
_UNREAD = {
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"BZh9": "bzip2",
    b"PK\x03\x04": "zip",
}


class Trace(Totals):
    """Ticks that can be read once. The totals and remarks are complete after the last."""

    format: str
    """`recording`, `text`, `damo JSON`, `damo binary`, `perf.data` or `trace.dat`."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        piped = str(path) == "-"
        self.name = "standard input" if piped else str(path)
        self._remarks = Remarks()
        self._recording: RecordingReader | None = None
        self._snapshots: Iterator[Snapshot] = iter(())
        self._size_bytes = self._read_bytes = 0
        self._head = b""
        self._started = False
        with self._errors(), ExitStack() as stack:
            if piped and (sys.stdin is None or sys.stdin.isatty()):
                raise TraceError("it is a terminal, or closed. Pipe a trace in, or name a file.")
            file = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
            self._open(cast(BufferedIOBase, file), stack)
            self._exit = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def __iter__(self) -> Iterator[Tick]:
        with self._reading():
            for tick in self._recorded_ticks() if self._recording else self._projected_ticks():
                if tick.observation.time_s > _MAX_DURATION_S:
                    raise TraceError(
                        f"by snapshot {self.snapshots:,}, time has jumped ahead by over 10 years. "
                        "If traces were joined, give each as a file of its own."
                    )
                self._see_tick(tick)
                yield tick

    def raw_snapshots(self) -> Iterator[Snapshot]:
        """In place of ticks: the snapshots as the file has them, before merging and projection."""
        with self._reading():
            if self._recording:
                yield from map(_as_snapshot, self._recorded_ticks())
            else:
                yield from self._counted_snapshots()

    @property
    def progress(self) -> float | None:
        """The share of the file that has been read, if its size is known."""
        return min(1.0, self._read_bytes / self._size_bytes) if self._size_bytes else None

    @property
    def residency_known(self) -> bool:
        """False if idle ranges may be address space that was never resident."""
        return self._recording is not None and self._recording.residency_known

    @property
    def remarks(self) -> list[str]:
        adaptive = not self.residency_known
        return [
            *self._remarks.sentences(),
            *self._shortcomings(adaptive=adaptive),
            *self._caveats(adaptive=adaptive),
        ]

    @property
    def can_judge(self) -> bool:
        """False if a remark says that the trace is too short or coarse, or shows no access."""
        return not self._shortcomings(adaptive=not self.residency_known)

    def _open(self, file: BufferedIOBase, stack: ExitStack) -> None:
        status = os.fstat(file.fileno())
        self._size_bytes = status.st_size if stat.S_ISREG(status.st_mode) else 0
        stream = plain = Stream(self._counted_chunks(file))
        # damo's zlib may have been gzipped for the journey.
        for _ in range(_MAX_LAYERS):
            if is_compressed(stream.peek(2)):
                stream = Stream(inflated(stream, self._remarks))
        head = stream.peek(_HEAD_BYTES)
        if head.startswith(frames.MAGIC):
            self.format, self._recording = "recording", RecordingReader(stream, self._remarks)
        elif head.startswith(legacy.MAGIC):
            self.format, self._snapshots = "damo binary", legacy.read_legacy(stream, self._remarks)
        elif tool := next((each for each in TOOLS if head.startswith(each.magic)), None):
            refuse_unfinished(head)
            text = text_of(tool, file if self._size_bytes and stream is plain else stream)
            self._size_bytes = 0
            stack.enter_context(closing(text))
            self.format, self._snapshots = tool.format, read_text(text, self._remarks)
        else:
            self._open_text(as_utf8(stream))

    def _open_text(self, stream: Stream) -> None:
        head = self._head = stream.peek(_HEAD_BYTES)
        if not head:
            raise TraceError("it is empty.")
        for magic, name in _UNREAD.items():
            if head.startswith(magic):
                raise TraceError(f"it is compressed with {name}. Unpack it first.")
        if head[257:262] == b"ustar":
            raise TraceError("it is a tar archive. Unpack it first.")
        if json := _JSON.search(head):
            # A prompt may have been pasted above it.
            stream.read(json.start())
            self.format, self._snapshots = "damo JSON", read_damo_json(stream, self._remarks)
        else:
            self.format, self._snapshots = "text", read_text(stream, self._remarks)

    def _counted_chunks(self, file: BufferedIOBase) -> Iterator[bytes]:
        for chunk in chunks_of(file):
            self._read_bytes += len(chunk)
            yield chunk

    def _counted_snapshots(self) -> Iterator[Snapshot]:
        for snapshot in self._snapshots:
            self._see_snapshot(snapshot, snapshot.time_s)
            yield snapshot

    def _projected_ticks(self) -> Iterator[Tick]:
        ticker = Ticker()
        for snapshot in self._counted_snapshots():
            yield from ticker.add(snapshot)
        yield from ticker.finish()

    def _recorded_ticks(self) -> Iterator[Tick]:
        # Each target has a clock of its own, but ticks were written as they came.
        shifts_s, now_s = dict[str, float](), 0.0
        for tick in self._recording or ():
            time_s = tick.observation.time_s
            time_s += shifts_s.setdefault(tick.source, now_s - time_s)
            now_s = max(now_s, time_s)
            self._see_snapshot(_as_snapshot(tick), time_s)
            yield tick

    @contextmanager
    def _reading(self) -> Iterator[None]:
        if self._started:
            raise RuntimeError("a trace can be read only once")
        self._started = True
        with self._errors():
            yield
            if not self.snapshots:
                raise TraceError(" ".join([self._why_empty(), *self._remarks.sentences()]))

    def _why_empty(self) -> str:
        if self._remarks.sentences() or self.format in ("recording", "damo JSON", "damo binary"):
            return "it has no whole snapshot."
        if self.format in (tool.format for tool in TOOLS):
            # trace-cmd prints nothing for a file that is cut off, and exits with 0.
            return (
                f"this {self.format} file gave no damon_aggregated events. It is cut off, or was "
                "recorded without that event, or while DAMON wasn't running."
            )
        if _DAMO_REPORT.search(self._head):
            return (
                "this is a report that damo printed. Give the record that it was made from, "
                "usually damon.data."
            )
        if _UTF16.match(self._head):
            return (
                "it looks like UTF-16 without a byte order mark. Convert it with: "
                f"iconv -f UTF-16{'LE' if self._head[0] else 'BE'} -t UTF-8"
            )
        if b"\x1b[" in self._head and _JSON.search(without_colours(self._head)):
            return "it is JSON with colour codes. Save it without them, as `jq -M` does."
        return (
            "it has no damon_aggregated events, and is neither a damond recording nor a damo "
            "record. Make one with `damond record` or `damo record`."
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except TraceError as error:
            raise InputError(f"{self.name}: {error}") from None
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror}") from None


def open_trace(path: Path) -> Trace:
    """Open a trace or recording; `-` is standard input. Faults in it raise `InputError`."""
    return Trace(path)


def _as_snapshot(tick: Tick) -> Snapshot:
    seen, cells = tick.observation, tick.observation.cells
    return Snapshot(
        cells.space, cells.start, cells.end, seen.accesses, tick.source, seen.time_s, seen.covered_s
    )
