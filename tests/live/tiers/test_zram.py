"""zram needs no setting, and its RAM is taken off the saving."""

import subprocess
from pathlib import Path

import pytest

from testkit import swaps
from testkit.rig import MIB, damond, until

pytestmark = pytest.mark.usefixtures("no_zswap")


def used_kib(device):
    (row,) = (row for row in Path("/proc/swaps").read_text().splitlines() if str(device) in row)
    return int(row.split()[3])


@pytest.mark.smoke
def test_it_serves_by_default_and_takes_only_what_compresses(rig):
    rig.enter_context(swaps.zram(256))
    advice = damond("doctor")
    assert (advice.returncode, "zswap" in advice.stdout) == (0, False), advice.stdout
    puppet = rig.puppet(text=24)
    puppet.allocate("keys", 8, secret=True)
    daemon = rig.daemon({"one": {"cgroup": puppet.cgroup.name}}).start()
    until(lambda: puppet.far("text") == 1)
    until(lambda: daemon.target().skipped_bytes.get("incompressible", 0) >= 7 * MIB)
    assert 0.35 < daemon.check_saving(puppet.cgroup) < 0.65
    (tier,) = daemon.target().tiers
    # With the pool's gaps, these pages take a third of their size.
    assert (tier.name, tier.far_bytes > 2.5 * tier.pool_bytes > 15 * MIB) == ("zram", True)
    assert "of zram pool" in damond("status", "--socket", daemon.folder / "socket").stdout
    daemon.control("restore")
    until(lambda: daemon.target().state == "paused")
    assert daemon.check_saving(puppet.cgroup) < 0.05
    assert puppet.damaged() == []


def test_nothing_spills_to_the_disk_when_it_fills_up_or_goes_away(rig, daemon):
    device, before_kib = rig.enter_context(swaps.zram(16)), used_kib("/dev/vda")
    puppet = rig.puppet(text=32)
    daemon.follow(puppet)
    until(lambda: "zram is full" in (daemon.target().why or ""))
    assert 12 << 10 < used_kib(device) <= 0.9 * (16 << 10)
    subprocess.run(["swapoff", device], check=True)
    until(lambda: daemon.target().why == "zswap is off")
    assert (puppet.far("text"), puppet.damaged()) == (0, [])
    assert used_kib("/dev/vda") <= before_kib
