from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np

from damond.memory.savings import Savings
from damond.memory.tracker import MemoryTracker

MIB = 1 << 20


def test_what_strands_during_a_remap_is_looked_for_and_what_cannot_be_found_only_once():
    tracker = MemoryTracker(Mock(), Mock(), 0.1, Mock(), Mock(has=lambda _: False))
    tracker._residency, tracker.submit = Mock(far=np.ones(1, bool)), Mock()
    tracker.savings = Savings(stranded_bytes=40 * MIB)
    plan = SimpleNamespace(time_s=1.0, tier_names=["zswap"], tier=np.zeros(1, int))

    for moved_bytes, looks in ((40 * MIB, 1), (0, 2), (0, 2)):
        tracker.remap_stranded((), plan)
        assert tracker.submit.call_count == looks
        done = {"incompressible": None, "error": None, "began_s": 0.0, "moved_bytes": moved_bytes}
        tracker._take_in(Mock(kind="remap", **done))
