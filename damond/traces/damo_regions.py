"""The lists of regions in damo's JSON, as arrays."""

from itertools import accumulate, pairwise

import msgspec
import numpy as np

from damond.traces import damo_numbers as numbers
from damond.traces.damo_numbers import Number
from damond.traces.snapshot import TraceError, all_in_order, limit_regions
from damond_policy.arrays import Ints

_BATCH_ROWS = 2048


class _Count(msgspec.Struct, gc=False):
    samples: Number | None = None
    percent: Number | None = None


class _Region(msgspec.Struct, gc=False):
    start: Number
    end: Number
    nr_accesses: _Count | Number


class RegionList(msgspec.Struct, gc=False):
    rows: tuple[Ints, ...]
    """Starts, ends and counts."""
    in_percent: bool
    """The counts are in hundredths of a percent, so that a small share stays an access."""
    in_order: bool


_decode = msgspec.json.Decoder(list[_Region]).decode


class RegionLists:
    """Short lists are converted together, or the calls of numpy would take most of the time."""

    def __init__(self) -> None:
        self.count = self.rows = 0
        self._converted: list[RegionList] = []
        self._waiting: list[tuple[int, list[_Region]]] = []
        self._converted_rows = 0

    def add(self, text: memoryview, offset: int) -> None:
        """`offset` is where the list stands in the JSON."""
        try:
            regions = _decode(text)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise TraceError(f"{_place(self.count, offset)}: {error}.") from None
        limit_regions(len(regions), _place(self.count, offset))
        self._waiting.append((offset, regions))
        self.count += 1
        self.rows += len(regions)
        if self.rows - self._converted_rows >= _BATCH_ROWS:
            self.converted()

    def converted(self) -> list[RegionList]:
        """All the lists so far."""
        waiting, self._waiting, self._converted_rows = self._waiting, [], self.rows
        if waiting:
            self._convert(waiting)
        return self._converted

    def _convert(self, batch: list[tuple[int, list[_Region]]]) -> None:
        try:
            self._converted += _as_arrays([regions for _, regions in batch])
        except (ValueError, OverflowError) as error:
            if len(batch) == 1:
                raise TraceError(f"{_place(len(self._converted), batch[0][0])}: {error}.") from None
            for each in batch:
                self._convert([each])


def _place(index: int, offset: int) -> str:
    return f"snapshot {index + 1:,} (byte {offset:,} of the JSON)"


def _as_arrays(lists: list[list[_Region]]) -> list[RegionList]:
    regions = [each for listed in lists for each in listed]
    counts = [each.nr_accesses for each in regions]
    samples = [each.samples if isinstance(each, _Count) else each for each in counts]
    accesses: Ints
    if in_percent := None in samples:
        if len(lists) > 1:  # The others may have samples.
            return [_as_arrays([each])[0] for each in lists]
        shares = [numbers.percent(getattr(each, "percent", None)) for each in counts]
        accesses = np.ceil(np.multiply(shares, 100)).astype(np.int64)
    else:
        accesses = numbers.counts(samples)
    start = numbers.sizes([each.start for each in regions])
    end = numbers.sizes([each.end for each in regions])
    edges = [0, *accumulate(map(len, lists))]
    in_order = all_in_order((start, end, accesses), edges)
    return [
        RegionList((start[a:b], end[a:b], accesses[a:b]), in_percent, in_order and a < b)
        for a, b in pairwise(edges)
    ]
