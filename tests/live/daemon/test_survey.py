"""One survey of several services with known sizes, beside a daemon that holds DAMON."""

import json
import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from damond.traces import open_trace
from damond.traces.recording import RecordingWriter
from testkit.forked import Forked
from testkit.rig import MIB, START_S, damond, swapped_pages, until

IDLE_MIB, HOT_MIB = 20, 12
# Of each puppet's interpreter, which may be idle too.
SLACK_MIB = 9


def referenced_mib(pid):
    """The most of any one mapping, so that libraries don't add up to it."""
    text = Path(f"/proc/{pid}/smaps").read_text()
    return max(map(int, re.findall(r"Referenced: +(\d+)", text))) >> 10


@pytest.fixture(scope="module")
def run(shared_rig):
    rig = shared_rig
    tiered = rig.puppet(rig.cgroup("tiered"), data=16)
    recording, old_part = rig.folder / "a.damond", rig.folder / "a-old.damond"
    RecordingWriter(old_part, part=(recording.name, 1)).close()
    os.truncate(old_part, MIB)
    limited = {"recording": str(recording), "recording_max_size": "1MiB"}
    daemon = rig.daemon({"mine": {"cgroup": "tiered"}}, **limited).launch()
    names = "db.service", "family", "shared", "swapless"
    plain, forks, shared, swapless = puppets = [rig.puppet(rig.cgroup(name)) for name in names]
    for puppet in puppets:
        # khugepaged makes what it rebuilds look used.
        puppet.refuse_huge_pages()
        puppet.allocate("idle", IDLE_MIB, shared=puppet is shared)
        puppet.allocate("hot", HOT_MIB, shared=puppet is shared)
    shared.unmap_pages("idle")  # As if a connection that has ended had loaded it.
    plain.allocate("locked", 8, locked=True)
    swapless.cgroup.set("memory.swap.max", 0)
    forks.worker("hot", 0.5)  # Only the child uses it.
    until(lambda: (daemon.folder / "socket").exists(), START_S)
    until(lambda: daemon.status().targets and daemon.target().saved_bytes > 8 * MIB)
    daemon.control("pause")
    tiered.allocate("used", 16)

    out, words = rig.folder / "survey", ["--socket", str(daemon.folder / "socket")]
    survey = Forked(["survey", "--duration", "1h", "--json", *words], out, rig.folder / "errors")
    rig.callback(survey.terminate)
    # It begins with them in order of name, and waits only when it has done all.
    until(lambda: survey.poll() is not None or referenced_mib(swapless.pid) < HOT_MIB, START_S)
    assert survey.poll() is None, (rig.folder / "errors").read_text()
    for puppet in puppets:
        if puppet is not forks:
            puppet.touch("hot")
    worker = int(Path(f"/proc/{forks.pid}/task/{forks.pid}/children").read_text())
    until(lambda: referenced_mib(worker) >= HOT_MIB)
    survey.send_signal(signal.SIGINT)
    assert survey.wait(START_S) == 0, (rig.folder / "errors").read_text()
    result = json.loads(out.read_text())
    print(result)
    found = {each["cgroup"]: each for each in result["services"]}
    return SimpleNamespace(**locals())


@pytest.mark.parametrize(
    ("cgroup", "kind"), [("db.service", "private"), ("family", "forked"), ("shared", "shared")]
)
def test_idle_memory_is_counted_once_and_used_memory_not_at_all(run, cgroup, kind):
    found = run.found[cgroup]
    assert IDLE_MIB - 2 <= found["idle_bytes"] / MIB <= IDLE_MIB + SLACK_MIB
    assert -1 <= found["kinds"][kind] / MIB - IDLE_MIB - HOT_MIB <= 2 * SLACK_MIB
    assert 0 < found["saving_bytes"] < found["idle_bytes"] < found["memory_bytes"]
    assert found["worth_it"]


def test_ctrl_c_gives_the_ranking_and_nothing_has_moved(run):
    assert run.result["interrupted"]
    savings = [each["saving_bytes"] for each in run.result["services"]]
    assert savings == sorted(savings, reverse=True)
    for puppet in run.puppets:
        assert puppet.cgroup.number("memory.swap.current") == 0
        assert not swapped_pages(puppet.pid, *puppet.regions["idle"]).any()


def test_what_may_not_move_is_named(run):
    assert run.found["db.service"]["skipped_bytes"] == {"locked": 8 * MIB}
    assert "memory.swap.max is 0" in run.found["swapless"]["no_swap"]
    assert not run.found["swapless"]["saving_bytes"]


def test_a_target_has_the_daemons_figures_and_keeps_its_accessed_bits(run):
    found = run.found["tiered"]
    assert (found["target"], found["worth_it"]) == ("mine", False)
    assert found["saving_bytes"] == pytest.approx(run.daemon.target().saved_bytes, abs=2 * MIB)
    assert referenced_mib(run.tiered.pid) >= 16


def test_the_daemon_has_made_room_for_its_recording(run):
    assert not run.old_part.exists()
    with open_trace(run.recording) as trace:
        assert {tick.source for tick in trace} == {"mine"}


def test_the_drop_in_is_valid_and_names_those_that_are_worth_it(run):
    (file := run.rig.folder / "drop-in.toml").write_text(run.result["drop_in"])
    checked = damond("check-config", file)
    assert checked.returncode == 0, checked.stderr
    selected = {line for line in checked.stdout.splitlines()[1:] if not line.startswith(" ")}
    assert selected == {"db: unit db.service", "family: cgroup family", "shared: cgroup shared"}
