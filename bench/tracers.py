"""Reading perf.data and trace.dat, against the tools that print them.

One kdamond is recorded in the emulated guest, and read outside it. damond's CPU time includes that
of the `perf script` or `trace-cmd report` that it runs, and peak memory is the larger process's.
"""

import subprocess
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from bench import kdamonds
from bench.reading import cost_of, reading
from damond.traces.tools import TOOLS
from testkit import guest
from testkit.guest.machine import Machine

REGIONS, USUAL_S = 1000, 10
HEAP = 0x7F00_0000_0000
EVENT = "damon:damon_aggregated"
RECORDERS = {
    "perf.data": ("perf", "record", "--all-cpus", "--mmap-pages", "64M", "--no-buildid"),
    "trace.dat": ("trace-cmd", "record", "-b", "65536"),
}


def _watch(seconds: float) -> None:
    """Have a kdamond report on a sleeping process, often enough to make a large trace soon."""
    with subprocess.Popen(["sleep", str(seconds)]) as target:
        kdamonds.create(1)
        settings = {
            "operations": "fvaddr",
            "targets/0/regions/nr_regions": 1,
            "targets/0/regions/0/start": HEAP,
            "targets/0/regions/0/end": HEAP + (REGIONS << 20),
            "monitoring_attrs/intervals/sample_us": 50_000,
            "monitoring_attrs/intervals/aggr_us": 50_000,
            "monitoring_attrs/nr_regions/min": REGIONS,
            "monitoring_attrs/nr_regions/max": REGIONS,
        }
        kdamonds.start(0, target.pid, settings)
    # A kdamond ends with its target, and its last snapshot is then whole.
    time.sleep(1)


def _record(folder: Path, seconds: float) -> None:
    command = ["python", "-m", "bench.tracers", "--watch", str(seconds)]
    for name, recorder in RECORDERS.items():
        command = [*recorder, "-e", EVENT, "-o", str(folder / name), "--", *command]
    if Machine(cpus=1, output=folder).run(command):
        raise SystemExit("The guest could not record a trace.")


def main(watch: Annotated[float, typer.Option(hidden=True)] = 0) -> None:
    if watch:
        guest.require_guest()
        _watch(watch)
        return
    lines = ["| Format | Rows | Times its tool | Peak memory, MiB |", "|---" * 4 + "|"]
    for seconds in (USUAL_S, 10 * USUAL_S):
        with tempfile.TemporaryDirectory() as folder:
            _record(Path(folder), seconds)
            for tool in TOOLS:
                path = Path(folder, tool.format)
                peer = [*tool.command, str(path)]
                text = subprocess.run(peer, capture_output=True, check=True).stdout
                rows = text.count(b" nr_regions=")
                own = cost_of(reading(path, rows))
                lines.append(
                    f"| `{tool.format}` | {rows:,} | {own.cpu_s / cost_of(peer).cpu_s:.2f}"
                    f" | {own.peak_bytes >> 20} |"
                )
    print(*lines, sep="\n")


if __name__ == "__main__":
    typer.run(main)
