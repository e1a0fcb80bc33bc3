"""Starting, stopping and being killed, and sharing DAMON with others."""

import random
import shutil
import signal
import time
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path

import pytest

from damond.kernel.ownership import KDAMONDS, store
from damond_policy.errors import DamondError
from testkit.rig import MIB, START_S, counter, damond, kdamonds, until


def test_history_and_a_pause_survive_a_restart_and_damaged_state_is_set_aside(rig):
    puppet = rig.puppet(data=8)
    daemon = rig.daemon({"one": {"pid": puppet.pid, "warmup": "6s"}}).start()
    until(lambda: puppet.far("data") == 1)
    daemon.control("restore")
    until(lambda: daemon.target().state == "paused")
    assert (daemon.stop(), kdamonds()) == (0, 0)

    daemon.start()
    assert daemon.status().paused
    until(lambda: daemon.target().cells)
    assert daemon.lines(event="history_restored")
    # After a slow restart it is held for a moment, as after any long gap, but it doesn't warm up.
    assert daemon.control("resume").targets[0].state in ("active", "held")
    until(lambda: daemon.target().state == "active")
    until(lambda: puppet.far("data") == 1)
    daemon.check_saving(puppet.cgroup)
    assert daemon.stop(signal.SIGINT) == 0

    history = daemon.folder / "state/one.history.npz"
    assert history.stat().st_mode & 0o077 == 0
    history.write_bytes(history.read_bytes()[:-200])
    (daemon.folder / "state/paused.json").write_text("{")
    daemon.start()
    until(lambda: len(daemon.lines(event="state_refused")) == 2)
    assert daemon.status().paused
    assert puppet.damaged() == []


def test_a_pause_that_is_accepted_during_a_stop_is_in_the_audit_log(rig):
    daemon, accepted = rig.daemon({"one": {"pid": rig.puppet(data=8).pid}}).start(), 0
    until(lambda: daemon.target().cells)
    daemon.process.terminate()
    with suppress(DamondError):
        while True:
            daemon.control("pause")
            accepted += 1
    assert daemon.process.wait(60) == 0
    assert len(daemon.lines(event="paused")) >= accepted


def test_after_kill_9_at_random_moments_the_next_damond_takes_over(rig):
    puppet, moments = rig.puppet(data=24), random.Random(9)
    daemon = rig.daemon({"one": {"pid": puppet.pid}})
    # While it sets DAMON up, and while it moves pages.
    for begun in (kdamonds, lambda: puppet.cgroup.number("memory.swap.current") > MIB):
        daemon.launch()
        until(begun, START_S)
        time.sleep(moments.random() / 5)
        assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL
    assert (KDAMONDS / "0/contexts/0/schemes/0/action").read_text() == "stat\n"
    assert puppet.damaged() == []
    daemon.start()
    until(lambda: puppet.far("data") == 1)
    daemon.check_saving(puppet.cgroup)
    daemon.stop(signal.SIGKILL)
    assert "Removed a leftover" in damond("clean-up").stdout
    assert (kdamonds(), puppet.damaged()) == (0, [])


@pytest.mark.smoke
def test_another_tools_kdamond_is_named_left_alone_and_can_be_listened_to(rig):
    puppet, recording = rig.puppet(data=8), rig.folder / "recording"
    rig.foreign_kdamond(puppet.pid)
    pid = (KDAMONDS / "0/pid").read_text().strip()
    refused = damond("run", "--watch", "damon", "--pid", puppet.pid)
    assert refused.returncode == 1
    assert f"kdamond 0 is running as pid {pid}" in refused.stderr
    daemon = rig.daemon({"one": {"pid": puppet.pid}}).start()
    until(lambda: puppet.far("data") == 1)
    assert (daemon.status().source, daemon.stop()) == ("faults", 0)
    assert f"kdamond 0 is running as pid {pid}" in daemon.stderr
    assert "Nothing to clean up" in damond("clean-up").stdout
    heard = damond("record", "--listen", "--duration", "3s", "--out", recording)
    assert (heard.returncode, f"of kdamond {pid}" in heard.stderr) == (0, True), heard.stderr
    assert not list(Path("/sys/kernel/tracing/instances").iterdir())
    assert (KDAMONDS / "0/pid").read_text().strip() == pid

    store(KDAMONDS / "0/state", "off")
    assert "another tool's stopped configuration" in damond("doctor").stdout
    assert (KDAMONDS / "0/contexts/0/targets/0/pid_target").read_text() == f"{puppet.pid}\n"


@pytest.mark.smoke
def test_a_kernel_module_that_holds_damon_is_named_with_the_fix(rig):
    switches = [
        Path(f"/sys/module/damon_{name}/parameters/enabled") for name in ("stat", "reclaim")
    ]
    switch = next(filter(Path.exists, switches))
    rig.set(switch, "Y")
    doctor = damond("doctor")
    assert (doctor.returncode, kdamonds()) == (0, 0), "it can still watch by faults"
    assert f"echo N > {switch}" in doctor.stdout


def test_a_command_is_recorded_beside_another_tools_kdamond_and_its_status_passed_on(rig):
    puppet, recording = rig.puppet(), rig.folder / "recording"
    rig.foreign_kdamond(puppet.pid, slots=2)
    program = "import sys, time; data = b'x' * (8 << 20); time.sleep(10); sys.exit(7)"
    done = damond("record", "--kdamond", 1, "-o", recording, "--", "python", "-Sc", program)
    assert (done.returncode, "of python in" in done.stderr) == (7, True), done.stderr
    assert (KDAMONDS / "0/state").read_text() == "on\n"
    assert (KDAMONDS / "1/contexts/nr_contexts").read_text() == "0\n"


def test_a_corrupt_model_is_refused_before_anything_is_touched(rig):
    model = shutil.copytree(files("damond_models"), rig.folder / "model")
    (model / "model.txt").write_text((model / "model.txt").read_text()[:-500])
    refused = damond("run", "--model", model, "--", "touch", rig.folder / "started")
    assert (refused.returncode, kdamonds()) == (2, 0)
    assert "model.txt" in refused.stderr
    assert not (rig.folder / "started").exists()


def test_a_command_is_tiered_and_sigterm_ends_it_and_frees_damon(rig):
    program = "import time; data = b'x' * (8 << 20); time.sleep(600)"
    daemon = rig.daemon().start("--", "python", "-Sc", program)
    until(lambda: daemon.target("python").far_bytes >= 7 * MIB)
    (pid,) = daemon.target().pids
    # It shares the root cgroup, so its figure is its share of the host's.
    swap = partial(counter, f"/proc/{pid}/status", "VmSwap:")
    until(lambda: abs(daemon.target().far_bytes - swap() * 1024) < MIB, 30)
    assert (daemon.stop(), kdamonds()) == (128 + signal.SIGTERM, 0)
    assert not Path(f"/proc/{pid}").exists()


def test_a_users_file_given_as_the_audit_log_is_left_as_it_was(rig):
    (notes := rig.folder / "notes").write_text("mine\n")
    refused = damond("run", "--audit", notes, "--", "true")
    assert (refused.returncode, notes.read_text(), kdamonds()) == (2, "mine\n", 0)
    assert "is not an audit log" in refused.stderr
