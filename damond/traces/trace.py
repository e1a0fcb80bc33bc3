"""Opens a trace of any format, recognised by its content."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from damond.traces.snapshot import Remarks
from damond.traces.stream import Stream, as_utf8, chunks_of, inflated, is_compressed
from damond.traces.text import read_text
from damond.traces.ticks import Tick, Ticker


class Trace:
    """A stream of ticks that can be read once. The totals are complete when it has been read."""

    def __init__(self, path: Path) -> None:
        self.name = "standard input" if str(path) == "-" else str(path)
        self.snapshots = 0
        self.rows = 0
        self.duration_s = 0.0
        self.residency_known = False
        self.progress: float | None = None
        self._remarks = Remarks()
        self._exit = ExitStack()
        self._file = self._exit.enter_context(path.open("rb"))
        stream = Stream(chunks_of(self._file))
        if is_compressed(stream.peek(2)):
            stream = Stream(inflated(stream, self._remarks))
        self.format = "text"
        self._snapshots = read_text(as_utf8(stream), self._remarks)

    @property
    def remarks(self) -> list[str]:
        return self._remarks.sentences()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def __iter__(self) -> Iterator[Tick]:
        ticker = Ticker()
        for snapshot in self._snapshots:
            self.snapshots += 1
            self.rows += len(snapshot.start)
            for tick in ticker.add(snapshot):
                self.duration_s = tick.observation.time_s
                yield tick
        yield from ticker.finish()


def open_trace(path: Path) -> Trace:
    return Trace(path)
