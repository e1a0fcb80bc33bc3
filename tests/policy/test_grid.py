import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from damond_policy import grid
from damond_policy.cells import Cells

MIB, UNIT = 1 << 20, 1 << 18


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


@settings(derandomize=True, max_examples=60, deadline=None)
@given(any_extents(), st.sampled_from([MIB, 4 * MIB, 64 * MIB]))
def test_cells_cover_the_extents_once_and_each_stays_in_its_block(found, size):
    cells = grid.lay_out(found, size)
    covered = set().union(*units(cells))
    assert set().union(*units(found)) <= covered
    assert len(covered) == sum(map(len, units(cells)))
    assert (cells.start // size == (cells.end - 1) // size).all()
    assert len(cells) == grid.count_cells(found, size)


def test_growth_leaves_the_other_cells_where_they_were():
    old = grid.lay_out(extents((1, 5 * MIB, 8 * MIB + UNIT)), MIB)
    new = grid.lay_out(extents((1, 4 * MIB - UNIT, 10 * MIB)), MIB)
    assert grid.locate(new, old).tolist() == [-1, -1, 0, 1, 2, -1, -1]


def test_a_large_target_is_coarsened_and_a_small_one_is_not():
    found = {"large": extents((1, 0, 256 << 30)), "small": extents((2, 0, 200 * MIB))}
    assert grid.choose_sizes(found, {}, 4096) == {"large": 128 * MIB, "small": MIB}


def test_a_target_at_the_edge_of_the_budget_does_not_flap():
    sizes, history = {}, []
    for mib in (100, 101, 100, 90, 80):
        sizes = grid.choose_sizes({"a": extents((1, 0, mib * MIB))}, sizes, 100)
        history.append(sizes["a"] // MIB)
    assert history == [1, 2, 2, 2, 1]
