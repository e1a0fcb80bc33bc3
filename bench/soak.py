"""Two hours of pods' cgroups that come and go, on zswap and a disk.

Three cgroups each have idle memory, a periodic job and a child that exits, and one is replaced
every minute. There are 64 cells, and the audit log and the recording are each limited to 1 MiB.
"""

import tempfile
import time
from collections import Counter, deque
from pathlib import Path

import psutil
import typer

from testkit import swaps
from testkit.rig import MIB, Daemon, Rig

PODS, TURN_S, TURNS_A_ROW = 3, 60, 10
# The log and the recording fill and rotate early, and the cells are too few, so that layouts
# keep changing.
CONFIG = {
    "defaults": {"warmup": "10s", "save": "60%", "tiers": ["zswap", "disk"]},
    "cells": 64,
    "audit.max_size": "1MiB",
    "recording": "log/run.damond",
    "recording_max_size": "1MiB",
}


def _newcomer(folder: Path, name: str, number: int) -> Rig:
    """A cgroup with idle memory, a periodic job, and a child that soon exits."""
    rig = Rig(folder)
    puppet = rig.puppet(rig.cgroup(name), cold=4 + 2 * (number % 3), job=3)
    puppet.fork(TURN_S / 2, own_mib=1)
    puppet.repeat("job", 25 + number % 7)
    return rig


def _rss_kib(process: psutil.Process) -> Counter[str]:
    sizes = Counter[str]()
    for each in process.memory_maps():
        sizes["files" if each.path.startswith("/") else each.path] += each.rss >> 10
    return sizes


def _row(daemon: Daemon, gone: int) -> str:
    status, process = daemon.status(), psutil.Process(daemon.process.pid)
    files = [path for name in ("log", "state") for path in daemon.folder.glob(f"{name}/*")]
    parts = _rss_kib(process)
    return (
        f"| {status.uptime_s / 60:.0f} | {gone} | {status.cost.rss_bytes / MIB:.1f}"
        f" | {' | '.join(f'{parts[name] / 1024:.1f}' for name in ('files', '[heap]', '[anon]'))}"
        f" | {process.num_fds()} | {process.num_threads()}"
        f" | {sum(path.stat().st_size for path in files) / MIB:.2f}"
        f" | {status.missed_ticks_total} of {status.ticks_total:,}"
        f" | {sum(target.far_bytes for target in status.targets) / MIB:.0f}"
        f" | {(status.disk_written_bytes or 0) / MIB:.0f} |"
    )


def main(minutes: int = 120) -> None:
    print(
        "| Minute | Pods gone | RSS, MiB | Of files | Of malloc | Of Python's arenas | Descriptors"
        " | Threads | Logs and state, MiB | Ticks missed | Out now, MiB | Written to disk, MiB |\n"
        + "|---" * 12
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as shared:
        shared.enter_context(swaps.slow_disk(512))
        (parent := shared.cgroup("pods")).set("cgroup.subtree_control", "+memory")
        pattern = {"pods": {"cgroup": f"{parent.name}/*", "each": True}}
        daemon, living = shared.daemon(pattern, **CONFIG).start(), deque[Rig]()
        began_s = time.monotonic()
        for turn in range(1, minutes * 60 // TURN_S + 1):
            if len(living) == PODS:
                living.popleft().close()
            living.append(shared.push(_newcomer(Path(folder), f"{parent.name}/{turn}", turn)))
            while time.monotonic() < began_s + turn * TURN_S:
                time.sleep(15)
                daemon.status()
            if turn % TURNS_A_ROW == 0:
                print(_row(daemon, turn - len(living)), flush=True)


if __name__ == "__main__":
    typer.run(main)
