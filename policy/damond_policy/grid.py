"""Laying a bounded grid of cells over populated memory."""

from collections.abc import Mapping

import numpy as np

from damond_policy.arrays import Bools, Ints
from damond_policy.cells import Cells

MIN_CELL_BYTES = 1 << 20
# Cells are refined only well inside the budget, so that a target at its edge doesn't flap.
REFINE_BELOW = 0.8


def _spans(extents: Cells, cell_bytes: int) -> tuple[Ints, Ints, Bools]:
    """Each extent's first block, its number of blocks, and whether it shares the first."""
    first, last = extents.start // cell_bytes, (extents.end - 1) // cell_bytes
    shares = np.zeros(len(extents), bool)
    shares[1:] = (first[1:] == last[:-1]) & (extents.space[1:] == extents.space[:-1])
    return first, last - first + 1, shares


def count_cells(extents: Cells, cell_bytes: int) -> int:
    """How many cells `lay_out` would give."""
    _, blocks, shares = _spans(extents, cell_bytes)
    return int(blocks.sum() - shares.sum())


def lay_out(extents: Cells, cell_bytes: int) -> Cells:
    """A cell for each aligned block that meets `extents`.

    A cell reaches from the first to the last populated byte of its block. Alignment keeps a cell
    in place when the memory around it comes and goes.
    """
    if not len(extents):
        return extents
    first, blocks, shares = _spans(extents, cell_bytes)
    offsets = np.cumsum(blocks) - blocks
    extent = np.repeat(np.arange(len(extents)), blocks)
    block = first[extent] + np.arange(len(extent)) - offsets[extent]
    start = np.maximum(block * cell_bytes, extents.start[extent])
    end = np.minimum((block + 1) * cell_bytes, extents.end[extent])
    heads = np.delete(np.arange(len(extent)), offsets[shares])
    return Cells(extents.space[extent[heads]], start[heads], np.maximum.reduceat(end, heads))


def choose_sizes(
    extents: Mapping[str, Cells], current: Mapping[str, int], budget: int
) -> dict[str, int]:
    """Each target's cell size: as near to `current` as fits the budget, and finer if there is room.

    The target with the most cells is coarsened first, so a large one costs a small one nothing.
    Every address space takes a cell, so there must be no more of them than `budget`.
    """
    sizes = {name: current.get(name, MIN_CELL_BYTES) for name in extents}
    counts = {name: count_cells(extents[name], sizes[name]) for name in extents}
    floors = {name: len(np.unique(extents[name].space)) for name in extents}
    while sum(counts.values()) > max(budget, sum(floors.values())):
        name = max(counts, key=lambda name: counts[name] - floors[name])
        sizes[name] *= 2
        counts[name] = count_cells(extents[name], sizes[name])
    refinable = set(sizes)
    while refinable:
        name = min(refinable, key=lambda name: (counts[name], name))
        finer = count_cells(extents[name], sizes[name] // 2)
        total = sum(counts.values()) - counts[name] + finer
        if sizes[name] > MIN_CELL_BYTES and total <= REFINE_BELOW * budget:
            sizes[name] //= 2
            counts[name] = finer
        else:
            refinable.remove(name)
    return sizes


def locate(cells: Cells, among: Cells) -> Ints:
    """For each of `cells`, the index of the identical cell in `among`, or -1."""
    origin = cells.origins(among)
    if not len(among):
        return origin
    same = (among.start[origin] == cells.start) & (among.end[origin] == cells.end)
    return np.where(same, origin, -1)


def take(cells: Cells, index: Ints | Bools | slice) -> Cells:
    """Some of the cells, in their order."""
    return Cells(cells.space[index], cells.start[index], cells.end[index])


def by_space(cells: Cells) -> dict[int, slice]:
    """Where each address space's cells are."""
    spaces, first, counts = np.unique(cells.space, return_index=True, return_counts=True)
    return dict(zip(spaces.tolist(), map(slice, first, first + counts), strict=True))
