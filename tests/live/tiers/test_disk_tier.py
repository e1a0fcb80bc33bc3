"""Disk swap, alone and below zswap."""

import signal
import subprocess
import time

import pytest

from damond.kernel import overrides
from testkit.rig import MIB, PAGE, counter, damond, until

pytestmark = pytest.mark.usefixtures("disk")


def written_bytes():
    return counter("/proc/vmstat", "pswpout") * PAGE


@pytest.mark.smoke
def test_private_and_shared_memory_really_leave_ram_and_come_back_whole(rig, daemon):
    puppet, before = rig.puppet(text=16, busy=4), written_bytes()
    # Up to a MiB of it may stay in the swap cache.
    puppet.allocate("table", 16, shared=True)
    puppet.repeat("busy", 0.2)
    puppet.cgroup.set("memory.zswap.max", 100 * MIB)
    daemon.follow(puppet, tiers=["disk"])
    until(lambda: puppet.far("text") == 1 and puppet.in_ram("table") < 0.1)
    assert daemon.check_saving(puppet.cgroup) > 0.7
    assert puppet.cgroup.number("memory.stat", "zswapped") < MIB
    assert puppet.far("busy") < 0.1
    until(
        lambda: daemon.status().disk_written_bytes == pytest.approx(written_bytes() - before, 0.05)
    )
    # Only the reclaim that shared memory needs may write anything twice.
    assert written_bytes() - before < daemon.target().paged_out_bytes_total + 3 * MIB

    daemon.control("restore")
    until(lambda: daemon.target().state == "paused")
    assert (puppet.far("text"), puppet.in_ram("table")) == (0, 1)
    assert puppet.cgroup.number("memory.zswap.max") == 100 * MIB
    daemon.control("resume")
    assert puppet.damaged() == []


def test_short_idles_are_compressed_and_long_ones_and_secrets_go_to_disk(rig, daemon):
    puppet = rig.puppet(dormant=24, job=8)
    puppet.allocate("keys", 8, secret=True)
    puppet.refuse_huge_pages()
    puppet.repeat("job", 15)
    daemon.follow(puppet, tiers=["zswap", "disk"], horizon="4s")
    until(lambda: puppet.far("keys") == puppet.far("dormant") == 1)
    until(lambda: daemon.target().tiers[1].far_bytes >= 7 * MIB)
    until(lambda: daemon.target().tiers[0].far_bytes >= 20 * MIB, 30)

    until(lambda: daemon.target().tiers[1].far_bytes >= 30 * MIB, 180)
    assert any(
        " on to disk: " in line["reason"] for line in daemon.lines(tier="disk", action="pageout")
    )
    start = puppet.regions["job"][0] + 4 * MIB
    of_job = [
        each for each in daemon.lines(action="pageout") if each["start"] <= start < each["end"]
    ]
    assert of_job[-1]["tier"] == "zswap"
    assert daemon.check_saving(puppet.cgroup) > 0.6
    assert puppet.damaged() == []


@pytest.mark.usefixtures("no_zswap")
def test_the_cap_on_writes_outlasts_a_restart_and_the_disk_may_go_away(rig, daemon, disk):
    daemon.reload()  # It lets go of DAMON.
    puppet, before = rig.puppet(text=32), written_bytes()
    target = {"one": {"pid": puppet.pid, "tiers": ["disk"]}}
    capped = rig.daemon(target, disk_writes_per_day="12MiB").start()
    until(lambda: "may be written to disk in a day" in (capped.target().tiers[0].why or ""))
    capped.stop()
    capped.start().pass_ticks(4)
    assert 11 * MIB < capped.status().disk_written_bytes <= written_bytes() - before <= 12 * MIB
    assert "in the last day, of 12" in damond("status", "--socket", capped.folder / "socket").stdout

    subprocess.run(["swapoff", disk, "/dev/vda"], check=True)
    rig.callback(subprocess.run, ["swapon", "/dev/vda"], check=True)
    capped.reload(target)
    until(lambda: capped.target().why == "there is no disk swap")
    assert (puppet.far("text"), puppet.damaged()) == (0, [])


def test_a_cgroups_setting_is_put_back_after_kill_9(rig, daemon):
    daemon.reload()
    puppet = rig.puppet(text=32)
    limit = puppet.cgroup.path / "memory.zswap.max"
    doomed = rig.daemon({"one": {"cgroup": puppet.cgroup.name, "tiers": ["disk"]}}).start()

    def caught_in_the_act():
        # The setting lasts for one batch, which a slower look would often miss.
        give_up_s = time.monotonic() + 10
        while limit.read_text() != "0\n":
            time.sleep(0.002)
            if time.monotonic() > give_up_s:
                return puppet.touch("text")
        doomed.process.send_signal(signal.SIGSTOP)
        until(lambda: doomed.stopped)
        return limit.read_text() == "0\n" or doomed.process.send_signal(signal.SIGCONT)

    until(caught_in_the_act)
    note = overrides.NOTE.read_bytes()
    doomed.stop(signal.SIGKILL)
    until(lambda: limit.read_text() == "max\n" and not overrides.NOTE.read_bytes())

    # As when the whole service is killed.
    limit.write_text("0")
    overrides.NOTE.write_bytes(note)
    assert "setting back" in damond("clean-up").stdout
    assert (limit.read_text(), puppet.damaged()) == ("max\n", [])
