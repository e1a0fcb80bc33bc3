"""How long the audit log lasts, and what a rotation costs.

The lines come from replays of recordings of scripted load, with a goal of 60% saved.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path
from random import Random

from damond.audit import parts
from damond.audit.files import RotatedFiles
from damond.config.schema import Audit
from damond.encoding import to_json

TARGETS, TARGET_DAYS = 10, 2
MAX_BYTES = Audit().max_bytes
TRACES = [
    trace
    for folder in ("corpus", "unseen")
    for trace in sorted((Path(__file__).parent / folder).glob("*.txt.gz"))
]
_ROTATIONS = 10

type Lines = list[tuple[float, bytes]]


def _replayed(trace: Path, log: Path) -> tuple[Lines, float]:
    """The timed lines that a daemon would write for a trace, and the trace's minutes."""
    command = [sys.executable, "-m", "damond", "replay", str(trace), "--save", "60%", "--json"]
    result = json.loads(subprocess.check_output([*command, "--audit", str(log)]))
    ticks: dict[float, list[dict[str, object]]] = {}
    for line in map(json.loads, log.read_bytes().splitlines()[1:]):
        ticks.setdefault(line["time_s"], []).append(line | {"target": trace.name})
    log.unlink()
    return list(_as_live(ticks)), result["duration_s"] / 60


def _as_live(ticks: dict[float, list[dict[str, object]]]) -> Iterator[tuple[float, bytes]]:
    """A replay's log lacks the clock, and the outcome of each kind of move."""
    start, jitter = datetime(2027, 1, 31, tzinfo=UTC), Random(0)
    for time_s, lines in ticks.items():
        now = start + timedelta(seconds=time_s + jitter.random() / 10)
        written = [line | {"time": now} for line in lines]
        for move in ("prefetch", "pageout"):
            if moved := [line for line in lines if line.get("action") == move]:
                size = sum(int(str(line["end"])) - int(str(line["start"])) for line in moved)
                now += timedelta(seconds=jitter.random() / 10)
                outcome = {"v": 1, "target": moved[0]["target"], "time_s": time_s, "move": move}
                sizes = {"asked_bytes": size, "moved_bytes": size, "error": None, "tier": "zswap"}
                written.append(outcome | sizes | {"event": "outcome", "time": now})
        yield time_s, b"".join(to_json(line) + b"\n" for line in written)


def _packed_bytes(lines: Lines, folder: Path) -> int:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        files = RotatedFiles(path := Path(scratch, "audit.jsonl"), MAX_BYTES)
        for _, data in lines:
            files.write(data)
        parts.compress(path)
        return sum(file.stat().st_size for file in path.parent.iterdir())


def _row(name: str, lines: Lines, minutes: float, folder: Path) -> str:
    plain, packed = sum(len(data) for _, data in lines), _packed_bytes(lines, folder)
    # The newest file is plain, and one more is while it is compressed.
    days = (MAX_BYTES - 2 * parts.PART_BYTES) / (TARGETS * packed / minutes) / (24 * 60)
    return f"| {name} | {plain / minutes / 1e3:.0f} | {packed / minutes / 1e3:.1f} | {days:.1f} |"


def _memory_kib(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _rotation_cost(lines: Lines, folder: Path) -> str:
    """In a log that is full, so that each rotation also has the most files to look at."""
    files = RotatedFiles(path := folder / "full/audit.jsonl", MAX_BYTES)
    path.parent.mkdir()
    part_bytes = parts.PART_BYTES // 12
    for number in range(MAX_BYTES // part_bytes):
        with Path(f"{path}.{number:09}{parts.SUFFIX}").open("wb") as file:
            file.truncate(part_bytes)
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before_kib, size, costs = _memory_kib("VmRSS"), 0, list[tuple[float, float]]()
    for _, data in cycle(lines):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        files.write(data)
        cost = time.perf_counter() - wall_s, time.process_time() - cpu_s
        costs += [cost] * (size > (size := path.stat().st_size))
        if len(costs) == _ROTATIONS:
            break
    walls_s, cpus_s = zip(*costs, strict=True)
    return (
        f"A rotation takes {statistics.median(cpus_s) * 1e3:.0f} ms of CPU, and the longest of "
        f"{_ROTATIONS} took {max(walls_s) * 1e3:.0f} ms. "
        f"Peak memory grew by {(_memory_kib('VmHWM') - before_kib) / 1024:.1f} MiB."
    )


def main() -> None:
    print(f"| Recording | kB a minute | Compressed | Days for {TARGETS} (target {TARGET_DAYS}) |")
    print("|---|---|---|---|")
    together, all_minutes = list[tuple[float, bytes]](), 0.0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for trace in TRACES:
            lines, minutes = _replayed(trace, folder / "replayed")
            name = f"{trace.parent.name}/{trace.name.removesuffix('.txt.gz')}"
            print(_row(name, lines, minutes, folder), flush=True)
            together += lines
            all_minutes += minutes
        together.sort()
        print(_row("A target's mean, all in one log", together, all_minutes, folder))
        # In a new process, whose heap has no freed memory to hide the growth in.
        with ProcessPoolExecutor(1) as fresh:
            print(f"\n{fresh.submit(_rotation_cost, together, folder).result()}")


if __name__ == "__main__":
    main()
