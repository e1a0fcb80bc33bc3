"""`damond run --pid` with default settings on Redis. The tests share one run, in this order."""

import random
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from damond.traces import open_trace
from damond_policy.decide.reasons import explain
from damond_policy.engine import Engine
from damond_policy.predict.model import Model
from damond_policy.settings import Settings
from testkit.rig import MIB, PAGE, kdamonds, swapped_pages, until

PERIOD_S = 30
VALUES_MIB = {"idle": 64, "recurring": 12, "hot": 6}


def value(name):
    pages = (random.randbytes(PAGE // 4).ljust(PAGE) for _ in range(VALUES_MIB[name] * MIB // PAGE))
    return f"<<{name}>>".encode() + b"".join(pages)


def find(pid, name):
    """The whole MiBs that a value takes, as an address and a length."""
    maps = re.findall(r"(\w+)-(\w+) rw-p \S+ \S+ 0 ", Path(f"/proc/{pid}/maps").read_text())
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for start, end in ((int(start, 16), int(end, 16)) for start, end in maps):
            memory.seek(start)
            if (offset := memory.read(end - start).find(f"<<{name}!>".encode())) >= 0:
                return (start + offset + 2 * MIB) & -(2 * MIB), VALUES_MIB[name] - 4
    raise AssertionError(f"{name} is not in memory")


@pytest.fixture(scope="module")
def run(shared_rig):
    rig, socket = shared_rig, shared_rig.folder / "redis"
    assert "[always]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    assert Path("/sys/block/vda/queue/rotational").read_text() == "0\n"
    options = f"--port 0 --unixsocket {socket} --disable-thp no --enable-debug-command yes"
    cgroup, client = rig.cgroup(), ["redis-cli", "-s", socket]
    command = cgroup.wrap("redis-server", "--save", "", *options.split())
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    until(socket.exists)

    def ask(*words, data=None):
        return subprocess.run([*client, *words], input=data, capture_output=True, check=True).stdout

    for name in VALUES_MIB:
        ask("-x", "set", name, data=value(name))
        ask("setrange", name, str(len(name) + 2), "!")  # Tells the value from the client's copy.
    ask("memory", "purge")
    places = {name: find(server.pid, name) for name in VALUES_MIB}
    digest = ask("debug", "digest")
    for name, period_s in (("hot", 0.5), ("recurring", PERIOD_S)):
        repeat = ["-r", "-1", "-i", str(period_s), "bitcount", name]
        load = subprocess.Popen([*client, *repeat], stdout=subprocess.DEVNULL)
        rig.callback(load.wait)
        rig.callback(load.kill)
    daemon, before_bytes = rig.daemon(defaults={}), cgroup.number("memory.current")
    assert cgroup.number("memory.stat", "anon_thp") > 32 * MIB
    daemon.start("--pid", server.pid, "--record", rig.folder / "recording")
    return SimpleNamespace(
        **locals(), far=lambda name: swapped_pages(server.pid, *places[name]).mean()
    )


def overlapping(run, action, name):
    start, mib = run.places[name]
    lines = run.daemon.lines(action=action)
    return [line for line in lines if line["start"] < start + mib * MIB and line["end"] > start]


def test_memory_falls_by_a_quarter_within_three_minutes_into_zswap(run):
    until(lambda: run.cgroup.number("memory.current") <= 0.75 * run.before_bytes, 180)
    until(lambda: run.far("idle") > 0.9)
    swap_bytes = run.cgroup.number("memory.swap.current")
    assert run.cgroup.number("memory.stat", "zswapped") > 0.98 * swap_bytes


def test_a_recurring_range_is_paged_out_and_is_back_before_its_next_burst(run):
    def faults():
        """Minor and major: readahead turns most swap-ins into minor ones."""
        fields = Path(f"/proc/{run.server.pid}/stat").read_text().split()
        return int(fields[9]) + int(fields[11])

    def cycle_without_faults():
        until(lambda: run.far("recurring") > 0.9, 240)
        before = faults()
        until(lambda: run.far("recurring") < 0.1)
        # Only the witness pages are left for Redis to map.
        brought_back_by_us = run.far("recurring") > 0
        until(lambda: run.far("recurring") == 0 or run.far("recurring") > 0.9)
        return brought_back_by_us and faults() - before < 0.25 * 12 * MIB / PAGE

    until(cycle_without_faults, 180)
    assert "prefetched" in overlapping(run, "prefetch", "recurring")[-1]["reason"]
    until(lambda: run.daemon.target().prefetch_hit_bytes_total >= 8 * MIB)


def test_an_always_hot_range_stays(run):
    assert run.far("hot") == 0
    assert not overlapping(run, "pageout", "hot")


def test_status_agrees_with_the_cgroup(run):
    assert run.daemon.check_saving(run.cgroup) > 0.25


def test_the_data_is_intact_and_reading_it_all_is_measured_as_a_stall(run):
    before = run.daemon.target()
    assert run.ask("debug", "digest") == run.digest
    run.daemon.pass_ticks(3)
    after = run.daemon.target()
    refaulted_bytes = after.refaulted_bytes_total - before.refaulted_bytes_total
    # The rest of the idle value may have been prefetched ahead of the scan.
    assert refaulted_bytes + after.prefetched_bytes_total - before.prefetched_bytes_total > 56 * MIB
    # More than the estimate for an unmeasured stall, so the kernel's accounting is being read.
    estimate_s = refaulted_bytes / PAGE * Settings().page_cost_s
    assert after.stall_s_total - before.stall_s_total > 1.1 * estimate_s > 0


def test_the_targets_exit_ends_the_daemon_cleanly(run):
    run.server.terminate()
    run.server.wait()
    assert run.daemon.process.wait(60) == 0
    assert "the target has exited" in run.daemon.stderr
    assert kdamonds() == 0


def test_replaying_the_recording_reaches_the_same_decisions(run):
    model, engine, replayed = Model.load(), None, []
    with open_trace(run.rig.folder / "recording") as trace:
        for tick in trace:
            engine = engine or Engine(model, tick.settings)
            replayed += explain(engine.step(tick.observation), model)
    keys = ("action", "time_s", "start", "end", "p_hot")
    live = [[line[key] for key in keys] for line in run.daemon.lines() if "action" in line]
    assert live == [[getattr(decision, key) for key in keys] for decision in replayed]
    assert {"pageout", "prefetch"} <= {action for action, *_ in live}
