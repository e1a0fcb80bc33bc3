"""A job that nobody foresaw gets its memory from disk ahead of its faults."""

from pathlib import Path

import pytest

from testkit.rig import MIB, PAGE, counter, damond, until

pytestmark = pytest.mark.usefixtures("disk", "no_zswap")
JOB_PAGES = 24 * MIB // PAGE


def test_a_burst_is_fetched_and_explained_and_scattered_reads_are_not(rig, daemon):
    puppet = rig.puppet()
    puppet.refuse_huge_pages()
    for name, mib in {"ordered": 24, "dormant": 32, "shuffled": 24}.items():
        puppet.allocate(name, mib)
    daemon.follow(puppet, tiers=["disk"])
    until(lambda: all(puppet.far(name) == 1 for name in puppet.regions))
    threads = Path(f"/proc/{daemon.process.pid}/task").glob("*/status")
    (watcher,) = (each for each in threads if each.read_text().startswith("Name:\tbursts"))
    wakings = counter(watcher, "voluntary_ctxt_switches:")
    daemon.pass_ticks(3)
    assert counter(watcher, "voluntary_ctxt_switches:") - wakings < 10, "it sleeps meanwhile"

    def fetched_mib(name):
        start, mib = puppet.regions[name]
        spans = [(each["start"], each["end"]) for each in daemon.lines(event="burst")]
        return sum(max(min(b, start + mib * MIB) - max(a, start), 0) for a, b in spans) / MIB

    puppet.trickle("dormant", 50)
    daemon.pass_ticks(8)
    assert fetched_mib("dormant") == 0
    # Each read waits 1 ms, and the nominal cost is a tenth of that.
    assert daemon.target().stall_s_total > 0.2

    # The kernel's own readahead leaves a fault in eight, and of shuffled reads nearly all.
    # How many damond leaves depends on how soon it gets the CPU, which is the benchmark's matter.
    print(ordered := puppet.job("ordered"), shuffled := puppet.job("shuffled", scattered=True))
    assert ordered[1] < JOB_PAGES / 8
    assert shuffled[1] < JOB_PAGES / 3
    until(lambda: min(fetched_mib("ordered"), fetched_mib("shuffled")) >= 20)
    assert fetched_mib("dormant") <= 20
    address = hex(puppet.regions["ordered"][0] + 8 * MIB)
    told = damond("why", "--audit", daemon.audit, "--address", address, "--action", "prefetch")
    assert "a burst began" in told.stdout
    daemon.check_saving(puppet.cgroup)
    assert puppet.damaged() == []
