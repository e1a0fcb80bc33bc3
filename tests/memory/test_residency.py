from collections import deque

import numpy as np
import pytest

from damond.kernel.files import PAGE_BYTES
from damond.kernel.pagemap import EXCLUSIVE, PRESENT, SWAPPED
from damond.memory.orders import OUTWARD, Move
from damond.memory.probes import PROBE_PAGES, Probes
from damond.memory.residency import Residency
from damond_policy.cells import Cells

HERE = PRESENT | EXCLUSIVE
FIRST = np.array([0])


class Cell:
    """One cell, whose pages a test moves by hand."""

    def __init__(self, flags):
        self.pages = np.full(PROBE_PAGES, flags, np.uint8)
        self.cells = Cells.uniform(1, PROBE_PAGES * PAGE_BYTES)
        self.residency, self.now_s = Residency(self.cells, 0.1), 100.0
        self.tick()

    def tick(self, count=0, step_s=1.0):
        self.now_s += step_s
        if not self.residency.busy[0]:
            self.residency.absorb(FIRST, self.pages[None], self.now_s)
        return self.residency.close_tick(np.array([count], np.float32), self.now_s)

    def move(self, kind, pages=range(PROBE_PAGES)):
        """Returns the pages that it was told to skip."""
        skip = self.residency.begin(kind, FIRST) // PAGE_BYTES
        move = Move(kind, None, self.cells, None, skip, None, None, deque(), 0.0, None)
        move.before, move.began_s = self.pages[None].copy(), self.now_s + 0.1
        moved = np.setdiff1d(pages, skip)
        self.pages[moved] = SWAPPED if kind in OUTWARD else HERE
        move.moved_bytes, move.touched = len(moved) * PAGE_BYTES, kind not in OUTWARD
        move.after, move.ended_s = self.pages[None].copy(), self.now_s + 0.11
        self.residency.finish(move)
        return skip.tolist()


@pytest.mark.parametrize(
    ("in_ram", "stale_s", "due"), [(range(100), 0, []), (range(101), 0, [0]), ([], 1000, [0])]
)
def test_shared_memory_is_probed_if_a_far_page_is_in_ram_or_its_turn_has_come(in_ram, stale_s, due):
    cell = Cell(SWAPPED)
    cell.move("restore", range(100))
    found = np.isin(np.arange(PROBE_PAGES), in_ram).astype(np.uint8)
    assert cell.residency.acquit(FIRST, lambda _: found, np.array([stale_s])).tolist() == due


def test_a_prefetch_is_not_an_access():
    cell = Cell(SWAPPED)
    cell.move("prefetch")
    reading = cell.tick(count=2)
    assert (reading.accesses, reading.returned_share, reading.far_share) == (0, 0, 0)
    assert cell.tick(count=1).accesses == 1


def test_a_prefetch_is_not_an_access_when_the_report_before_it_comes_late():
    cell = Cell(SWAPPED)
    cell.move("prefetch")
    assert cell.tick(count=0, step_s=0.6).accesses == 0
    assert cell.tick(count=1, step_s=0.5).accesses == 0
    assert cell.tick(count=1).accesses == 1


def test_a_real_access_in_the_tick_of_a_prefetch_shows_by_its_witness():
    cell = Cell(SWAPPED)
    (witness,) = cell.move("prefetch")
    cell.pages[witness] = HERE
    reading = cell.tick(count=1)
    assert (reading.accesses, reading.returned_share) == (1, 0)
    assert reading.hit_bytes == (PROBE_PAGES - 1) * PAGE_BYTES


@pytest.mark.parametrize(("count", "expected"), [(0, 0), (2, np.nan), (7, 5)])
def test_a_count_that_a_refresh_could_explain_is_unknown(count, expected):
    cell = Cell(HERE)
    cell.move("refresh")
    np.testing.assert_equal(cell.tick(count).accesses, [expected])


def test_a_far_cell_is_judged_by_what_comes_back_not_by_its_few_resident_pages():
    cell = Cell(SWAPPED)
    cell.pages[:4] = HERE
    assert cell.tick(count=3).accesses == 4 / PROBE_PAGES
    assert cell.tick(count=3).accesses == 0
    cell.pages[:] = HERE
    assert cell.tick().accesses == 1


