"""Memory that forks share is never copied, counts once, and leaves again after a child read it."""

import json

import numpy as np
import pytest

from damond import spaces
from damond.traces import open_trace
from testkit.rig import MIB, damond, until


def test_bringing_back_what_eight_processes_share_makes_no_copies(rig, daemon):
    puppet = rig.puppet(data=48)
    cgroup, size_bytes = puppet.cgroup, puppet.cgroup.anonymous_bytes()
    cgroup.set("memory.max", 200 * MIB)
    daemon.follow(puppet)
    until(lambda: puppet.far("data") == 1)
    for _ in range(7):
        puppet.fork(600)
    until(lambda: len(daemon.target().pids) == 8)
    assert daemon.check_saving(cgroup) > 0.4
    until(lambda: daemon.target().watched_bytes < size_bytes + 8 * MIB)

    daemon.control("restore")
    until(lambda: daemon.target().state == "paused")
    assert cgroup.number("memory.swap.current") - cgroup.number("memory.stat", "swapcached") < MIB
    assert cgroup.number("memory.peak") < size_bytes + 24 * MIB
    assert daemon.check_saving(cgroup) < 0.05
    daemon.control("resume")
    assert puppet.damaged() == []


def test_what_a_child_has_read_is_no_saving_until_it_has_left_again(rig, daemon):
    puppet = rig.puppet(data=32)
    cgroup, size_bytes = puppet.cgroup, puppet.cgroup.untiered_bytes()
    daemon.follow(puppet)
    until(lambda: puppet.far("data") == 1)
    daemon.control("pause")
    puppet.snapshot("data")
    assert puppet.far("data") == 1, "pagemap is misleading"
    assert daemon.check_saving(cgroup) < 0.15
    daemon.control("resume")
    until(lambda: cgroup.anonymous_bytes() < 0.5 * size_bytes, 120)
    daemon.check_saving(cgroup)
    until(lambda: daemon.target().refaulted_bytes_total > 30 * MIB)
    assert puppet.damaged() == []


def test_a_fork_counts_as_a_use_of_what_an_earlier_one_read(rig, daemon):
    puppet, recording = rig.puppet(read=16, unread=8), rig.folder / "recording"
    for name in puppet.regions:
        puppet.refuse_new_huge_pages(name)
    daemon.reload({"one": {"pid": puppet.pid}}, recording=str(recording))
    until(lambda: puppet.far("read") == puppet.far("unread") == 1)
    puppet.fork(600, read="read")
    until(lambda: daemon.target().refaulted_bytes_total > 15 * MIB)
    until(lambda: puppet.far("read") == 1)
    daemon.check_saving(puppet.cgroup)
    puppet.fork(600)
    daemon.pass_ticks(3)

    def most_used(name):
        start, mib = puppet.regions[name]
        with open_trace(recording) as trace:
            return max(
                np.nansum(seen.accesses[(seen.cells.start - start) % 2**62 < mib * MIB])
                for seen in (tick.observation for tick in trace)
            )

    assert (most_used("read"), most_used("unread")) == (16, 0)


def test_a_dry_run_and_its_recording_count_a_shared_page_once(rig, daemon):
    puppet, recording = rig.puppet(preloaded=32), rig.folder / "recording"
    for _ in range(4):
        puppet.fork(600, own_mib=4)
    daemon.reload({"one": {"pid": puppet.pid, "dry_run": True}}, recording=str(recording))
    until(lambda: daemon.lines(action="pageout", space=spaces.of_forks(puppet.pid)))
    until(lambda: 48 * MIB <= daemon.target().far_bytes <= puppet.cgroup.untiered_bytes())
    assert daemon.target().saved_bytes == 0
    daemon.reload()
    replayed = json.loads(damond("replay", "--json", recording).stdout)
    assert 16 * MIB <= replayed["monitored_bytes"] <= puppet.cgroup.untiered_bytes()
    with open_trace(recording) as trace:
        sizes = list(trace)[-1].sizes
    assert (sizes.own_cgroups, sizes.far_bytes) == (True, 0)
    assert sizes.service_bytes == pytest.approx(puppet.cgroup.number("memory.current"), rel=0.2)
