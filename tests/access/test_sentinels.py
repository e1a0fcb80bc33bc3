"""The fault source, on a process whose pages are a set."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from damond.access import faults
from damond.kernel import ranges

MIB = 1 << 20


class Program:
    def __init__(self, monkeypatch):
        self.absent, self.shared, self.faults, self.written_bytes = set(), set(), 0, 0
        self.on_disk = False
        self.activity = count().__next__
        monkeypatch.setattr(faults.pagemap, "read", self._read)
        monkeypatch.setattr(faults.pagemap, "present", lambda flags: flags)
        monkeypatch.setattr(faults.moves, "page_out", self._page_out)
        monkeypatch.setattr(faults.moves, "read_ahead", lambda *_: None)
        totals = SimpleNamespace(read=lambda: SimpleNamespace(device_bytes=self.written_bytes))
        monkeypatch.setattr(faults.swap, "SwapTotals", totals)
        monkeypatch.setattr(faults.swap, "areas", lambda: [SimpleNamespace(is_zram=False)])
        self.sentinels = faults.Sentinels(self, ranges.from_pairs([(0, MIB), (MIB, 2 * MIB)]))

    def _read(self, _, spans):
        pages = [page for start, end in spans.tolist() for page in range(start, end, 4096)]
        return np.array([page not in self.absent for page in pages], bool)

    def _page_out(self, _, pages):
        self.absent |= set(pages.tolist()) - self.shared
        self.written_bytes += self.on_disk

    def tick(self, now_s, *used, still=False):
        self.sentinels.arm(now_s, still=still)
        hit = {page for page in self.absent if page // MIB in used}
        self.absent -= hit
        self.faults += len(hit)
        return self.sentinels.count(now_s + 1).tolist()


@pytest.fixture
def program(monkeypatch):
    return Program(monkeypatch)


def test_a_use_shows_in_its_own_tick_and_cell(program):
    seen = [program.tick(now_s, *([1] if now_s % 20 == 7 else [])) for now_s in range(100)]
    assert seen == [[0, now_s % 20 == 7] for now_s in range(100)]


@pytest.mark.parametrize(("on_disk", "most_faults"), [(False, 40), (True, 10)])
def test_a_hot_cell_stays_hot_at_the_cost_of_few_faults_and_is_seen_to_cool(
    program, on_disk, most_faults
):
    program.on_disk = on_disk
    assert all(program.tick(now_s, 0) == [1, 0] for now_s in range(600))
    assert program.faults <= most_faults
    assert [program.tick(now_s) for now_s in range(600, 1201)][-1] == [0, 0]


def test_what_may_not_move_or_cannot_is_unknown_and_not_idle(program):
    assert np.isnan(program.tick(0, still=True)).all()
    assert not program.absent
    program.shared = set(range(0, MIB, 4096))
    first, second = program.tick(10)
    assert (np.isnan(first), second) == (True, 0)
