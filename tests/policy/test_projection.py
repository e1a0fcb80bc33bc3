import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from damond_policy.cells.projection import MAX_CELLS, Projector, Regions

MIB = 1 << 20


def regions(edges, accesses=None, keep=slice(None)):
    edges = np.array(edges, np.int64)
    accesses = np.zeros(len(edges) - 1, int) if accesses is None else np.array(accesses)
    return Regions(0 * edges[1:][keep], edges[:-1][keep], edges[1:][keep], accesses[keep])


def adaptive(rng, count=100, size=200 * MIB):
    cuts = np.sort(rng.choice(size // 4096 - 1, count - 1, replace=False) + 1) * 4096
    return regions([0, *cuts, size], rng.random(count) < 0.2)


def test_pinned_regions_are_the_cells():
    projector, pinned = Projector(), regions([0, 5000, 3 * MIB], [4, 0])
    (cells, _), (again, counts) = projector.project([pinned]), projector.project([pinned] * 2)
    assert again is cells
    assert (cells.end.tolist(), counts.tolist()) == ([5000, 3 * MIB], [8, 0])


def test_a_pinned_grid_may_lose_and_gain_regions():
    projector, edges = Projector(), np.arange(5) * 3 * MIB
    cells, _ = projector.project([regions(edges[:4])])
    same, counts = projector.project([regions(edges[:4], [1, 2, 3], keep=[0, 2])])
    assert same is cells
    np.testing.assert_equal(counts, [1, np.nan, 3])
    assert projector.project([regions(edges)])[0].end.tolist() == edges[1:].tolist()


def test_regions_that_come_to_rest_become_the_cells():
    projector, rng = Projector(), np.random.default_rng(0)
    for snapshot in [adaptive(rng) for _ in range(3)] + 40 * [regions([0, 7 * MIB, 9 * MIB])]:
        cells, _ = projector.project([snapshot])
    assert cells.end.tolist() == [7 * MIB, 9 * MIB]


def test_regions_that_kept_moving_stay_on_the_grid_while_they_rest():
    projector, rng = Projector(), np.random.default_rng(0)
    for snapshot in [adaptive(rng) for _ in range(100)]:
        grid, _ = projector.project([snapshot])
    assert all(projector.project([snapshot])[0] is grid for _ in range(100))


def test_adaptive_regions_settle_on_a_grid_that_they_can_resolve():
    projector, rng = Projector(), np.random.default_rng(0)
    layouts = [projector.project([adaptive(rng)])[0] for _ in range(300)]
    assert all(cells is layouts[-1] for cells in layouts[100:])
    assert 100 <= len(layouts[-1]) <= 300
    assert layouts[-1].size_bytes.sum() == 200 * MIB


def test_a_busy_megabyte_in_an_idle_terabyte_keeps_its_detail():
    projector, rng, busy = Projector(), np.random.default_rng(0), (1 << 39) + 5 * MIB
    for _ in range(10):
        cut = rng.integers(1, 1 << 26) * 4096
        snapshot = regions([0, cut, busy, busy + MIB, 1 << 40], [0, 0, 9, 0])
        cells, counts = projector.project([snapshot])
    assert cells.size_bytes[counts > 0].sum() == MIB
    assert len(cells) <= 256


def test_more_regions_than_the_limit_share_cells():
    cells, counts = Projector().project([regions(np.arange(MAX_CELLS + 9) * 4096)])
    assert MAX_CELLS // 8 < len(cells) == len(counts) <= MAX_CELLS


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 999), st.integers(2, 400), st.integers(13, 62), st.integers(1, 3))
def test_each_cell_counts_the_busiest_region_over_it_and_no_access_is_lost(
    seed, count, bits, merged
):
    projector, rng = Projector(), np.random.default_rng(seed)

    def snapshot():
        edges = np.unique(rng.integers(0, 1 << bits - 12, count, endpoint=True)) << 12
        edges = np.union1d(edges, [0, 4096])
        keep = np.append(True, rng.random(len(edges) - 2) < 0.7)
        made = regions(edges, rng.integers(0, 3, len(edges) - 1), keep)
        return Regions(
            np.sort(rng.choice([0, 4095], keep.sum())), made.start, made.end, made.accesses
        )

    for _ in range(6):
        snapshots = [snapshot() for _ in range(merged)]
        cells, counts = projector.project(snapshots)
        expected, seen = np.zeros(len(cells)), np.zeros(len(cells), bool)
        for each in snapshots:
            shared = np.minimum.outer(cells.end, each.end) - np.maximum.outer(
                cells.start, each.start
            )
            shared = shared.clip(0) * np.equal.outer(cells.space, each.space)
            assert np.array_equal(shared.sum(axis=0), each.end - each.start)
            expected += ((shared > 0) * each.accesses).max(axis=1)
            seen |= shared.any(axis=1)
        np.testing.assert_equal(counts, np.where(seen, expected, np.nan))
        assert len(cells) <= max(256, 3 * (count + 1))
