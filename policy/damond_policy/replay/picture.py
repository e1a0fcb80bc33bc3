"""A source's whole replay at a bounded resolution: address bands by time columns."""

from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.cells import Cells, inherit
from damond_policy.observation import MIN_BURST
from damond_policy.replay.blocks import TickBlock
from damond_policy.replay.ledger import Moves

MAX_BANDS, MAX_COLUMNS = 256, 960
ROWS = 384
LAYERS = ("seen", "accessed", "far", "pageout", "prefetch", "refault")


@dataclass
class _Column:
    time_s: float
    ticks: int
    bands: Cells
    layers: Floats
    """Per layer and band: the share of its cells, added up over the ticks."""
    row: Floats

    def absorb(self, later: _Column) -> _Column:
        if later.bands is not self.bands:
            self.layers = inherit(self.layers, later.bands.origins(self.bands), 0)
        self.bands, self.ticks = later.bands, self.ticks + later.ticks
        self.layers, self.row = self.layers + later.layers, self.row + later.row
        return self


@dataclass
class Image:
    """A finished picture. Columns hold equal numbers of ticks, so gaps take no room."""

    time_s: Floats
    """When each column begins, and then when the last one ends."""
    bands: Cells
    """One for each row. A band may fill several rows."""
    layers: dict[str, Floats]
    """For each of `LAYERS`, rows by columns: the mean share of the band's cells in a tick."""
    rows: np.ndarray
    """Each column's sum of the ledger's rows."""


class Picture:
    """Columns are joined in pairs whenever there are too many."""

    def __init__(self) -> None:
        self._columns: list[_Column] = []
        self._ticks_per_column = 1
        self._cells = self._bands = Cells.uniform(0)
        self._first: Ints = np.empty(0, int)
        self._end_s = 0.0
        self._row_type = np.dtype(float)

    def add(self, block: TickBlock, rows: np.ndarray, moves: Moves) -> None:
        """Draw a block with the ledger's rows and damond's moves."""
        if block.cells is not self._cells:
            self._cells = block.cells
            self._bands, self._first = _bands_of(block.cells)
        seen, used = ~np.isnan(block.accesses), block.accesses >= MIN_BURST
        tables = seen, used, moves.was_far, moves.pageout, moves.prefetch, moves.refaulted
        layers = np.add.reduceat(np.stack(tables, axis=1, dtype=np.float32), self._first, axis=2)
        layers /= np.diff(self._first, append=len(block.cells))
        flat = rows.view(float).reshape(len(rows), -1)
        for time_s, layer, row in zip(block.time_s.tolist(), layers, flat, strict=True):
            self._append(_Column(time_s, 1, self._bands, layer.copy(), row.copy()))
        self._end_s, self._row_type = float(block.time_s[-1] + block.covered_s[-1]), rows.dtype

    def _append(self, column: _Column) -> None:
        columns = self._columns
        if columns and columns[-1].ticks < self._ticks_per_column:
            columns[-1].absorb(column)
            return
        if len(columns) == MAX_COLUMNS:
            columns[:] = map(_Column.absorb, columns[::2], columns[1::2], strict=True)
            self._ticks_per_column *= 2
        columns.append(column)

    def finish(self) -> Image:
        """Lay all columns over one set of bands."""
        columns = self._columns
        bands = _common([column.bands for column in columns])
        origins = {each: bands.origins(each) for each in {column.bands for column in columns}}
        layers = [inherit(c.layers, origins[c.bands], 0) / c.ticks for c in columns]
        return Image(
            np.array([*(column.time_s for column in columns), self._end_s]),
            bands,
            dict(zip(LAYERS, np.stack(layers, axis=2), strict=True)),
            np.concatenate([column.row for column in columns]).view(self._row_type),
        )


def _bands_of(cells: Cells) -> tuple[Cells, Ints]:
    """Equal numbers of cells, and the first of each. A band ends with its first address space."""
    first = np.linspace(0, len(cells), min(len(cells), MAX_BANDS), endpoint=False).astype(int)
    space = cells.space[first]
    stop = np.minimum(np.append(first, len(cells))[1:], cells.space.searchsorted(space, "right"))
    return Cells(space, cells.start[first], cells.end[stop - 1]), first


def _common(layouts: list[Cells]) -> Cells:
    """A band for each row, drawn from all the layouts. Larger bands take more rows.

    To scale, an idle terabyte would hide the rest; by count, a hot spot's tiny cells would.
    """
    listed = np.concatenate([np.column_stack([e.space, e.start, e.end]) for e in layouts])
    if not len(listed):
        return Cells.uniform(0)
    listed = listed[np.lexsort(listed.T[::-1])]
    weight = np.sqrt(listed[:, 2] - listed[:, 1])
    below = np.minimum(weight, np.quantile(weight, 0.95)).cumsum()
    return Cells(*listed[below.searchsorted((np.arange(ROWS) + 0.5) / ROWS * below[-1])].T)
