"""Predictions as CSV or Parquet, streamed.

Whether a trace has several targets shows only when the second appears. The rows before it are
then copied once, with the two columns that tell targets apart.
"""

import csv
import io
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
lazy import pyarrow.parquet

from damond.output import OutputKind
from damond.replay.predictions import PredictionRows
from damond.text import printable

_DECIMALS = 9
_GROUP_VALUES = 1 << 20
_COPY_BYTES = 1 << 20
_OWN_COLUMN = re.compile(r"time_s|start|end|p_hot|contrib_\w+|target|space")


def _are_predictions(file: IO[bytes]) -> bool:
    """A table to which someone has added a column is theirs."""
    header = file.readline(1 << 16)
    names = header.decode(errors="replace").removesuffix("\n").split(",")
    if header.startswith(b"PAR1"):
        with suppress(ImportError, ValueError, OSError):
            names = pyarrow.parquet.read_schema(file).names
    return "p_hot" in names and all(map(_OWN_COLUMN.fullmatch, names))


PREDICTIONS = OutputKind("an earlier table of predictions", _are_predictions)


class _Table:
    def __init__(self, file: IO[bytes], scratch_folder: Path) -> None:
        self._file, self._scratch_folder = file, scratch_folder
        self._several = False

    @contextmanager
    def _taken_back(self) -> Iterator[IO[bytes]]:
        """What was written so far, while the file starts again."""
        self._file.flush()
        with tempfile.TemporaryFile(dir=self._scratch_folder) as copy:
            with Path(f"/proc/self/fd/{self._file.fileno()}").open("rb") as written:
                shutil.copyfileobj(written, copy)
            copy.seek(0)
            self._file.seek(0)
            self._file.truncate()
            yield copy


def _csv_field(text: str) -> bytes:
    # A spreadsheet would run a name that begins like a formula.
    text = printable(text)
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(
        ["'" * text.lstrip().startswith(tuple("=+-@")) + text]
    )
    return line.getvalue().encode()


class CsvTable(_Table):
    _columns: dict[str, np.ndarray] | None = None
    _lines = b""

    def write(self, rows: PredictionRows) -> None:
        if self._columns is None:
            names = ["time_s", *rows.columns, *["target", "space"] * self._several]
            self._file.write(",".join(names).encode() + b"\n")
        # Snapshots that share a tick differ only in their time.
        if rows.columns is not self._columns:
            self._columns, self._lines = rows.columns, self._encode(rows)
        if self._lines:
            time = b"%.6f," % rows.time_s
            self._file.writelines((time, self._lines.replace(b"\n", b"\n" + time), b"\n"))

    def _encode(self, rows: PredictionRows) -> bytes:
        values = [each.round(_DECIMALS).tolist() for each in rows.columns.values()]
        if self._several:
            values += [[None] * len(rows.space), rows.space.tolist()]
        # A JSON array of numbers is a CSV line, and msgspec prints them several times faster.
        text = msgspec.json.encode(list(zip(*values, strict=True)))[2:-2].replace(b"],[", b"\n")
        return text.replace(b"null", _csv_field(rows.target)) if self._several else text

    def name_targets(self, target: str, space: int) -> None:
        """Add the two columns. All rows so far are of this target."""
        self._several = True
        if self._columns is not None:
            self._columns, ending = {}, b",%s,%d\n" % (_csv_field(target), space)
            with self._taken_back() as old:
                self._file.write(old.readline()[:-1] + b",target,space\n")
                while chunk := old.read(_COPY_BYTES):
                    self._file.write(chunk.replace(b"\n", ending))

    def close(self) -> None:
        """Nothing is held back."""


class ParquetTable(_Table):
    def __init__(self, file: IO[bytes], scratch_folder: Path) -> None:
        super().__init__(file, scratch_folder)
        self._arrow = pyarrow
        self._writer: Any = None
        self._held: list[PredictionRows] = []
        self._held_values = 0

    def write(self, rows: PredictionRows) -> None:
        self._held.append(rows)
        self._held_values += (len(rows.space) + 1) * len(rows.columns)
        if self._held_values >= _GROUP_VALUES:
            self._flush()

    def name_targets(self, target: str, space: int) -> None:
        """Add the two columns. All rows so far are of this target."""
        self._several = True
        if self._writer is not None:
            self._writer.close()
            self._writer = None
            with self._taken_back() as old:
                groups = self._arrow.parquet.ParquetFile(old)
                for group in map(groups.read_row_group, range(groups.num_row_groups)):
                    count = len(group)
                    self._append(self._named(group, [target], [count], np.full(count, space)))

    def close(self) -> None:
        self._flush()
        if self._writer is not None:
            self._writer.close()

    def _flush(self) -> None:
        held, self._held, self._held_values = self._held, [], 0
        if not held:
            return
        counts = [len(each.space) for each in held]
        columns = {"time_s": np.repeat([each.time_s for each in held], counts)}
        for name in held[0].columns:
            columns[name] = np.concatenate([each.columns[name] for each in held])
        group = self._arrow.table(columns)
        if self._several:
            space = np.concatenate([each.space for each in held])
            group = self._named(group, [each.target for each in held], counts, space)
        self._append(group)

    def _named(self, group: Any, targets: list[str], counts: list[int], space: np.ndarray) -> Any:
        names = self._arrow.array(map(printable, targets)).take(
            np.arange(len(counts)).repeat(counts)
        )
        return group.append_column("target", names).append_column("space", self._arrow.array(space))

    def _append(self, group: Any) -> None:
        if self._writer is None:
            self._writer = self._arrow.parquet.ParquetWriter(self._file, group.schema)
        self._writer.write_table(group)


def write_rows(snapshots: Iterable[PredictionRows], table: CsvTable | ParquetTable) -> int:
    """Returns how many rows there were."""
    count, first, several = 0, None, False
    for rows in snapshots:
        if len(rows.space) and not several:
            first = first or (rows.target, int(rows.space[0]))
            # Cells are sorted by space.
            if several := any((rows.target, rows.space[i]) != first for i in (0, -1)):
                table.name_targets(*first)
        table.write(rows)
        count += len(rows.space)
    return count
