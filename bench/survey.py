"""What `damond survey` costs on a host of 200 services, and how close it comes to known sizes.

Times leave out the loading of libraries.
"""

import mmap
import os
import signal
import statistics
import sys
import time
from pathlib import Path

from testkit import guest
lazy from damond.survey.run import survey

MIB, PAGE = 1 << 20, mmap.PAGESIZE
SERVICES = 200
USED_EVERY_S = 10


def sizes_mib(number: int) -> tuple[int, int]:
    """Idle, and in use."""
    return (16, 4) if number % 20 == 0 else (1, 1)


def cgroup_of(number: int) -> Path:
    return Path(f"/sys/fs/cgroup/service-{number}.service")


def serve(number: int, ready: int) -> None:
    (cgroup_of(number) / "cgroup.procs").write_text("0")
    flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
    regions = [mmap.mmap(-1, mib * MIB, flags) for mib in sizes_mib(number)]
    os.close(ready)
    while True:
        time.sleep(USED_EVERY_S)
        regions[1][::PAGE]


def start() -> list[int]:
    """Forks, since 200 interpreters would take minutes to start."""
    (waiting, ready), pids = os.pipe(), []
    for number in range(SERVICES):
        cgroup_of(number).mkdir()
        if not (pid := os.fork()):
            try:
                serve(number, ready)
            finally:
                os._exit(1)
        pids.append(pid)
    os.close(ready)
    os.read(waiting, 1)
    return pids


def main() -> None:
    guest.require_guest()
    # A huge page would span idle and used memory.
    Path("/sys/kernel/mm/transparent_hugepage/enabled").write_text("never")
    pids = start()
    try:
        measure(float(sys.argv[1]) if sys.argv[1:] else 120)
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)


def measure(duration_s: float) -> None:
    run = survey  # This loads it.
    began_s, cpu_s = time.monotonic(), time.process_time()
    found = {each.name: each for each in run(duration_s, None).services}
    wall_s, cpu_s = time.monotonic() - began_s, time.process_time() - cpu_s
    numbers = range(SERVICES)
    known = [sizes_mib(n)[0] for n in numbers]
    errors = [found[f"service-{n}"].idle_bytes / MIB - known[n] for n in numbers]
    spread = min(errors), statistics.median(errors), max(errors)
    swapped = sum(int((cgroup_of(n) / "memory.swap.current").read_text()) for n in numbers)
    print("| What | Figure |\n|---|---|")
    print(f"| Found, and worth it | {len(found)}, {sum(e.worth_it for e in found.values())} |")
    print(f"| Wall time and CPU, to watch for {duration_s:g} s | {wall_s:.1f} s, {cpu_s:.1f} s |")
    print(f"| Idle: known, found | {sum(known)} MiB, {sum(known) + sum(errors):.0f} MiB |")
    print(f"| Error: least, median, most | {', '.join(f'{e:+.2f}' for e in spread)} MiB |")
    print(f"| In swap afterwards | {swapped} bytes |", flush=True)


if __name__ == "__main__":
    main()
