"""On a kernel that has no DAMON."""

import numpy as np

from damond.kernel.ownership import KDAMONDS
from damond.traces import open_trace
from testkit.rig import MIB, counter, damond, until
from tests.live.daemon.conftest import rig  # noqa: F401

# ruff: noqa: F811

PERIOD_S = 12


def used_share(recording, puppet, name):
    """Of a region's cells, those with an access in the recording."""
    (start, mib), cells, used = puppet.regions[name], set(), set()
    with open_trace(recording) as trace:
        for seen in (tick.observation for tick in trace):
            inside = (seen.cells.start >= start) & (seen.cells.end <= start + mib * MIB)
            cells.update(seen.cells.start[inside].tolist())
            used.update(seen.cells.start[inside & (np.nan_to_num(seen.accesses) > 0)].tolist())
    return len(used) / len(cells)


def test_idle_memory_leaves_hot_memory_stays_and_a_job_is_prefetched(rig):
    assert not KDAMONDS.exists()
    assert damond("doctor").returncode == 0
    puppet = rig.puppet(idle=16, hot=4, job=8)
    puppet.repeat("hot", 0.2)
    puppet.repeat("job", PERIOD_S)
    settings = {"warmup": "5s", "horizon": "4s", "save": "80%"}
    daemon = rig.daemon({"one": {"cgroup": puppet.cgroup.name}}, settings).start()
    until(lambda: puppet.far("idle") == 1)
    assert daemon.status().source == "faults"
    until(lambda: daemon.target().prefetch_hit_bytes_total > 8 * MIB, 240)
    assert "prefetched" in daemon.lines(action="prefetch")[-1]["reason"]
    until(lambda: puppet.far("hot") < 0.01)
    assert daemon.check_saving(puppet.cgroup) > 0.1
    assert "by faults" in damond("status", "--socket", daemon.folder / "socket").stdout

    daemon.control("restore")
    until(lambda: daemon.target().state == "paused")
    assert puppet.damaged() == []
    daemon.pass_ticks(3)
    assert puppet.far("idle") == puppet.far("hot") == 0, "a pause holds the sentinels too"


def test_what_promises_to_move_nothing_does_so_unless_it_is_asked_for_faults(rig):
    real, puppet = rig.puppet(data=4), rig.puppet(idle=4, hot=4)
    # khugepaged maps the sentinels of a huge page that it rebuilds, which would count as a use.
    puppet.refuse_huge_pages()
    puppet.repeat("hot", 0.2)
    recording = rig.folder / "recording"
    record = "record", "--pid", puppet.pid, "--duration", "5s", "--out", recording
    for refused in (damond(*record), damond("run", "--dry-run", "--pid", puppet.pid)):
        assert (refused.returncode, "--watch faults" in refused.stderr) == (1, True)
    targets = {"real": {"pid": real.pid}, "dry": {"pid": puppet.pid, "dry_run": True}}
    daemon = rig.daemon(targets).start()
    until(lambda: real.far("data") == 1)
    assert "a dry run sees no accesses" in daemon.target("dry").why
    assert (daemon.stop(), counter(f"/proc/{puppet.pid}/status", "VmSwap:")) == (0, 0)

    assert damond(*record, "--watch", "faults").returncode == 0
    assert (used_share(recording, puppet, "hot"), used_share(recording, puppet, "idle")) == (1, 0)
    assert puppet.far("idle") < 0.01
    assert puppet.damaged() == []
