import numpy as np

from bench.reference.generator import CHANGE_TICK, KINDS, generate


def test_a_scan_visits_each_region_two_ticks_after_the_one_before():
    drawn = generate("analytics", 0)
    scans = np.flatnonzero(drawn.kinds[0] == KINDS.index("scan"))
    tick, region = np.nonzero(drawn.accesses[:CHANGE_TICK, scans])
    assert set((tick - 2 * scans[region]) % 240) == {0, 1}


def test_only_analytics_has_scans_and_kinds_change_once():
    for name in ("mixed", "jvm"):
        kinds = generate(name, 0).kinds
        assert KINDS.index("scan") not in kinds
        assert np.flatnonzero(np.diff(kinds, axis=0).any(axis=1)).tolist() == [CHANGE_TICK - 1]
