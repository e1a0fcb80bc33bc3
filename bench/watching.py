"""The daemon's CPU time while it watches, against damo's for snapshots of the same regions.

damo reads every region's configuration back for each snapshot, so on the larger two it can't take
one a second.
"""

import subprocess
import tempfile
import time
from pathlib import Path

from bench import kdamonds
from bench.live.meters import task_cpu_s
from damond.api.status import Status
from testkit.rig import MIB, Daemon, Puppet, Rig, until

SIZES_MIB, TICKS, FEW_SNAPSHOTS = (32, 256, 4080), 40, 1


def _damond(daemon: Daemon, puppet: Puppet) -> tuple[Status, Status]:
    """Its status before and after it has watched for a while."""
    # A warm-up without end: it does all that it does for a target, except moving pages.
    daemon.start().follow(puppet, warmup="1h")
    daemon.pass_ticks(10)
    first = daemon.status()
    time.sleep(TICKS)
    last = daemon.status()
    daemon.stop()
    return first, last


def _snapshots_cpu_s(folder: Path, count: int) -> float:
    """Up to when damo begins to write its file."""
    out = folder / f"{count}.damo"
    options = ["--do_record", "access", "--exclude_child_tasks", "--out", str(out)]
    options += ["--output_type", "perf_script"]
    command = ["damo", "record", "ongoing", "--snapshot", "0s", str(count), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as damo:
        until(Path(f"{out}.kdamonds").exists, 1200)
        cpu_s = task_cpu_s(damo.pid)
        damo.kill()
    return cpu_s


def _damo(puppet: Puppet, snapshots: int) -> float:
    """CPU seconds for a snapshot. With its scheme in place, damo needn't add it each time."""
    starts = sorted(at + i * MIB for at, mib in puppet.regions.values() for i in range(mib))
    count = str(len(starts))
    command = ["damo", "start", "--ops", "fvaddr", "--target_pid", str(puppet.pid)]
    command += ["--monitoring_nr_regions_range", count, count, "--damos_action", "stat"]
    command += ["--monitoring_intervals", "100ms", "1s", "1s"]
    command += ["--regions", " ".join(f"{at}-{at + MIB}" for at in starts)]
    subprocess.run(command, check=True)
    with tempfile.TemporaryDirectory() as folder:
        few, many = (
            _snapshots_cpu_s(Path(folder), FEW_SNAPSHOTS + more) for more in (0, snapshots)
        )
    subprocess.run(["damo", "stop"], check=True)
    kdamonds.create(0)
    return (many - few) / snapshots


def main() -> None:
    print("| Cells | damond, ms a tick | damo, ms a snapshot | Ratio (target 0.5) | RSS, MiB |")
    print("|---" * 5 + "|")
    for mib in SIZES_MIB:
        with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
            puppet = rig.puppet(cold=mib - mib // 10, hot=mib // 10)
            puppet.repeat("hot", 1)
            first, last = _damond(rig.daemon(), puppet)
            peer_s = _damo(puppet, max(3, min(TICKS, 4096 // mib)))
        ticks = last.ticks_total - first.ticks_total
        own_s = (last.cost.cpu_s_total - first.cost.cpu_s_total) / ticks
        print(
            f"| {last.targets[0].cells:,} | {own_s * 1000:.0f} | {peer_s * 1000:,.0f}"
            f" | {own_s / peer_s:.3f} | {last.cost.rss_bytes / MIB:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