def test_a_fork_is_taken_to_read_what_one_read_before_unless_it_cannot_have():
    cell = Cell(SWAPPED)
    before, after = cell.pages[None], np.full((1, PROBE_PAGES), HERE, np.uint8)
    move = Move(
        "remap", None, cell.cells, Probes.over(cell.cells), *[None] * 6, before=before, after=after
    )
    cell.residency.note_read_by_fork(move)
    for far_too in (False, True):
        cell.residency.note_fork(slice(None), far_too=far_too)
        reading = cell.tick()
        assert (reading.accesses, reading.returned_share) == (far_too, far_too)


def test_freed_pages_have_not_come_back():
    cell = Cell(SWAPPED)
    cell.pages[:] = 0
    reading = cell.tick()
    assert (reading.accesses, reading.returned_share, reading.far_share) == (0, 0, 0)


def test_a_mark_shows_a_use_that_no_view_saw_and_is_no_refault():
    cell, wanted = Cell(HERE), np.array([True])
    assert cell.residency.to_mark(wanted, cell.now_s).tolist() == [0]
    cell.move("mark", pages=[128])
    assert (cell.tick().accesses, len(cell.residency.to_mark(wanted, 1000))) == (0, 0)
    cell.pages[:] = HERE
    reading = cell.tick()
    assert (reading.accesses, reading.returned_share, reading.far_share) == (1, 0, 0)


def test_a_cell_that_keeps_losing_its_mark_gets_few():
    residency = Cell(HERE).residency
    marks = [len(residency.to_mark(np.array([True]), now_s)) for now_s in range(100, 1900)]
    assert 6 < sum(marks) < 20


def test_a_queued_move_counts_as_done():
    cell = Cell(HERE)
    cell.residency.begin("pageout", FIRST)
    reading = cell.tick()
    assert (reading.near_share, reading.far_share) == (0, 1)


@pytest.mark.parametrize("pages", [1, 2, 5, 255, 256, 257, 1 << 20])
def test_probes_are_distinct_pages_of_their_cell_and_bounded_in_number(pages):
    probes = Probes.over(Cells.uniform(1, pages * PAGE_BYTES))
    real = np.arange(PROBE_PAGES // 4) < probes.pages[..., None]
    probed = probes.addresses(real.reshape(1, -1)) // PAGE_BYTES
    assert len(set(probed)) == len(probed) >= min(pages, PROBE_PAGES - 4)
    assert probed.max() < pages


def test_a_move_whose_cell_is_split_meanwhile_is_neither_a_refault_nor_an_access():
    cell, halves = Cell(SWAPPED), Cells.uniform(2, PROBE_PAGES * PAGE_BYTES // 2)
    move = Move("restore", None, cell.cells, None, FIRST[:0], None, None, deque(), 0.0, None)
    move.touched = True
    cell.residency.begin("restore", FIRST)
    split = Residency(halves, 0.1, cell.residency)
    assert split.busy.all()
    move.moved_bytes, move.began_s, move.ended_s = PAGE_BYTES, 101.1, 101.2
    split.finish(move)
    assert not split.busy.any()
    split.absorb(np.arange(2), np.full((2, PROBE_PAGES), HERE, np.uint8), 102)
    reading = split.close_tick(np.float32([1, 1]), 102)
    assert not reading.returned_share.any()
    assert not (reading.accesses > 0).any()


def test_far_cells_past_the_probe_limit_are_probed_in_the_next_ticks():
    residency, counts, probed = Residency(Cells.uniform(6), 0.1), np.zeros(6), []
    away = np.full((6, PROBE_PAGES), SWAPPED, np.uint8)
    residency.absorb(np.arange(6), away, 1)
    for tick in range(4):
        swapped_in = np.full(6, tick == 0)
        due = residency.due(counts, swapped_in, swapped_in, np.zeros(6), 2)
        residency.absorb(due, away[due], 2 + tick)
        probed.append(due.tolist())
    assert probed == [[0, 1], [2, 3], [4, 5], []]
