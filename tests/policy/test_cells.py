import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from damond_policy.cells import Cells


@st.composite
def layouts(draw):
    ranges = []
    for space in sorted(draw(st.sets(st.integers(0, 2)))):
        edges = sorted(draw(st.sets(st.integers(0, 30), min_size=2, max_size=8)))
        ranges += [(space, *edges[i : i + 2]) for i in range(len(edges) - 1) if draw(st.booleans())]
    return Cells(*np.array(ranges, np.int64).reshape(-1, 3).T)


@settings(derandomize=True, deadline=None)
@given(layouts(), layouts())
def test_a_cell_inherits_from_an_overlapping_cell_whenever_there_is_one(new, old):
    for cell, origin in enumerate(new.origins(old)):
        overlaps = (old.space == new.space[cell]) & (old.start < new.end[cell])
        overlaps &= old.end > new.start[cell]
        assert overlaps[origin] if origin >= 0 else not overlaps.any()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(layouts())
def test_cells_that_stay_inherit_from_themselves(cells):
    assert cells.origins(cells).tolist() == list(range(len(cells)))
