"""Following processes and their mappings, and the controls."""

import os
import signal
import subprocess

import numpy as np
import pytest

from damond.traces import open_trace
from testkit.rig import EAGER, MIB, Rig, kdamonds, swapped_pages, until


@pytest.mark.smoke
def test_damon_is_held_only_while_there_are_targets(rig, daemon):
    assert kdamonds() == 0
    daemon.follow(rig.puppet(data=4))
    assert kdamonds() == 1
    daemon.reload()
    assert kdamonds() == 0


@pytest.mark.smoke
def test_idle_memory_leaves_and_hot_and_locked_memory_stay(rig, daemon):
    puppet = rig.puppet(idle=16, hot=4)
    puppet.allocate("locked", 4, locked=True)
    puppet.allocate("sparse", 1 << 20, stride_mib=1 << 17)
    puppet.repeat("hot", 0.1)
    daemon.follow(puppet)
    until(lambda: puppet.far("idle") == 1)
    until(lambda: swapped_pages(puppet.pid, puppet.regions["sparse"][0], 1).all())
    assert puppet.far("hot") == puppet.far("locked") == 0
    stat, status = puppet.cgroup.number, daemon.target()
    assert stat("memory.stat", "zswapped") > 0.95 * stat("memory.swap.current")
    assert status.cells < 64, "a terabyte's holes take no cells"
    assert status.skipped_bytes["locked"] == 4 * MIB
    daemon.check_saving(puppet.cgroup)
    assert puppet.damaged() == []
    until(lambda: daemon.target().stall_s_total > 0)


@pytest.mark.smoke
def test_each_of_two_processes_with_the_same_addresses_gets_its_own_counts(rig, daemon):
    parent = rig.puppet(data=8)
    child = parent.fork(600, rewrite="data")
    parent.repeat("data", 0.1)
    daemon.follow(parent)
    until(lambda: swapped_pages(child, *parent.regions["data"]).all())
    assert parent.far("data") == 0
    daemon.check_saving(parent.cgroup)
    status = daemon.status()
    assert status.missed_ticks_total < status.ticks_total / 2


def test_new_mappings_are_taken_up_and_old_cells_keep_their_history(rig, daemon):
    puppet = rig.puppet(old=8, doomed=16)
    puppet.repeat("old", 0.1)
    daemon.follow(puppet)
    cells = daemon.target().cells
    puppet.allocate("new", 4)
    puppet.free("doomed")
    until(lambda: daemon.target().cells < cells - 8)
    until(lambda: puppet.far("new") == 1)
    assert puppet.far("old") == 0
    daemon.check_saving(puppet.cgroup)


def test_forks_execs_and_restarts_are_followed_through_a_storm_of_short_processes(rig, daemon):
    puppet = rig.puppet(data=8)
    daemon.follow(puppet)
    assert puppet.storm(4) > 10
    assert puppet.damaged() == []
    puppet.execute()
    puppet.allocate("after_exec", 8)
    restarted = rig.puppet(puppet.cgroup, data=8)
    until(lambda: puppet.far("after_exec") == restarted.far("data") == 1)
    daemon.check_saving(puppet.cgroup)
    assert puppet.damaged() == restarted.damaged() == []
    puppet.end()
    restarted.end()
    until(lambda: daemon.target().state == "waiting")


def test_pages_that_a_fork_shares_are_not_tried_as_ranges(rig, daemon):
    puppet = rig.puppet(shared_with_child=16)
    rig.puppet(puppet.cgroup)  # With a stranger in the cgroup, the kernel isn't asked to take them.
    puppet.fork(600)
    puppet.allocate("own", 4)
    daemon.reload({"forks": {"pid": puppet.pid}})
    until(lambda: puppet.far("own") == 1)
    assert puppet.far("shared_with_child") == 0
    outcomes = daemon.lines(target="forks", move="pageout")
    assert sum(outcome["asked_bytes"] for outcome in outcomes) < 16 * MIB
    daemon.check_saving(puppet.cgroup)


def test_each_target_has_its_own_settings_and_a_dry_run_moves_nothing(rig, daemon):
    real, dry = rig.puppet(data=8), rig.puppet(data=8)
    daemon.reload({"real": {"pid": real.pid}, "dry": {"pid": dry.pid, "dry_run": True}})
    until(lambda: real.far("data") == 1 and daemon.target("dry").far_bytes >= 8 * MIB)
    assert daemon.lines(target="dry", action="pageout")
    assert dry.cgroup.number("memory.swap.current") == daemon.target("dry").saved_bytes == 0
    daemon.check_saving(real.cgroup, "real")


