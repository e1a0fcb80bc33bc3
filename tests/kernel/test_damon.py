from types import SimpleNamespace

import numpy as np
import pytest

from damond.kernel import damon, ranges
from damond.kernel.damon_report import Groups, best_order
from damond_policy.errors import DamondError

MIB, MARKER, HIGH = 1 << 20, 4096, 1 << 56


@pytest.mark.parametrize(
    ("operations", "lack"), [("paddr\n", "watch processes"), ("fvaddr\n", "report its regions")]
)
def test_a_kernel_that_lacks_a_feature_is_told_so(tmp_path, monkeypatch, operations, lack):
    monkeypatch.setattr(damon, "store", lambda *_: None)
    (tmp_path / "contexts/0").mkdir(parents=True)
    (tmp_path / "contexts/0/avail_operations").write_text(operations)
    with pytest.raises(DamondError, match=f"can't {lack}.*CONFIG_DAMON_VADDR"):
        damon.Kdamond(SimpleNamespace(folder=tmp_path), 0.1, 1)


def spans(*cells):
    return ranges.from_pairs([(cell * MIB, (cell + 1) * MIB) for cell in cells])


def report(layout, groups, counts):
    """As the kernel lists it: the accessed regions of each target in turn, then its marker's."""
    rows, left = [], iter(counts)
    for own, ends in zip(layout, groups.ends, strict=True):
        rows += [(start, count) for start in own[:, 0] if (count := next(left))]
        rows += [(MARKER, 0)] * ends
    return np.array(rows).T


@pytest.mark.parametrize("seed", range(50))
def test_every_count_reaches_its_own_process_however_their_addresses_overlap(seed):
    rng = np.random.default_rng(seed)
    layout = [
        spans(*np.flatnonzero(rng.random(12) < 0.25)) + rng.integers(3) * (MIB // 2) + HIGH
        for _ in range(rng.integers(1, 9))
    ]
    counts = rng.integers(3, size=sum(map(len, layout))).tolist()
    groups = Groups(layout)
    start, count = report(layout, groups, counts)
    assert groups.counts(start, count, MARKER).tolist() == counts
    assert groups.counts(start[:-1], count[:-1], MARKER) is None
    assert groups.counts(np.append(MIB, start), np.append(1, count), MARKER) is None


def test_families_need_as_many_markers_as_the_largest_has_processes():
    layout = [spans(9 * family, 9 * family + 1) for family in range(20) for _ in range(3)]
    assert sum(Groups([layout[each] for each in best_order(layout)]).ends) == 3
