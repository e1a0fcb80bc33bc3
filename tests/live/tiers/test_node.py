"""A slow NUMA node. Node 1 is ranked as one, though the emulator makes it no slower."""

from pathlib import Path

from testkit.rig import MIB, counter, damond, until

PERIOD_S = 10


def test_idle_memory_is_demoted_and_comes_back_before_its_job_or_when_used(rig, daemon):
    rig.set("/proc/sys/kernel/numa_balancing", 0)
    daemon.reload()
    assert 'add "numa" to `tiers`' in damond("doctor").stdout
    puppet = rig.puppet(dormant=16, job=16, surprise=16, bound=4)
    puppet.allocate("table", 4, shared=True)
    puppet.bind_to_node(0, "bound")
    puppet.repeat("job", PERIOD_S)
    daemon.follow(puppet, tiers=["numa"], horizon="4s")
    until(lambda: all(puppet.on_node(name, 1) == 1 for name in ("dormant", "surprise", "table")))
    assert (puppet.on_node("bound", 1), puppet.cgroup.number("memory.swap.current")) == (0, 0)

    def slow_bytes():
        rows = (puppet.cgroup.path / "memory.numa_stat").read_text().splitlines()
        return sum(int(row.split("N1=")[1]) for row in rows if row.split()[0] in ("anon", "shmem"))

    until(lambda: abs(daemon.target().saved_bytes - slow_bytes()) < 2 * MIB)
    puppet.repeat("surprise", 0.2)
    until(lambda: puppet.on_node("surprise", 0) == 1)
    assert daemon.lines(event="promote")
    assert min(daemon.target().slow_read_bytes_total, daemon.target().stall_s_total) > 0
    until(lambda: daemon.target().prefetch_hit_bytes_total > 16 * MIB, 180)

    daemon.control("restore")
    until(lambda: daemon.target().state == "paused")
    assert slow_bytes() < MIB
    daemon.control("resume")
    assert puppet.damaged() == []


def test_a_cpuset_a_policy_a_full_node_and_a_lost_one_each_hold_it(rig, daemon):
    confined, bound, free = rig.puppet(text=8), rig.puppet(text=8), rig.puppet(text=8)
    confined.cgroup.set("cpuset.mems", 0)
    bound.bind_to_node(0)
    puppets = {"confined": confined, "bound": bound, "free": free}
    daemon.reload({name: {"pid": one.pid, "tiers": ["numa"]} for name, one in puppets.items()})
    until(lambda: free.on_node("text", 1) == 1)
    assert daemon.target("confined").why == "its cpuset leaves out the slow node"
    assert daemon.target("bound").why == "it has a NUMA policy of its own"
    assert confined.on_node("text", 1) == bound.on_node("text", 1) == 0

    node = Path("/sys/devices/system/node/node1")
    huge_pages = node / "hugepages/hugepages-2048kB/nr_hugepages"
    rig.set(huge_pages, int(0.95 * counter(node / "meminfo", "MemFree:") / 2048))
    until(lambda: daemon.target("free").why == "the slow node is full")
    huge_pages.write_text("0")
    free.cgroup.set("cpuset.mems", 0)
    until(lambda: free.on_node("text", 0) == 1 and not daemon.target("free").saved_bytes)
    assert [one.damaged() for one in puppets.values()] == [[]] * 3
