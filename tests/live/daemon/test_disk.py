"""What doesn't compress stays in RAM, and stalls are counted however they can be."""

import subprocess
from pathlib import Path

import pytest

from damond.kernel import swap
from testkit.rig import MIB, PAGE, counter, damond, until


@pytest.mark.smoke
def test_only_a_sample_of_what_does_not_compress_reaches_the_disk(rig, daemon):
    puppet, written = rig.puppet(text=8), counter("/proc/vmstat", "pswpout")
    puppet.allocate("keys", 48, secret=True)
    daemon.follow(puppet)
    until(lambda: puppet.far("text") == 1)
    until(lambda: daemon.target().skipped_bytes.get("incompressible", 0) >= 47 * MIB)
    decisions = len(daemon.lines(action="pageout", space=puppet.pid))
    daemon.pass_ticks(8)
    assert (counter("/proc/vmstat", "pswpout") - written) * PAGE < 0.01 * 48 * MIB
    assert puppet.far("keys") < 0.03
    assert len(daemon.lines(action="pageout", space=puppet.pid)) < decisions + 4
    assert 0.05 < daemon.check_saving(puppet.cgroup) < 0.2
    assert puppet.damaged() == []


def test_doctor_says_when_swap_is_not_encrypted(rig):
    assert "swap is not encrypted (/dev/vda)" in damond("doctor").stdout
    script = """
        modprobe -a brd dm-crypt xts aes_generic
        dmsetup create secret --noudevsync --uuid CRYPT-PLAIN-secret \
            --table "0 8192 crypt aes-xts-plain64 $(printf %032d 1)$(printf %032d 2) 0 /dev/ram0 0"
        mkswap -q /dev/dm-0 && swapon /dev/dm-0
    """
    subprocess.run(["sh", "-ec", script], check=True)
    rig.callback(subprocess.run, ["swapoff", "/dev/dm-0"], check=True)
    assert "/dev/dm-0" in Path("/proc/swaps").read_text()
    assert swap.unencrypted_areas() == ["/dev/vda"]


def test_a_stall_that_neither_delay_accounting_nor_psi_sees_still_holds_its_memory(rig, daemon):
    rig.set("/proc/sys/kernel/task_delayacct", 0)
    rig.set("/sys/kernel/mm/lru_gen/enabled", "n")
    puppet = rig.puppet(read=32, dormant=16)
    daemon.reload({"one": {"pid": puppet.pid}}, {"warmup": "2s", "stall_budget": "0.01%"})
    until(lambda: puppet.far("read") == puppet.far("dormant") == 1, 180)
    puppet.touch("read")
    until(lambda: daemon.target().stall_s_total >= 0.95 * 32 * 256 * 6e-6)
    status = until(lambda: (now := daemon.target()).held_bytes > 24 * MIB and now, 180)
    assert status.hold_s > 100
    assert "stays in RAM for another" in status.why
    assert (puppet.far("read"), puppet.far("dormant")) == (0, 1)
    daemon.check_saving(puppet.cgroup)
