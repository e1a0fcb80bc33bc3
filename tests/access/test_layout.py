from types import SimpleNamespace

import numpy as np

from damond.access.layout import LARGE_CHANGE_AFTER_S, SMALL_CHANGE_AFTER_S, Layout
from damond.kernel import ranges
from damond.memory.objects import Survey
from damond.memory.private import PrivateMemory
from damond.targets.scanner import TargetProcesses, TrackedProcess
from damond_policy.observation import Observation
from damond_policy.predict.history import History

MIB = 1 << 20
PROCESSES = [SimpleNamespace(identity=pid, alive=lambda: True) for pid in range(100)]


def census(mib_by_pid):
    def member(pid, mib):
        survey = Survey(ranges.from_pairs([(MIB, int((1 + mib) * MIB))]), np.array([mib * MIB]))
        return TrackedProcess(PrivateMemory(PROCESSES[pid], survey=survey))

    return TargetProcesses({pid: member(pid, mib) for pid, mib in mib_by_pid.items()})


def test_a_small_change_waits_and_a_large_one_does_not():
    layout = Layout(4096)
    assert layout.update({"a": census({1: 100})}, {}, 0)
    assert not layout.update({"a": census({1: 101})}, {}, LARGE_CHANGE_AFTER_S)
    assert layout.update({"a": census({1: 101})}, {}, SMALL_CHANGE_AFTER_S)
    assert layout.update({"a": census({1: 150})}, {}, SMALL_CHANGE_AFTER_S + LARGE_CHANGE_AFTER_S)
    assert not layout.update({"a": census({1: 150})}, {}, 9999)


def test_a_target_that_did_not_change_keeps_its_cells_object():
    layout = Layout(4096)
    layout.update({"a": census({1: 10})}, {}, 0)
    cells = layout.targets["a"].cells
    assert layout.update({"a": census({1: 10}), "b": census({2: 10})}, {}, 60)
    assert layout.targets["a"].cells is cells


def test_with_more_processes_than_cells_the_largest_are_watched():
    layout = Layout(16)
    layout.update({"a": census({pid: pid for pid in range(1, 100)})}, {}, 0)
    assert list(layout.targets["a"].objects) == list(range(92, 100))
    assert len(layout.targets["a"].cells) <= 16


def test_a_mappings_last_page_gets_no_cell_of_its_own():
    layout = Layout(4096)
    layout.update({"a": census({1: 2 + 4096 / MIB})}, {}, 0)
    assert layout.targets["a"].cells.size_bytes.tolist() == [MIB, MIB]


def test_cells_move_to_where_a_large_target_is_used():
    layout, history, found = Layout(64), History(), {"a": census({1: 511})}
    for time_s in range(300):
        layout.update(found, {"a": history} if time_s else {}, time_s)
        cells = layout.targets["a"].cells
        used = (cells.start < 300 * MIB) & (cells.end > 284 * MIB)
        history.observe(Observation(time_s, 1, cells, used.astype(np.float32)))
    assert cells.size_bytes[used].tolist() == [MIB] * 16
    assert len(cells) == 64
