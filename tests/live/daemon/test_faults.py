"""After each fault the data is intact, and the daemon has recovered or said why it stopped."""

import signal
import subprocess
import time

import pytest

from damond.kernel.ownership import KDAMONDS, load, store
from damond.tiers.zswap import ZSWAP
from damond.traces import open_trace
from testkit.rig import MIB, damond, kdamonds, until


def is_held_until_mended(daemon, puppet, why, mend):
    until(lambda: why in (daemon.target().why or ""))
    daemon.pass_ticks(4)
    assert (daemon.target().state, puppet.far("data")) == ("held", 0)
    mend()
    until(lambda: puppet.far("data") == 1)
    daemon.check_saving(puppet.cgroup)
    assert puppet.damaged() == []


@pytest.mark.parametrize(
    ("setting", "value", "why"),
    [("enabled", "N", "zswap is off"), ("max_pool_percent", "0", "zswap is full")],
)
def test_nothing_goes_to_the_disk_while_zswap_cannot_take_it(rig, daemon, setting, value, why):
    puppet, old = rig.puppet(data=4), (ZSWAP / setting).read_text()
    daemon.follow(puppet, warmup="1h")
    rig.set(ZSWAP / setting, value)
    daemon.follow(puppet)
    is_held_until_mended(daemon, puppet, why, lambda: (ZSWAP / setting).write_text(old))


def test_paging_out_stops_while_swap_is_full(rig, daemon):
    daemon.reload()
    subprocess.run("swapoff /dev/vda && mkswap -q /dev/vda 8192", shell=True, check=True)
    subprocess.run(["swapon", "/dev/vda"], check=True)

    def enlarge():
        subprocess.run("swapoff /dev/vda && mkswap -q /dev/vda", shell=True, check=True)
        subprocess.run(["swapon", "/dev/vda"], check=True)

    rig.callback(enlarge)
    puppet = rig.puppet(data=24)
    daemon.follow(puppet)
    until(lambda: daemon.target().why == "swap is full")
    assert 0 < puppet.far("data") < 0.5
    assert puppet.cgroup.number("memory.swap.current") <= 0.9 * 8 * MIB
    daemon.check_saving(puppet.cgroup)
    assert puppet.damaged() == []
    enlarge()
    puppet.allocate("later", 4)  # Pages that would not leave are let be for a minute.
    until(lambda: daemon.target().state == "active" and puppet.far("later") == 1)


def test_paging_out_stops_while_the_log_disk_is_full(rig, daemon):
    puppet, filler = rig.puppet(data=4), rig.full_disk()
    log = filler.with_name("audit.jsonl")
    daemon.reload({"one": {"pid": puppet.pid}}, **{"audit.path": str(log)})
    is_held_until_mended(daemon, puppet, "No space left on device", filler.unlink)
    assert b'"pageout"' in log.read_bytes()


def test_targets_may_exit_exec_fork_and_unmap_while_their_pages_move(rig, daemon):
    upsets = {
        "exit": lambda puppet: puppet.end(),
        "exec": lambda puppet: puppet.execute(),
        "fork": lambda puppet: puppet.fork(600),
        "unmap": lambda puppet: puppet.free("data"),
    }
    puppets = {name: rig.puppet(data=32, other=2) for name in upsets}
    daemon.reload({name: {"pid": puppet.pid} for name, puppet in puppets.items()})
    waiting, deadline_s = dict(puppets), time.monotonic() + 90
    while waiting and time.monotonic() < deadline_s:
        for name, puppet in list(waiting.items()):
            if puppet.cgroup.number("memory.swap.current") > 4 * MIB:
                upsets[name](waiting.pop(name))
        time.sleep(0.01)
    assert not waiting
    daemon.pass_ticks(3)
    for name in ("exec", "fork", "unmap"):
        daemon.check_saving(puppets[name].cgroup, name)
    assert [puppets[name].damaged() for name in ("exec", "fork", "unmap")] == [[], [], []]
    assert daemon.lines(move="pageout", error="the process has exited or exec'd")


def move_the_clock(step_s):
    time.clock_settime(time.CLOCK_REALTIME, time.time() + step_s)


def test_time_spent_frozen_and_a_jump_of_the_clock_are_missing_data(rig, daemon):
    puppet, recording = rig.puppet(hot=4), rig.folder / "recording"
    puppet.repeat("hot", 0.1)
    daemon.reload({"one": {"pid": puppet.pid}}, recording=str(recording))
    daemon.pass_ticks(4)
    missed = daemon.status().missed_ticks_total
    daemon.process.send_signal(signal.SIGSTOP)
    thaw_s = time.monotonic() + 15
    move_the_clock(86400)
    rig.callback(move_the_clock, -86400)

    # Even a frozen damond keeps a second one and a clean-up away.
    for refused in (damond("run", "--pid", puppet.pid), damond("doctor")):
        assert refused.returncode == 1
        assert f"another damond (pid {daemon.process.pid})" in refused.stderr + refused.stdout
    assert "a damond is running" in damond("clean-up").stdout

    time.sleep(max(0, thaw_s - time.monotonic()))
    daemon.process.send_signal(signal.SIGCONT)
    daemon.pass_ticks(4)
    assert daemon.status().missed_ticks_total >= missed + 8
    assert (puppet.far("hot"), puppet.damaged()) == (0, [])
    with open_trace(recording) as trace:
        seen = [tick.observation for tick in trace]
    assert 15 < seen[-1].time_s < 600
    assert max(one.covered_s for one in seen) < 3


def stop_the_kdamond(daemon):
    said = daemon.stderr.count("stopped from outside")
    store(KDAMONDS / "0/state", "off")
    until(lambda: daemon.stderr.count("stopped from outside") > said)


def test_a_stopped_kdamond_is_started_again_but_not_for_ever(rig, daemon):
    puppet = rig.puppet(data=4)
    daemon.follow(puppet, warmup="4s")
    stop_the_kdamond(daemon)
    until(lambda: puppet.far("data") == 1)
    daemon.check_saving(puppet.cgroup)
    while "keeps being stopped" not in daemon.stderr:
        until(lambda: load(KDAMONDS / "0/state") == "on")
        stop_the_kdamond(daemon)
    assert daemon.process.wait(60) == 1
    assert (kdamonds(), puppet.damaged()) == (0, [])
