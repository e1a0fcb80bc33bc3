"""What the daemon costs at scale.

    python -m guest --cpus 1 --memory 6144 -- python -m bench.scale [CASE...]

Times come from an emulated machine. Compare them only with each other.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.live.daemon.rig import MIB, Daemon, Rig, until

TICKS = 15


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
        f"{label:44} {sum(target.cells for target in last.targets):5} cells"
        f"  a tick every {elapsed_s / max(ticks, 1):.2f} s"
        f"  {last.missed_ticks_total - first.missed_ticks_total} missed of {ticks}"
        f"  work {statistics.median(status.cost.tick_s for status in statuses) * 1000:4.0f} ms"
        f"  CPU {cpu_share:4.0%}"
        f"  RSS {max(status.cost.rss_bytes for status in statuses) / MIB:.1f} MiB",
        flush=True,
    )


def many(rig: Rig, daemon: Daemon) -> None:
    puppets = [rig.puppet() for _ in range(20)]
    for puppet in puppets:
        for _ in range(9):
            puppet.fork(3600, own_mib=4)
    daemon.reload({p.cgroup.name: {"cgroup": p.cgroup.name} for p in puppets})
    until(lambda: all(one.far_bytes > 32 * MIB for one in daemon.status().targets), 600)
    measure("200 processes in 20 targets", daemon)


def sparse(rig: Rig, daemon: Daemon) -> None:
    puppet = rig.puppet()
    puppet.allocate("data", 1 << 20, stride_mib=1 << 12)
    daemon.follow(puppet)
    until(lambda: daemon.target().far_bytes >= 256 * MIB, 600)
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
    daemon.follow(puppet)
    until(lambda: daemon.target().far_bytes >= 3600 * MIB, 900)
    measure("4 GiB, nine tenths paged out", daemon)


def main() -> None:
    cases = {case.__name__: case for case in (many, sparse, burst, full)}
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as shared:
        daemon = shared.daemon().start()
        for name in sys.argv[1:] or cases:
            with Rig(Path(folder)) as rig:
                cases[name](rig, daemon)
                daemon.reload()


if __name__ == "__main__":
    main()
