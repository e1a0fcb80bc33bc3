"""Protection when memory is short, under both of the kernel's reclaim algorithms."""

import pytest

from damond.kernel.memory import Memory
from testkit.rig import CGROUPS, MIB, until


def settled_target(rig, daemon):
    puppet = rig.puppet(recurring=16, cold=64)
    # khugepaged is charged for each huge page that it builds, which alone can pass a near limit.
    puppet.refuse_huge_pages()
    puppet.repeat("recurring", 4)
    # With nothing to save, only a shortage makes damond page out.
    daemon.follow(puppet, save="0%", horizon="10s", warmup="10s")
    until(lambda: daemon.target().state == "active")
    daemon.pass_ticks(4)
    assert puppet.far("cold") == 0
    return puppet


@pytest.mark.parametrize(("mglru", "limit"), [("y", "memory.high"), ("n", "memory.max")])
def test_under_a_limit_cold_memory_makes_room_and_recurring_memory_stays(rig, daemon, mglru, limit):
    rig.set("/sys/kernel/mm/lru_gen/enabled", mglru)
    puppet = settled_target(rig, daemon)
    cgroup = puppet.cgroup

    for _ in range(6):
        cgroup.set(limit, cgroup.number("memory.current") + MIB)
        until(lambda: cgroup.number(limit) - cgroup.number("memory.current") > 3 * MIB)
        assert puppet.far("recurring") == 0
    assert puppet.far("cold") > 0.2
    daemon.check_saving(cgroup)
    assert cgroup.number("memory.events", limit.removeprefix("memory.")) == 0

    # A squeeze too sudden to get ahead of: the kernel takes what it likes.
    cgroup.set("memory.reclaim", 12 * MIB)
    cgroup.set(limit, cgroup.number("memory.current") + 2 * MIB)
    until(lambda: puppet.far("recurring") == 0)
    for _ in range(5):
        daemon.pass_ticks(1)
        assert puppet.far("recurring") == 0

    # There is no room for the cold memory, and asking for it back must not make the kernel act.
    events = (cgroup.path / "memory.events").read_text()
    daemon.control("restore")
    until(lambda: "no room" in (daemon.target().why or ""))
    assert (cgroup.path / "memory.events").read_text() == events
    cgroup.set(limit, "max")
    until(lambda: daemon.target().state == "paused")
    daemon.control("resume")
    assert (puppet.far("cold"), puppet.damaged()) == (0, [])


def test_when_a_neighbour_squeezes_the_host_cold_memory_makes_room(rig, daemon):
    """It comes last because it empties the page cache."""
    puppet, neighbour = settled_target(rig, daemon), rig.puppet()

    def squeeze():
        for _ in range(100):
            if (room_mib := int(Memory().room_bytes(CGROUPS) / MIB)) < -16:
                break
            mib = max(room_mib // 2, 16)
            neighbour.allocate(str(len(neighbour.regions)), mib, locked=True, stride_mib=mib)

    # The kernel's estimate of free memory can rise again, and damond then brings the memory back.
    until(lambda: puppet.far("cold") > 0.2 or squeeze())
    assert puppet.far("recurring") == 0
    until(lambda: daemon.target().paged_out_bytes_total > 8 * MIB)
    neighbour.end()
    daemon.check_saving(puppet.cgroup)
    assert puppet.damaged() == []
