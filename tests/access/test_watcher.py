"""The watcher, with a source that reports what a test tells it to."""

import math
import time
from types import SimpleNamespace

import numpy as np
import pytest

from damond.access import watcher
from damond.access.damon import aggregations
from damond.access.source import Report
from damond.kernel import ranges
from damond.memory.objects import Survey
from damond.memory.private import PrivateMemory
from damond.targets.scanner import TargetProcesses, TrackedProcess

MIB = 1 << 20


class Source:
    disturbs = False

    def __init__(self):
        self.calls, self.reports, self.gone = [], [], False

    def open(self, _note):
        self.calls.append("open")

    def close(self):
        self.calls.append("close")

    def watch(self, cells):
        if self.gone:
            raise ProcessLookupError
        self.calls.append([(process.pid, len(spans)) for process, spans in cells])

    def begin(self, _still):
        pass

    def collect(self, due_s):
        return self.reports.pop(0)(due_s)


def processes(*pids):
    survey = Survey(ranges.from_pairs([(MIB, 3 * MIB)]), np.array([MIB]))
    found = (SimpleNamespace(pid=pid, alive=lambda: True) for pid in pids)
    return TargetProcesses({p.pid: TrackedProcess(PrivateMemory(p, survey=survey)) for p in found})


@pytest.fixture
def watching(monkeypatch):
    found = {"a": processes(1, 2), "b": processes(3)}
    scanner = SimpleNamespace(found=found, failure=None, close=lambda: None)
    monkeypatch.setattr(watcher, "ProcessScanner", lambda: scanner)
    monkeypatch.setattr(watcher, "IDLE_TICK_S", 0)
    made = watcher.Watcher([Source()], print)
    made.layout.reset(64)
    made.hold(True)
    return made


def counts():
    return np.float32([1, 0, 2, 0, 3, 0])


def test_each_target_gets_its_processes_counts_and_a_steady_share(watching):
    assert not watching.next_tick({}).counts
    watching.source.reports += [lambda due_s: Report(due_s, counts())] * 2
    first, second = watching.next_tick({}), watching.next_tick({})
    assert watching.source.calls == ["open", [(1, 2), (2, 2), (3, 2)]]
    assert {name: each.tolist() for name, each in first.counts.items()} == {
        "a": [1, 0, 2, 0],
        "b": [3, 0],
    }
    assert first.own_shares["b"].tolist() == [0.5, 0.5]
    assert first.own_shares["b"] is second.own_shares["b"]
    watching.close()
    assert watching.source.calls[-1] == "close"


def test_time_that_no_report_covers_is_not_counted_as_watched(watching):
    watching.next_tick({})
    watching.source.reports.append(lambda due_s: Report(due_s + 1, counts(), ticks=2))
    assert watching.next_tick({}).covered_s == pytest.approx(1)
    assert (watching.ticks, watching.missed_ticks) == (1, 1)


def test_a_source_that_has_lost_its_cells_is_given_them_until_that_works(watching):
    source = watching.source
    watching.next_tick({})
    source.reports.append(lambda _: Report(time.monotonic(), None, must_watch_again=True))
    source.gone = True
    assert not watching.next_tick({}).counts
    source.gone = False
    watching.next_tick({})
    assert source.calls[1:] == [[(1, 2), (2, 2), (3, 2)]] * 2


@pytest.mark.parametrize(
    ("gap_s", "slept_s", "expected"),
    [(1.04, 1, 1), (1.8, 1, 1), (1.1, 2.5, 1), (2.08, 2, 2), (2.08, math.nan, 2), (0.3, 0.3, 1)],
    ids=["usual", "stretched", "lock waits", "before Linux 6.9", "no counter", "short"],
)
def test_aggregations_between_two_reports_are_counted(gap_s, slept_s, expected):
    assert aggregations(gap_s, slept_s) == expected
