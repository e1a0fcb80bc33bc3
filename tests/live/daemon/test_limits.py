"""A cgroup's limits hold its own memory, and no other."""

import subprocess
import sys
from pathlib import Path

import pytest

from testkit.rig import MIB, until


def two_jobs(rig, **regions_mib):
    parent = rig.cgroup()
    parent.set("cgroup.subtree_control", "+memory")
    return parent, *(rig.puppet(rig.cgroup(f"{parent.name}/{n}"), **regions_mib) for n in "ab")


def test_a_job_near_its_limit_takes_nothing_from_the_other(rig, daemon):
    parent, tight, free = two_jobs(rig, data=24)
    tight.cgroup.set("memory.max", tight.cgroup.number("memory.current") + MIB)
    daemon.reload({"jobs": {"cgroup": parent.name, "save": "0%"}})
    until(lambda: tight.far("data") > 0)
    for _ in range(3):
        tight.cgroup.set("memory.max", tight.cgroup.number("memory.current") + MIB)
        daemon.pass_ticks(2)
    assert free.cgroup.number("memory.swap.current") == 0
    assert all("memory is short" in one["reason"] for one in daemon.lines(action="pageout")[-1:])
    daemon.check_saving(parent)


def test_a_job_that_may_not_swap_holds_only_itself(rig, daemon):
    parent, barred, free = two_jobs(rig, data=8)
    barred.cgroup.set("memory.swap.max", 0)
    daemon.reload({"jobs": {"cgroup": parent.name}})
    until(lambda: free.far("data") == 1)
    assert f"{barred.cgroup.path} may not use swap" in daemon.target().why
    assert not daemon.lines(action="pageout", space=barred.pid)
    daemon.check_saving(parent)


@pytest.mark.parametrize(
    ("limit", "used", "mib"),
    [("swap.max", "swap", 10), ("swap.high", "swap", 10), ("zswap.max", "zswap", 5)],
)
def test_a_store_is_filled_to_nine_tenths_and_no_further(rig, daemon, limit, used, mib):
    puppet = rig.puppet(data=32)
    puppet.cgroup.set(f"memory.{limit}", mib * MIB)
    daemon.follow(puppet)
    until(lambda: f"at its memory.{limit}" in (daemon.target().why or ""))
    daemon.pass_ticks(2)
    assert 0.7 < puppet.cgroup.number(f"memory.{used}.current") / (mib * MIB) <= 0.9
    assert puppet.cgroup.number("memory.swap.events", "high") == 0
    daemon.check_saving(puppet.cgroup)


@pytest.mark.parametrize("own_mount", [False, True])
def test_from_a_cgroup_namespace_a_cgroup_is_found_or_known_to_be_out_of_sight(rig, own_mount):
    puppet, container = rig.puppet(), rig.cgroup()
    program = (
        "from damond.kernel import cgroups, process;"
        f"print(cgroups.of(process.Process({puppet.pid})))"
    )
    mount = "umount -l /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup;" * own_mount
    script = f'{mount} grep -q "/[.][.]/" /proc/{puppet.pid}/cgroup && exec "$0" -c "$1"'
    command = container.wrap("unshare", "-Cm", "sh", "-c", script, sys.executable, program)
    found = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert found.strip() == ("None" if own_mount else str(puppet.cgroup.path))


def test_memory_comes_back_on_the_node_that_its_cpuset_or_policy_names(rig, daemon):
    in_cpuset, bound = rig.puppet(data=8), rig.puppet(data=8)
    in_cpuset.cgroup.set("cpuset.mems", 1)
    bound.bind_to_node(1)
    daemon.reload({"cpuset": {"pid": in_cpuset.pid}, "policy": {"pid": bound.pid}})
    until(lambda: in_cpuset.far("data") == bound.far("data") == 1)
    daemon.check_saving(bound.cgroup, "policy")
    daemon.control("restore")
    until(lambda: {one.state for one in daemon.status().targets} == {"paused"})
    for puppet in (in_cpuset, bound):
        words = Path(f"/proc/{puppet.pid}/numa_maps").read_text().split()
        assert max((int(w[3:]) for w in words if w.startswith("N1=")), default=0) >= 8 * 256
    daemon.control("resume")
