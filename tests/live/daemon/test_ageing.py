"""What has no rhythm is left to the kernel's reclaim, where that can do no harm."""

import pytest

from testkit.rig import MIB, PAGE, counter, swapped_pages, until


def scattered(rig, cgroup=None):
    """One page in 16 is in use, in every cell."""
    puppet = rig.puppet(cgroup)
    puppet.refuse_huge_pages()
    puppet.allocate("data", 32)
    puppet.repeat("data", 0.5, step=16)
    return puppet


@pytest.mark.parametrize("mglru", [pytest.param("y", marks=pytest.mark.smoke), "n"])
def test_scattered_memory_is_aged_by_the_kernel_and_its_used_pages_stay(rig, daemon, mglru):
    rig.set("/sys/kernel/mm/lru_gen/enabled", mglru)
    puppet = scattered(rig)
    daemon.follow(puppet, save="70%", horizon="10s", warmup="8s")
    until(lambda: puppet.far("data") > 0.4 and daemon.target().aged_bytes_total > 4 * MIB)
    until(lambda: swapped_pages(puppet.pid, *puppet.regions["data"])[::16].mean() < 0.2)
    step = daemon.lines(target=puppet.cgroup.name, event="reclaim")[-1]
    assert "asked the kernel for the coldest" in step["reason"]
    assert daemon.check_saving(puppet.cgroup) > 0.2
    assert puppet.damaged() == []


def test_a_cgroup_with_anything_else_in_it_is_not_reclaimed_and_status_says_why(rig, daemon):
    crowded, filer, huge = scattered(rig), scattered(rig), rig.puppet(data=4)
    neighbour = rig.puppet(crowded.cgroup, data=8)
    filer.write_file(f"/dev/shm/{filer.pid}", 8)
    huge.repeat("data", 0.2)
    puppets = {"crowded": crowded, "filer": filer, "huge": huge}
    daemon.reload({name: {"pid": puppet.pid} for name, puppet in puppets.items()})
    until(lambda: "other processes" in (daemon.target("crowded").ageing_held or ""))
    until(lambda: "tmpfs files" in (daemon.target("filer").ageing_held or ""))
    until(lambda: "huge pages" in (daemon.target("huge").ageing_held or ""))
    assert not daemon.lines(target="crowded", event="reclaim")
    assert neighbour.far("data") == 0


def test_what_the_kernel_would_write_to_disk_stops_it(rig, daemon):
    puppet, written = rig.puppet(), counter("/proc/vmstat", "pswpout")
    puppet.refuse_huge_pages()
    # Ranges can't take what a fork shares, so no sample shows that it doesn't compress.
    puppet.allocate("keys", 48, secret=True)
    puppet.fork(600)
    daemon.follow(puppet)
    until(lambda: "would go to disk" in (daemon.target().ageing_held or ""))
    assert (counter("/proc/vmstat", "pswpout") - written) * PAGE < MIB


def test_idle_page_cache_is_reclaimed_only_if_asked_and_reported_apart(rig, daemon):
    puppets = {name: rig.puppet() for name in ("asked", "unasked")}
    for number, puppet in enumerate(puppets.values()):
        puppet.refuse_huge_pages()
        puppet.fill_page_cache("/dev/vda", 32, first_mib=4096 + 64 * number, times=1)
    daemon.reload({n: {"pid": one.pid, "file_cache": n == "asked"} for n, one in puppets.items()})
    until(lambda: daemon.target("asked").file_cache_dropped_bytes_total > MIB)
    asked, unasked = (one.cgroup.number("memory.stat", "file") for one in puppets.values())
    assert asked < unasked - 0.75 * MIB > 30 * MIB
    daemon.check_saving(puppets["asked"].cgroup, "asked")
