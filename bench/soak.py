"""Half an hour of targets that come and go.

python -m testkit.guest --cpus 1 -- python -m bench.soak
"""

import tempfile
import time
from collections import deque
from pathlib import Path

import psutil
import typer

from testkit.rig import MIB, Daemon, Rig

TARGETS, TURN_S, TURNS_A_ROW = 4, 30, 10
# The log fills and rotates early, and the cells are too few, so that layouts keep changing.
CONFIG = {"defaults": {"warmup": "10s", "save": "60%"}, "cells": 256, "audit.max_size": "1MiB"}


def _newcomer(folder: Path, number: int) -> tuple[Rig, str]:
    """A cgroup with idle memory, a periodic job, and a child that soon exits."""
    rig = Rig(folder)
    puppet = rig.puppet(cold=48 + 16 * (number % 3), job=16)
    puppet.fork(2 * TURN_S, own_mib=8)
    puppet.repeat("job", 15 + number % 7)
    return rig, puppet.cgroup.name


def _row(daemon: Daemon, gone: int) -> str:
    status, process = daemon.status(), psutil.Process(daemon.process.pid)
    files = [path for name in ("log", "state") for path in daemon.folder.glob(f"{name}/*")]
    return (
        f"| {status.uptime_s / 60:.0f} | {gone} | {status.cost.rss_bytes / MIB:.1f}"
        f" | {process.num_fds()} | {process.num_threads()}"
        f" | {sum(path.stat().st_size for path in files) / MIB:.2f}"
        f" | {status.missed_ticks_total} of {status.ticks_total:,}"
        f" | {sum(target.far_bytes for target in status.targets) / MIB:.0f} |"
    )


def main(minutes: int = 30) -> None:
    print(
        "| Minute | Targets gone | RSS, MiB | Descriptors | Threads | Log and state, MiB"
        " | Ticks missed | Paged out now, MiB |\n" + "|---" * 8 + "|"
    )
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as shared:
        daemon, living = shared.daemon(**CONFIG).start(), deque[tuple[Rig, str]]()
        began_s = time.monotonic()
        for turn in range(1, minutes * 60 // TURN_S + 1):
            if len(living) == TARGETS:
                living.popleft()[0].close()
            living.append(_newcomer(Path(folder), turn))
            shared.push(living[-1][0])
            daemon.reload({name: {"cgroup": name} for _, name in living}, **CONFIG)
            while time.monotonic() < began_s + turn * TURN_S:
                time.sleep(2)
                daemon.status()
            if turn % TURNS_A_ROW == 0:
                print(_row(daemon, turn - len(living)), flush=True)


if __name__ == "__main__":
    typer.run(main)
