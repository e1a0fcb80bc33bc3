"""The faults that zswap and DAMON are tested with, on each other tier and source.

One daemon meets them in turn, since starting one is the slowest part.
"""

import re
import signal
import time

import pytest

from testkit import swaps
from testkit.rig import EAGER, MIB, until

UPSETS = {
    "exit": lambda puppet: puppet.end(),
    "exec": lambda puppet: puppet.execute(),
    "stay": lambda puppet: (puppet.free("data"), puppet.fork(2)),
}


def out_bytes(puppet):
    """In swap or on the slow node."""
    slow = re.search(r"^anon .*N1=(\d+)", (puppet.cgroup.path / "memory.numa_stat").read_text())
    return puppet.cgroup.number("memory.swap.current") + int(slow[1])


@pytest.mark.parametrize(
    ("tier", "watch"),
    [("zram", "damon"), ("disk", "damon"), ("numa", "damon"), ("zswap", "faults")],
)
def test_data_outlasts_a_full_log_upset_targets_a_freeze_and_kill_9(request, rig, tier, watch):
    rig.set("/proc/sys/kernel/numa_balancing", 0)
    if tier == "zram":
        request.getfixturevalue("no_zswap")
        rig.enter_context(swaps.zram(64))
    if tier == "disk":
        request.getfixturevalue("disk")
    puppets = {name: rig.puppet(data=8, kept=4) for name in UPSETS}
    stays, before = puppets["stay"], {name: out_bytes(one) for name, one in puppets.items()}
    filler = rig.full_disk()
    daemon = rig.daemon(
        {name: {"cgroup": puppet.cgroup.name} for name, puppet in puppets.items()},
        EAGER | {"tiers": [tier]},
        watch=watch,
        **{"audit.path": str(filler.with_name("audit.jsonl"))},
    ).start()

    until(lambda: "No space left on device" in (daemon.target("stay").why or ""))
    daemon.pass_ticks(3)
    assert all(out_bytes(one) - before[name] < MIB for name, one in puppets.items())
    filler.unlink()

    waiting, deadline_s = dict(puppets), time.monotonic() + 60
    while waiting and time.monotonic() < deadline_s:
        for name, puppet in list(waiting.items()):
            if out_bytes(puppet) - before[name] > MIB:
                UPSETS[name](waiting.pop(name))
        time.sleep(0.01)
    assert not waiting
    until(lambda: (stays.on_node("kept", 1) if tier == "numa" else stays.far("kept")) == 1)

    missed = daemon.status().missed_ticks_total
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(4)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.pass_ticks(2)
    # A sentinel keeps what it saw meanwhile.
    assert (daemon.status().missed_ticks_total > missed) == (watch == "damon")

    daemon.stop(signal.SIGKILL)
    daemon.start()
    daemon.control("restore")
    until(lambda: daemon.target("stay").state == "paused")
    assert (stays.far("kept"), stays.on_node("kept", 0), stays.damaged()) == (0, 1, [])
