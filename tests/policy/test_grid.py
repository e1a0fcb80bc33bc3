import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from damond_policy.cells import Cells, grid
from damond_policy.observation import Observation
from damond_policy.predict.history import History

GIB, MIB, UNIT = 1 << 30, 1 << 20, 1 << 18
NOWHERE = Cells.uniform(0)


def extents(*rows):
    return Cells(*np.array(rows, np.int64).reshape(-1, 3).T)


def units(cells):
    rows = zip(cells.space, cells.start // UNIT, cells.end // UNIT, strict=True)
    return [{(space, unit) for unit in range(start, end)} for space, start, end in rows]


@st.composite
def any_extents(draw):
    rows = []
    for space in range(draw(st.integers(0, 3))):
        edges = sorted(draw(st.sets(st.integers(0, 200), max_size=12)))
        rows += [(space, a * UNIT, b * UNIT) for a, b in zip(edges[::2], edges[1::2], strict=False)]
    return extents(*rows)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(any_extents(), any_extents(), st.integers(3, 120))
def test_cells_cover_memory_once_and_use_the_budget_they_need(found, used, count):
    cells = grid.lay_out(found, count, used)
    covered, populated = set().union(*units(cells)), set().union(*units(found))
    assert all(8 * len(own & populated) >= len(own) for own in units(cells))
    assert populated <= covered or count < 2 * len(found)
    assert len(covered) == sum(map(len, units(cells)))
    assert all({min(own), max(own)} <= populated for own in units(cells))
    assert len(cells) == min(count, len({(space, unit // 4) for space, unit in populated}))


def test_growth_leaves_the_other_cells_where_they_were():
    old = grid.lay_out(extents((1, 5 * MIB, 8 * MIB + UNIT)), 99, NOWHERE)
    new = grid.lay_out(extents((1, 4 * MIB - UNIT, 10 * MIB)), 99, NOWHERE)
    assert new.among(old).tolist() == [-1, -1, 0, 1, 2, -1, -1]


def test_growth_past_the_budget_changes_few_cells():
    old, new = (grid.lay_out(extents((1, 0, mib * MIB)), 100, NOWHERE) for mib in (100, 101))
    assert (new.among(old) < 0).sum() == 2


def test_a_large_target_is_coarsened_and_a_small_one_is_not():
    found = {"large": extents((1, 0, 256 * GIB)), "small": extents((2, 0, 200 * MIB))}
    assert grid.share_budget(found, 4096) == {"large": 3896, "small": 200}


def test_used_memory_gets_fine_cells_and_idle_memory_at_most_twice_the_even_size():
    used = extents((1, 100 * GIB, 101 * GIB), (2, 0, 256 * GIB))
    cells = grid.lay_out(extents((1, 0, 256 * GIB)), 4096, used)
    inside = (cells.start >= 100 * GIB) & (cells.end <= 101 * GIB)
    assert cells.size_bytes[inside].tolist() == [MIB] * 1024
    assert cells.size_bytes.max() == 128 * MIB


def test_the_holes_of_a_sparse_terabyte_take_no_cells():
    found = extents(*((1, start, start + 8 * MIB) for start in range(0, 1024 * GIB, GIB)))
    assert grid.lay_out(found, 2048, found).size_bytes.tolist() == [4 * MIB] * 2048


def test_no_cell_spans_the_hole_between_a_heap_and_the_mappings_when_cells_are_short():
    far = 1 << 46
    rows = [row for pid in range(70) for row in ((pid, 0, MIB), (pid, far, far + 64 * MIB))]
    busy = extents((0, far, far + 64 * MIB), (1, far, far + 64 * MIB))
    assert grid.lay_out(extents(*rows), 256, busy).size_bytes.sum() == 70 * 65 * MIB
    assert grid.lay_out(extents(*rows), 70, busy).size_bytes.tolist() == [64 * MIB] * 70


def test_a_cell_counts_as_used_while_it_is_new_and_between_the_runs_of_an_hourly_job():
    history, cells, counts = History(), Cells.uniform(2), []
    for time_s in range(0, 10_000, 10):
        history.observe(Observation(time_s, 10, cells, np.float32([time_s == 100, 0])))
        counts.append(len(grid.used_cells(history)))
    assert [counts[time_s // 10] for time_s in (30, 80, 110, 3700, 9900)] == [2, 0, 1, 1, 0]
