"""What `damond survey` costs on a host of 200 services, and how close it comes to known sizes.

    python -m testkit.guest --cpus 1 --memory 4096 -- python -m bench.survey [SECONDS]

Times come from an emulated machine.
"""

import json
import mmap
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from testkit.rig import DAMOND, MIB, PAGE, Rig

SERVICES = 200
USED_EVERY_S = 10


def sizes_mib(number: int) -> tuple[int, int]:
    """Idle, and in use."""
    return (48 if number % 10 == 0 else 1 + number % 4), 1 + number % 3


def serve(cgroup: Path, number: int, ready: int) -> None:
    (cgroup / "cgroup.procs").write_text("0")
    regions = []
    for mib in sizes_mib(number):
        regions.append(region := mmap.mmap(-1, mib * MIB, mmap.MAP_PRIVATE))
        region.madvise(mmap.MADV_NOHUGEPAGE)
        region[::PAGE] = b"x" * (mib * MIB // PAGE)
    os.close(ready)
    while True:
        time.sleep(USED_EVERY_S)
        regions[1][::PAGE]


def start(rig: Rig) -> None:
    """Forks, since 200 interpreters would take minutes to start."""
    waiting, ready = os.pipe()
    for number in range(SERVICES):
        cgroup = rig.cgroup(f"service-{number}.service").path
        if not os.fork():
            try:
                serve(cgroup, number, ready)
            finally:
                os._exit(1)
    os.close(ready)
    os.read(waiting, 1)


def timed(*words: str) -> tuple[bytes, float, float]:
    """Output, wall time and CPU time."""
    began_s, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    out = subprocess.run([DAMOND, "survey", *words], stdout=subprocess.PIPE, check=True).stdout
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return out, time.monotonic() - began_s, cpu_s


def main() -> None:
    duration = sys.argv[1] if sys.argv[1:] else "120"
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        _, _, empty_cpu_s = timed("--duration", "1")
        start(rig)
        out, wall_s, cpu_s = timed("--duration", duration, "--json")
        found = {each["name"]: each for each in json.loads(out)["services"]}
        errors_mib = [
            found[f"service-{n}"]["idle_bytes"] / MIB - sizes_mib(n)[0] for n in range(SERVICES)
        ]
        swapped = sum(
            int(f.read_text()) for f in Path("/sys/fs/cgroup").glob("*/memory.swap.current")
        )
    idle_mib = sum(sizes_mib(number)[0] for number in range(SERVICES))
    print(f"| Services found | {len(found)} of {SERVICES} |")
    print(f"| Worth a target | {sum(each['worth_it'] for each in found.values())} |")
    print(f"| Wall time, watching for {duration} s | {wall_s:.0f} s |")
    print(f"| CPU | {cpu_s:.1f} s, and {empty_cpu_s:.1f} s with no service |")
    print(f"| Idle: known, found | {idle_mib:,} MiB, {idle_mib + sum(errors_mib):,.0f} MiB |")
    spread = min(errors_mib), statistics.median(errors_mib), max(errors_mib)
    print(
        "| Error of a service: least, median, most | {:+.2f}, {:+.2f}, {:+.2f} MiB |".format(
            *spread
        )
    )
    print(f"| In swap afterwards | {swapped} bytes |")


if __name__ == "__main__":
    main()
