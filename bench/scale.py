"""What the daemon costs at scale.

One daemon goes through the cases in turn, so its RSS holds what earlier ones left. *Work* is the
median wall time of a tick's own steps. CPU includes compressing the pages that move, and a request
for the status every 5 s. Compare the times only with each other.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from testkit.rig import MIB, Daemon, Rig, until

TICKS, SETTLING_TICKS = 40, 30
PODS = 110


def measure(label: str, daemon: Daemon, going: Callable[[], bool] | None = None) -> None:
    """Print a row for `TICKS` ticks, or for as long as `going()`."""
    statuses = [first := daemon.status()]
    while going() if going else statuses[-1].ticks_total < first.ticks_total + TICKS:
        time.sleep(5)
        statuses.append(daemon.status())
    last = statuses[-1]
    elapsed_s, ticks = last.uptime_s - first.uptime_s, last.ticks_total - first.ticks_total
    cpu_share = (last.cost.cpu_s_total - first.cost.cpu_s_total) / elapsed_s
    print(
        f"| {label} | {sum(target.cells for target in last.targets):,}"
        f" | {elapsed_s / max(ticks, 1):.2f}"
        f" | {last.missed_ticks_total - first.missed_ticks_total} of {ticks}"
        f" | {statistics.median(status.cost.tick_s for status in statuses) * 1000:.0f}"
        f" | {cpu_share:.1%}"
        f" | {max(status.cost.rss_bytes for status in statuses) / MIB:.1f} |",
        flush=True,
    )


def _all_left(daemon: Daemon) -> bool:
    return all(target.paged_out_bytes_total > 32 * MIB for target in daemon.status().targets)


def many(rig: Rig, daemon: Daemon) -> None:
    puppets = [rig.puppet() for _ in range(20)]
    for puppet in puppets:
        for _ in range(9):
            puppet.fork(3600, own_mib=4)
    targets = {puppet.cgroup.name: {"cgroup": puppet.cgroup.name} for puppet in puppets}
    daemon.reload(targets, {"warmup": "1h"})
    until(lambda: all(target.cells for target in daemon.status().targets), 600)
    daemon.pass_ticks(SETTLING_TICKS)
    measure("200 processes in 20 targets, watched", daemon)
    daemon.reload(targets)
    measure("200 processes in 20 targets, leaving", daemon, lambda: not _all_left(daemon))
    measure("200 processes in 20 targets, paged out", daemon)


def alone(rig: Rig, daemon: Daemon) -> None:
    """A tick's fixed cost, and then as many cells as `many` has."""
    for mib in (32, 1650):
        puppet = rig.puppet(cold=mib - 3, hot=3)
        puppet.repeat("hot", 1)
        daemon.follow(puppet, warmup="1h", horizon="10s")
        daemon.pass_ticks(SETTLING_TICKS)
        measure(f"{mib:,} MiB in one process, watched", daemon)


def churn(rig: Rig, daemon: Daemon) -> None:
    """110 targets by one pattern, with default settings. The oldest is replaced every 5 s."""
    parent, numbers = rig.cgroup(), itertools.count()
    parent.set("cgroup.subtree_control", "+memory")
    (data := rig.folder / "data").write_bytes(b"%07d\n" * (MIB // 2) % tuple(range(MIB // 2)))

    def start() -> Rig:
        own = rig.enter_context(Rig(rig.folder))
        # It holds one block, which nobody takes from it.
        command = own.cgroup(f"{parent.name}/{next(numbers)}").wrap("dd", f"if={data}", "bs=4M")
        process = own.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        own.callback(process.kill)
        return own

    pods = deque(start() for _ in range(PODS))

    def replace(until_s: float) -> bool:
        pods.popleft().close()
        pods.append(start())
        return time.monotonic() < until_s

    daemon.reload({"pods": {"cgroup": f"{parent.name}/*", "each": True}}, defaults={})
    until(lambda: sum(bool(target.cells) for target in daemon.status().targets) == PODS, 600)
    for part in range(1, 5):
        label = f"{PODS} targets, one replaced every 5 s, part {part}"
        measure(label, daemon, partial(replace, time.monotonic() + 90))
        print(len(list(daemon.folder.glob("state/*"))), "state files", file=sys.stderr)


def sparse(rig: Rig, daemon: Daemon) -> None:
    puppet = rig.puppet()
    puppet.allocate("data", 1 << 20, stride_mib=1 << 12)
    daemon.follow(puppet)
    _until_out(daemon, 256)
    measure("256 MiB scattered over 1 TiB", daemon)


def burst(rig: Rig, daemon: Daemon) -> None:
    puppet = rig.puppet(data=1024)
    daemon.follow(puppet, warmup="1h")
    measure("1 GiB, resident", daemon)
    daemon.follow(puppet, move_rate="4GiB/s")
    swapped = puppet.cgroup.number
    measure("1 GiB, paged out at once", daemon, lambda: swapped("memory.swap.current") < 1000 * MIB)
    daemon.control("restore")
    measure("1 GiB, brought back at once", daemon, lambda: daemon.target().state != "paused")
    daemon.control("resume")


def full(rig: Rig, daemon: Daemon) -> None:
    """The whole cell budget, a tenth of it hot."""
    puppet = rig.puppet(cold=3670, hot=410)
    puppet.repeat("hot", 1)
    daemon.follow(puppet, warmup="1h")
    measure("4 GiB, watched", daemon)
    daemon.follow(puppet, save="90%", horizon="10s")
    _until_out(daemon, 3650)
    daemon.pass_ticks(5)
    measure("4 GiB, nine tenths paged out", daemon)


def sizes(rig: Rig, daemon: Daemon) -> None:
    """The same cells over more bytes, all in swap, with a steady trickle of pages coming back."""
    for mib in (256, 3072):
        puppet = rig.puppet(data=mib)
        name = puppet.cgroup.name
        daemon.reload({name: {"cgroup": name, "move_rate": "4GiB/s"}}, cells=256)
        _until_out(daemon, mib)
        puppet.trickle("data", 20)
        measure(f"{mib:,} MiB paged out, probed in every tick", daemon)


def _until_out(daemon: Daemon, mib: int) -> None:
    until(lambda: daemon.target().paged_out_bytes_total >= mib * MIB, 900)


def main() -> None:
    cases = {case.__name__: case for case in (alone, many, sparse, burst, full, sizes, churn)}
    print(
        "| Case | Cells | s between ticks | Ticks missed | ms of work in a tick | CPU | RSS, MiB |"
    )
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as shared:
        daemon = shared.daemon().start()
        for name in sys.argv[1:] or cases:
            with Rig(Path(folder)) as rig:
                cases[name](rig, daemon)
                daemon.reload()


if __name__ == "__main__":
    main()
