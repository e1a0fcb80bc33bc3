"""Reading a trace, against `damo report wss` on the same file.

Each has a million synthetic rows, and JSON is under zlib. Times are CPU time with start-up.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.table import print_table
from testkit.damo import damo
from testkit.traces import as_json, as_text, deflated, save, synthetic

ROWS = 1_000_000
TARGET = 0.15

_READ = """
import sys, pathlib, damond.traces
with damond.traces.open_trace(pathlib.Path(sys.argv[1])) as trace:
    for tick in trace: pass
assert trace.rows == int(sys.argv[2])
"""
# A process's peak memory starts at its parent's, so a small parent stands in between.
_MEASURE = """
import os, subprocess, sys
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(process.pid, 0)
print([os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss])
"""


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    peak_bytes: int


def cost_of(command: Sequence[str | Path], statuses: Container[int] = (0,)) -> Cost:
    """Of a whole process, start-up included. It must end with one of `statuses`."""
    done = subprocess.run([sys.executable, "-IS", "-c", _MEASURE, *command], capture_output=True)
    status, cpu_s, peak_kib = json.loads(done.stdout or "[1, 0, 0]")
    if status not in statuses:
        sys.stderr.buffer.write(done.stderr)
        raise subprocess.CalledProcessError(status, command)
    return Cost(cpu_s, peak_kib << 10)


def reading(path: Path, rows: int) -> list[str | Path]:
    """A command that reads a trace into ticks."""
    return [sys.executable, "-c", _READ, path, str(rows)]


def time_ratios(folder: Path, rows: int = ROWS) -> dict[str, float]:
    """damond's CPU time over damo's, for each kind of trace."""
    ratios = {}
    for name, regions, adaptive, interval_s in (
        ("1,000 pinned regions, 1 s", 1000, False, 1.04),
        ("100 adaptive regions, 1 s", 100, True, 1.04),
        ("20 adaptive regions, 100 ms", 20, True, 0.104),
    ):
        for kind in ("text", "JSON"):
            made = synthetic(rows // regions, regions, adaptive=adaptive, interval_s=interval_s)
            path = save(folder / kind, as_text(made) if kind == "text" else deflated(as_json(made)))
            peer = cost_of(damo("report", "wss", "-i", path))
            ratios[f"{kind}, {name}"] = cost_of(reading(path, rows)).cpu_s / peer.cpu_s
    return ratios


def memory_ratio(folder: Path, rows: int = ROWS) -> float:
    """Peak memory on a text trace ten times as long, over that on the short one."""
    peaks = []
    for count in (rows, 10 * rows):
        path = save(folder / "long", as_text(synthetic(count // 1000, 1000, adaptive=True)))
        peaks.append(cost_of(reading(path, count)).peak_bytes)
    return peaks[1] / peaks[0]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(("Trace", f"Times damo (target {TARGET})"), time_ratios(Path(folder)).items())
        print(f"\nOn ten times the rows, peak memory is {memory_ratio(Path(folder)):.2f} times.")


if __name__ == "__main__":
    main()
