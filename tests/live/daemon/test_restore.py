"""`restore` and `pause` do what they say."""

import mmap
import subprocess

import pytest

from damond_policy.errors import DamondError
from testkit.rig import MIB, counter, damond, until


def restore(daemon):
    daemon.control("restore")
    until(lambda: {one.state for one in daemon.status().targets} == {"paused"})


def test_memory_comes_back_whatever_has_become_of_its_mapping_or_its_main_thread(rig, daemon):
    changes = {
        "read-only": lambda puppet: puppet.protect("data", mmap.PROT_READ),
        "no-access": lambda puppet: puppet.protect("data", 0),
        "moved": lambda puppet: puppet.relocate("data"),
        "userfault": lambda puppet: puppet.userfault("data"),
        "headless": lambda puppet: puppet.end_main_thread(),
    }
    puppets = {name: rig.puppet(data=6) for name in changes}
    daemon.reload({name: {"pid": puppet.pid} for name, puppet in puppets.items()})
    until(lambda: all(puppet.far("data") == 1 for puppet in puppets.values()))
    for name, change in changes.items():
        change(puppets[name])
    until(lambda: "main thread has exited" in (daemon.target("headless").why or ""))
    for name, puppet in puppets.items():
        assert daemon.check_saving(puppet.cgroup, name) > 0.25
    restore(daemon)
    for name, puppet in puppets.items():
        thread = (puppet.cgroup.path / "cgroup.threads").read_text().split()[-1]
        # Unreadable pages may be in RAM only as swap cache, which the next check sees.
        assert name == "no-access" or counter(f"/proc/{thread}/smaps_rollup", "Swap:") == 0, name
        assert daemon.check_saving(puppet.cgroup, name) < 0.05
    puppets["no-access"].protect("data", mmap.PROT_READ)
    assert [puppet.damaged() for puppet in puppets.values()] == [[]] * len(changes)
    daemon.control("resume")


def test_memory_under_userfaultfd_or_with_entries_that_only_look_swapped_is_left(rig, daemon):
    puppet = rig.puppet(tracked=4, on_device=16, plain=4)
    # It keeps the next mapping from merging with it.
    puppet.refuse_new_huge_pages("on_device")
    puppet.userfault("tracked")
    puppet.userfault("on_device", poison=True)
    daemon.follow(puppet)
    until(lambda: puppet.far("plain") == 1)
    assert (puppet.far("tracked"), puppet.far("on_device")) == (0, 0.5)
    skipped = daemon.target().skipped_bytes
    assert (skipped["userfaultfd"], skipped["device"] // MIB) == (4 * MIB, 8)
    daemon.check_saving(puppet.cgroup)


def test_without_mglru_clean_active_page_cache_is_room(rig, daemon):
    rig.set("/sys/kernel/mm/lru_gen/enabled", "n")
    puppet = rig.puppet(data=32)
    daemon.follow(puppet)
    until(lambda: puppet.far("data") == 1)
    puppet.fill_page_cache("/dev/vda", 48)
    cgroup = puppet.cgroup
    assert cgroup.number("memory.stat", "active_file") > 40 * MIB
    cgroup.set("memory.max", cgroup.number("memory.current") + 6 * MIB)
    restore(daemon)
    assert puppet.far("data") == 0
    daemon.check_saving(cgroup)
    daemon.control("resume")


def test_a_pause_that_cannot_be_saved_holds_says_so_and_is_saved_later(rig, daemon):
    (state := daemon.folder / "state").mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "none", state], check=True)
    try:
        told = damond("pause", "--socket", daemon.folder / "socket")
        assert (told.returncode, "a restart would undo that" in told.stderr) == (1, True)
        daemon.pass_ticks(0)
        assert daemon.status().paused
        assert any("paused.json can't be saved" in one for one in daemon.status().problems)
        with pytest.raises(DamondError, match="Read-only file system"):
            daemon.control("pause")
    finally:
        subprocess.run(["umount", state], check=True)
    until(lambda: not daemon.status().problems)
    assert '"everything":true' in (state / "paused.json").read_text()
    daemon.control("resume")
