"""The CPU that watching one small process takes, against release 0.2.0's.

Both have default settings, but for a warm-up without end. The process has 32 MiB, and reads 3 of
them every second. Start-up and the kdamond are left out. It needs the project's git history.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.table import print_table
from damond.kernel.process import Process
from testkit.rig import START_S, Rig, until

ROOT, RELEASE, TARGET = Path(__file__).parents[1], "b2727d3", 0.25
SETTLING_S, MEASURED_S = 70, 100
# Some builds of Python 3.15 lack pidfd_open, which 0.2.0 calls.
_RUN = """
import ctypes, os, runpy
os.pidfd_open = lambda pid, flags=0: ctypes.CDLL(None).syscall(434, pid, flags)
runpy.run_module("damond", run_name="__main__")
"""


def _cpu_share(rig: Rig, source: Path, cgroup: str) -> float:
    made = rig.daemon({"one": {"cgroup": cgroup}}, {"warmup": "1h"})
    command = [sys.executable, "-c", _RUN, "run", "--config", str(made.config)]
    variables = os.environ | {"PYTHONPATH": f"{source}:{source}/policy"}
    with subprocess.Popen(command, cwd=source, env=variables) as daemon:
        until((made.folder / "socket").exists, START_S)
        time.sleep(SETTLING_S)
        before_ns = (process := Process(daemon.pid)).cpu_ns()
        time.sleep(MEASURED_S)
        used_s = (process.cpu_ns() - before_ns) / 1e9
        daemon.terminate()
    return used_s / MEASURED_S


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        archive = ["git", "-C", str(ROOT), "archive", RELEASE, "damond", "policy", "models"]
        subprocess.run(["tar", "xC", folder], input=subprocess.check_output(archive), check=True)
        puppet = rig.puppet(cold=29, hot=3)
        puppet.repeat("hot", 1)
        old, new = (_cpu_share(rig, each, puppet.cgroup.name) for each in (Path(folder), ROOT))
    row = f"{old:.2%}", f"{new:.2%}", new / old, TARGET
    print_table(("0.2.0, of the core", "Now", "Ratio", "Target"), [row])


if __name__ == "__main__":
    main()
