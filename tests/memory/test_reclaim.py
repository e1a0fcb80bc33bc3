"""Which cgroups may be reclaimed, from files that stand in for the kernel's."""

from collections import Counter
from types import SimpleNamespace

import pytest

from damond.kernel import cgroups
from damond.kernel.files import PAGE_BYTES
from damond.memory import reclaim
from damond.memory.orders import NOTHING_IDLE, Request
from damond.tiers.zram import Zram
from damond_policy.plan import Step

MIB = 1 << 20
STEP = Step(8 * MIB, 0.02, 0, 0, 0, "")


class Jobs:
    """A target of two cgroups, whose spaces are 0 and 1."""

    def __init__(self, root):
        self.folders, self.now_s = [root / "a", root / "b"], 0
        for folder, mib in zip(self.folders, (30, 10), strict=True):
            folder.mkdir()
            for name in ("memory.current", "memory.reclaim"):
                (folder / name).touch()
            (folder / "memory.stat").write_text(f"anon {mib * MIB}\ninactive_file {50 * MIB}\n")
        self.found = SimpleNamespace(
            cgroups=self.folders,
            own_cgroups=set(self.folders),
            objects={n: SimpleNamespace(cgroup=each) for n, each in enumerate(self.folders)},
            skipped_bytes=Counter(),
            watched_bytes=40 * MIB,
        )
        self.reclaim = reclaim.KernelReclaim()

    def asked_mib(self, holds=(), shared_bytes=(), after_s=10, file_cache=False):
        self.now_s, self.reclaim.file_cache = self.now_s + after_s, file_cache
        self.reclaim.review(Zram(), self.found, dict(holds), dict(shared_bytes), 0)
        shares = self.reclaim.shares(STEP)
        return {f"{kind} {cgroup.name}": size // MIB for kind, cgroup, size in shares}

    def answer(self, **fields):
        self.reclaim.take_in(Request("reclaim", self.folders[0], 0, None, None, 0, None, **fields))


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    made = Jobs(tmp_path)
    monkeypatch.setattr(reclaim, "time", SimpleNamespace(monotonic=lambda: made.now_s))
    return made


def test_a_step_is_shared_by_size_and_page_cache_is_asked_for_apart(jobs):
    assert jobs.asked_mib() == {"reclaim a": 6, "reclaim b": 2}
    assert jobs.asked_mib(file_cache=True)["uncache b"] == 1


def test_one_cgroups_trouble_stays_its_own(jobs):
    assert jobs.asked_mib(holds={0: "swap is full"}) == {"reclaim b": 8}
    assert jobs.reclaim.hold_reasons == ["swap is full"]
    jobs.found.own_cgroups.remove(jobs.folders[1])
    assert jobs.asked_mib() == {"reclaim a": 8}


def test_shared_memory_must_have_cells(jobs):
    (jobs.folders[0] / "memory.stat").write_text(f"shmem {30 * MIB}\n")
    assert "reclaim a" not in jobs.asked_mib(shared_bytes={0: 20 * MIB, 1: 10 * MIB})
    assert "reclaim a" in jobs.asked_mib(shared_bytes={0: 29 * MIB})


def test_steps_stop_once_page_cache_that_they_took_is_read_again(jobs):
    def asked_after_reading(mib, after_s=10):
        stat = f"anon {30 * MIB}\nworkingset_refault_file {mib * MIB // PAGE_BYTES}\n"
        (jobs.folders[0] / "memory.stat").write_text(stat)
        return "reclaim a" in jobs.asked_mib(after_s=after_s)

    assert asked_after_reading(50)  # Steps had no part in that.
    assert asked_after_reading(0)  # It has restarted.
    jobs.answer(moved_bytes=8 * MIB, dropped_bytes=8 * MIB)
    assert asked_after_reading(1)
    assert not asked_after_reading(3)
    assert jobs.reclaim.hold_reasons == [reclaim.REREAD]
    assert [asked_after_reading(99, after_s=2000) for _ in range(2)] == [False, True]


def test_writes_to_disk_stop_steps_for_ever_longer_and_finding_nothing_briefly(jobs):
    jobs.asked_mib()
    jobs.answer(moved_bytes=100 * MIB, astray_bytes=MIB, error=NOTHING_IDLE)
    assert ["reclaim a" in jobs.asked_mib(after_s=20) for _ in range(2)] == [False, True]
    for hours in (1, 2):
        jobs.answer(astray_bytes=MIB)
        asked = ["reclaim a" in jobs.asked_mib(after_s=hours * 2000) for _ in range(2)]
        assert asked == [False, True]
