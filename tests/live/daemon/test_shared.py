"""Shared memory is watched once, predicted, paged out and brought back."""

from contextlib import suppress

import pytest

from testkit.rig import MIB, PAGE, swapped_pages, until

PERIOD_S = 12


@pytest.mark.smoke
def test_a_guests_idle_ram_leaves_and_its_busy_ram_and_what_others_map_stay(rig, daemon):
    puppet, outsider, path = rig.puppet(), rig.puppet(), f"/dev/shm/{rig.folder.name}"
    for name in ("idle", "busy"):
        puppet.allocate(name, 8, shared=True)
    puppet.allocate("sparse", 4096, shared=True, stride_mib=1024)
    for each in (puppet, outsider):
        each.allocate("common", 8, shared=True, path=path)
    outsider.unmap_pages("common")
    puppet.repeat("busy", 0.1)
    size_bytes = puppet.cgroup.untiered_bytes()
    daemon.follow(puppet)
    until(lambda: puppet.in_ram("idle") == puppet.in_ram("sparse") == 0)
    assert puppet.in_ram("busy") == puppet.in_ram("common") == 1
    assert daemon.target().skipped_bytes["shared"] >= 8 * MIB
    assert "others may use" in daemon.target().ageing_held
    assert daemon.check_saving(puppet.cgroup) > 0.2

    daemon.control("restore")
    until(lambda: daemon.target().state == "paused")
    assert puppet.in_ram("idle") == 1
    assert puppet.cgroup.untiered_bytes() < size_bytes + MIB, "no hole is filled"
    assert daemon.check_saving(puppet.cgroup) < 0.05
    daemon.control("resume")
    assert puppet.damaged() == []


def test_timed_jobs_of_new_processes_and_of_workers_find_their_memory_back(rig, daemon):
    database, web = rig.puppet(), rig.puppet()
    for puppet in (database, web):
        puppet.refuse_huge_pages()
    database.allocate("table", 8, shared=True)
    database.unmap_pages("table")
    database.fork(600)
    database.jobs("table", PERIOD_S)
    web.allocate("heap", 12)
    web.fork(600)
    worker = web.worker("heap", PERIOD_S)
    # Only reclaim unmaps a page from all who inherited it. Small steps would take minutes.
    with suppress(BlockingIOError):
        web.cgroup.set("memory.reclaim", "32M swappiness=200")
    settings = {"horizon": "4s", "save": "60%"}
    daemon.reload({"db": {"pid": database.pid, **settings}, "web": {"pid": web.pid, **settings}})

    for name, mib in (("db", 8), ("web", 12)):
        until(lambda: daemon.target(name).prefetch_hit_bytes_total > mib * MIB, 240)  # noqa: B023
    assert min(database.faults_of_jobs()[-2:]) < 0.02 * 8 * MIB / PAGE
    until(lambda: database.in_ram("table") < 0.1)
    until(lambda: swapped_pages(worker, *web.regions["heap"]).mean() > 0.9)
    assert daemon.target("web").watched_bytes < web.cgroup.untiered_bytes()
    for name, puppet in (("db", database), ("web", web)):
        daemon.check_saving(puppet.cgroup, name)
        assert puppet.damaged() == []
