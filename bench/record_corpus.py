"""Record bench/corpus/ in one guest: python -m bench.record_corpus [--seconds N] [WORKLOAD...]"""

import argparse
import gzip
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from bench import kdamonds
from bench.workloads import assets
from bench.workloads.catalogue import WORKLOADS
from bench.workloads.instance import Instance
from testkit import guest
from testkit.guest.machine import Machine

CELL_BYTES = 1 << 20
PAGE_BYTES = 4096
TRACING = Path("/sys/kernel/tracing")


def resident_cells(pid: int) -> list[tuple[int, int]]:
    """The aligned cells of private anonymous memory that are at least half resident."""
    cells = []
    with Path(f"/proc/{pid}/pagemap").open("rb", buffering=0) as pagemap:
        for mapping in psutil.Process(pid).memory_maps(grouped=False):
            if mapping.path not in ("[anon]", "[heap]") or mapping.perms != "rw-p":
                continue
            start, end = (int(address, 16) for address in mapping.addr.split("-"))
            for cell in range(start + -start % CELL_BYTES, end - CELL_BYTES + 1, CELL_BYTES):
                pagemap.seek(cell // PAGE_BYTES * 8)
                top_bytes = pagemap.read(CELL_BYTES // PAGE_BYTES * 8)[7::8]
                if 2 * sum(byte >> 7 for byte in top_bytes) >= len(top_bytes):
                    cells.append((cell, cell + CELL_BYTES))
    return cells


def watch(slot: int, pid: int) -> int:
    cells = resident_cells(pid)
    settings: dict[str, object] = {
        "operations": "fvaddr",
        "monitoring_attrs/nr_regions/min": len(cells),
        "monitoring_attrs/nr_regions/max": len(cells),
        "targets/0/regions/nr_regions": len(cells),
    }
    for number, (start, end) in enumerate(cells):
        settings[f"targets/0/regions/{number}/start"] = start
        settings[f"targets/0/regions/{number}/end"] = end
    return kdamonds.start(slot, pid, settings)


def record(names: list[str], seed: int, seconds: float, raw: Path) -> None:
    """Write the trace of all kdamonds to `raw`/trace, and each one's pid to `raw`/<workload>."""
    kdamonds.create(len(names))
    instances = [
        Instance(name, WORKLOADS[name].program, WORKLOADS[name].script(seed, seconds))
        for name in names
    ]
    (TRACING / "buffer_size_kb").write_text("32768")
    (TRACING / "events/damon/damon_aggregated/enable").write_text("1")
    for slot, instance in enumerate(instances):
        (raw / instance.name).write_text(str(watch(slot, instance.process.pid)))
    with (raw / "trace").open("wb") as trace, ThreadPoolExecutor(len(names)) as pool:
        reader = subprocess.Popen(["cat", TRACING / "trace_pipe"], stdout=trace)
        start_s = time.monotonic()
        list(pool.map(lambda instance: instance.play(start_s, seconds), instances))
        for slot in range(len(names)):
            (kdamonds.ROOT / f"{slot}/state").write_text("off")
        time.sleep(2)
        reader.terminate()
        reader.wait()
    for instance in instances:
        late_s = max(reply.late_s for reply in instance.replies)
        print(f"{instance.name}: no step started more than {late_s:.1f} s late")


def split(names: list[str], raw: Path, folder: Path) -> None:
    trace = (raw / "trace").read_bytes()
    for name in names:
        pid = (raw / name).read_bytes()
        # A thread's first lines may lack its name, so only the pid counts.
        lines = re.findall(rb"^ *\S+-%b .*\n" % pid, trace, re.MULTILINE)
        (folder / f"{name}.txt.gz").write_bytes(gzip.compress(b"".join(lines), mtime=0))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[n for n in WORKLOADS if n != "node-large"])
    parser.add_argument("--seconds", type=float, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "corpus")
    parser.add_argument("--raw", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.raw:
        guest.require_guest()
        record(options.names, options.seed, options.seconds, options.raw)
        return 0
    assets.build()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as raw:
        command = ["python", "-m", "bench.record_corpus", *sys.argv[1:], "--raw", raw]
        status = Machine(memory_mib=6144, output=Path(raw)).run(command)
        if status == 0:
            split(options.names, Path(raw), options.out)
    return status


if __name__ == "__main__":
    sys.exit(main())