def test_a_pid_target_takes_in_descendants_but_not_the_pids_next_owner(rig, daemon):
    puppet = rig.puppet(data=4)
    targets = {"once": {"pid": puppet.pid}}
    daemon.reload(targets)
    child = puppet.fork(600)
    until(lambda: daemon.target().pids == sorted([puppet.pid, child]))
    os.kill(child, signal.SIGKILL)
    puppet.end()

    def reuse():
        rig.set("/proc/sys/kernel/ns_last_pid", puppet.pid - 1)
        return rig.puppet(data=4).pid == puppet.pid

    until(reuse)
    daemon.reload(targets)
    until(lambda: daemon.target().pids == [])
    assert f"the process that had pid {puppet.pid} is gone" in daemon.stderr


def test_processes_are_found_by_name_and_unit_but_damond_never_finds_itself(rig, daemon):
    rig.cgroup("test.slice")
    in_unit = rig.puppet(rig.cgroup("test.slice/app.service"))
    named = subprocess.Popen(["tail", "-f", "/dev/null"])
    rig.callback(named.wait)
    rig.callback(named.kill)
    daemon.reload({"a": {"unit": "app"}, "b": {"process": "tail"}, "c": {"process": "damond"}})
    until(lambda: [one.pids for one in daemon.status().targets] == [[in_unit.pid], [named.pid], []])


def test_restore_brings_all_back_unseen_by_the_history_and_resume_starts_again(rig, daemon):
    puppet, recording = rig.puppet(data=16), rig.folder / "recording"
    # DAMON counts it as an access when khugepaged rebuilds one.
    puppet.refuse_new_huge_pages("data")
    daemon.reload({"one": {"pid": puppet.pid}}, recording=str(recording))
    until(lambda: puppet.far("data") == 1)
    assert daemon.control("restore").targets[0].state == "restoring"
    until(lambda: daemon.target().state == "paused")
    daemon.pass_ticks(3)
    assert puppet.far("data") == 0
    assert daemon.check_saving(puppet.cgroup) < 0.05
    start, mib = puppet.regions["data"]
    with open_trace(recording) as trace:
        for seen in (tick.observation for tick in trace):
            inside = (seen.cells.start >= start) & (seen.cells.end <= start + mib * MIB)
            assert not np.nansum(seen.accesses[inside]) + seen.feedback.returned_share[inside].sum()
    daemon.control("resume")
    until(lambda: puppet.far("data") == 1)
    assert puppet.damaged() == []


def test_a_bad_reload_keeps_the_old_configuration(rig, daemon):
    puppet = rig.puppet(data=4)
    daemon.follow(puppet)
    daemon.reload({"other": {"pid": 1}}, EAGER | {"horizn": "5s"})
    assert "The nearest is horizon" in daemon.status().problems[0]
    assert daemon.target().pids == [puppet.pid]
    daemon.reload()
    assert daemon.status().problems == []


def test_each_match_is_a_target_that_comes_and_goes_without_a_reload(rig, daemon):
    parent = rig.cgroup()
    parent.set("cgroup.subtree_control", "+memory")
    stays = rig.puppet(rig.cgroup(f"{parent.name}/web.service"), data=8)
    daemon.reload({"all": {"cgroup": f"{parent.name}/*", "each": True}})

    def names():
        return [target.name for target in daemon.status().targets]

    until(lambda: stays.far("data") == 1)
    with Rig(rig.folder) as inner:
        passes = inner.puppet(inner.cgroup(f"{parent.name}/docker-{'c0' * 32}.scope"), data=4)
        until(lambda: passes.far("data") == 1)
        assert names() == ["web", "c0" * 6]
        daemon.check_saving(passes.cgroup, "c0" * 6)
        daemon.check_saving(stays.cgroup, "web")
        assert passes.damaged() == []
    until(lambda: names() == ["web"])
    until(lambda: daemon.lines(event="target_removed", target="c0" * 6))
    assert not list((daemon.folder / "state").glob("c0*"))
    assert (daemon.target().state, stays.far("data"), stays.damaged()) == ("active", 1, [])
