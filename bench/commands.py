"""Every offline command and API route, against a peer.

Figures are ratios of CPU time on synthetic inputs, and runs differ by up to a third. "At 10x" is
the cost of an input ten times as long, over that of the usual one. The usual trace has 900
snapshots of 200 pinned regions, and damo is `damo report wss` on it as text.
"""

import glob
import inspect
import json
import shutil
import socket
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from bench.pods import pods
from bench.reading import Cost, cost_of, reading
from bench.table import Row, print_table
from damond.api.server import serve
from damond.api.status import HEAT_BINS, Heat, Status, TargetStatus
from damond.audit import parts
from damond.config.schema import Config, TargetSection
from damond.kernel import cgroups
from damond.targets import each
from damond.traces.snapshot import Snapshot
from damond.units import format_count
from damond_policy.arrays import Floats
from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model
from testkit import traces
from testkit.damo import damo

SNAPSHOTS, REGIONS = 900, 200
"""The usual trace: a quarter of an hour."""
LOG_BYTES = 1 << 30
TARGETS = (1, 200)

_SCAN = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"

Command = list[str | Path]


def _damond(*arguments: str | Path) -> Command:
    return [sys.executable, "-m", "damond", *arguments]


def _least_s(command: Command, statuses: tuple[int, ...] = (0,)) -> float:
    return min(cost_of(command, statuses).cpu_s for _ in range(3))


def _growth(name: str, peer_s: float, usual: Cost, large: Cost) -> Row:
    memory = large.peak_bytes / usual.peak_bytes
    return name, usual.cpu_s / peer_s, large.cpu_s / usual.cpu_s, memory


def start_up(folder: Path) -> Iterator[Row]:
    """Start-up

    The least of three runs.
    """
    yield "Command", "Times `python -c pass`"
    peer_s = _least_s([sys.executable, "-c", "pass"])
    for name in ("--help", "--version", "doctor", "demo"):
        statuses = (0, 1) if name == "doctor" else (0,)
        yield f"`{name}`", _least_s(_damond(name), statuses) / peer_s
    for count in TARGETS:
        config = folder / "damond.toml"
        config.write_text("".join(f'[targets.t{i}]\nunit = "t{i}"\n' for i in range(count)))
        name = f"`check-config`, {format_count(count, 'target')}"
        yield name, _least_s(_damond("check-config", config)) / peer_s


class _Daemon:
    """A loop that has no kernel, and whose controls do nothing."""

    def __init__(self, count: int) -> None:
        rng = np.random.default_rng(0)
        self._model = Model.load()
        self._rows = rng.uniform(0, 50, (4096, len(NAMES))).astype(np.float32)
        shares = rng.random(HEAT_BINS).round(3).tolist()
        heat = Heat(accessed=shares, p_hot=shares, far=shares)
        target = partial(TargetStatus, state="paused", stall_budget_share=0.001, heat=heat)
        targets = [target(name=f"t{i}", pids=[i + 1], watched_bytes=1 << 30) for i in range(count)]
        self._status = Status(
            pid=1, unix_time_s=time.time(), uptime_s=9, cell_budget=4096, targets=targets
        )

    def status(self) -> Status:
        return self._status

    def pause(self, target: str | None) -> None: ...

    resume = restore = pause

    def model(self, target: str | None) -> Model:
        return self._model

    def recent_rows(self, target: str | None) -> Floats:
        return self._rows


def _serving(stack: ExitStack, folder: Path) -> list[Path]:
    paths = [folder / f"{count}.sock" for count in TARGETS]
    for count, path in zip(TARGETS, paths, strict=True):
        stack.enter_context(serve(_Daemon(count), path))
    return paths


def clients(folder: Path) -> Iterator[Row]:
    """Commands that ask the daemon

    In times `python -c pass`, with the real server in front of a mock daemon.
    """
    yield "Command", "1 target", "200 targets"
    peer_s = _least_s([sys.executable, "-c", "pass"])
    with ExitStack() as stack:
        paths = _serving(stack, folder)
        for name in ("status", "status --json", "top", "pause", "resume", "restore"):
            costs_s = [_least_s(_damond(*name.split(), "--socket", path)) for path in paths]
            yield f"`{name}`", *(cost_s / peer_s for cost_s in costs_s)


def _request_s(path: Path, request: str, body: str | None = None, status: int = 200) -> float:
    """The CPU time of both ends, on a connection that stays open."""
    connection, costs_s = HTTPConnection("localhost"), []
    method, url = request.split()
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(path))
        for _ in range(15):
            began_s = time.process_time()
            connection.request(method, url, body)
            response = connection.getresponse()
            response.read()
            costs_s.append(time.process_time() - began_s)
            assert response.status == status, request
    return float(np.median(costs_s))


def routes(folder: Path) -> Iterator[Row]:
    """API

    In times a request for a path that doesn't exist: the median of 15, with both ends' CPU time.
    Contributions are for 100 rows, and dependence is over 4,096.
    """
    yield "Request", "1 target", "200 targets"
    rows = json.dumps({"rows": [dict.fromkeys(NAMES, number) for number in range(100)]})
    with ExitStack() as stack:
        paths = _serving(stack, folder)
        peer_s = _request_s(paths[0], "GET /nothing", status=404)
        for request in (
            "GET /v1/status",
            *(f"POST /v1/{verb}" for verb in ("pause", "resume", "restore")),
            *(f"GET /v1/model{part}" for part in ("", "/diagnostics", "/explanation")),
            "POST /v1/model/contributions",
            "GET /v1/model/dependence?feature=until_next",
            "GET /metrics",
        ):
            body = rows if request.endswith("contributions") else None
            yield f"`{request}`", *(_request_s(path, request, body) / peer_s for path in paths)


def _audit_log(log: Path, lines: bytes, size_bytes: int) -> Path:
    """With compressed parts that unpack to about this size."""
    first = traces.save(parts.next_part(log), [lines] * (parts.PART_BYTES // len(lines)))
    count = round(size_bytes / first.stat().st_size)
    parts.compress(first)
    for _ in range(count - 1):
        shutil.copy(f"{first}{parts.SUFFIX}", f"{parts.next_part(log)}{parts.SUFFIX}")
    return traces.save(log, [lines])


def why(folder: Path) -> Iterator[Row]:
    """Searching with `why`

    The usual log has 100 MiB before compression, and the peer scans it unpacked.
    """
    yield "Search", "Times a `json.loads` scan", "Time at 10x", "Memory at 10x"
    trace = traces.save(folder / "trace", traces.as_text(traces.synthetic(SNAPSHOTS, REGIONS)))
    cost_of(_damond("replay", trace, "--save", "60%", "--audit", folder / "lines"))
    lines = (folder / "lines").read_bytes()
    address = hex(json.loads(lines.splitlines()[-1])["start"])
    logs = [_audit_log(folder / str(size), lines, size) for size in (LOG_BYTES // 10, LOG_BYTES)]
    plain = traces.save(folder / "plain", [lines] * round(LOG_BYTES / 10 / len(lines)))
    peer_s = cost_of([sys.executable, "-c", _SCAN, plain]).cpu_s
    for name, options in (
        ("The newest ten", ()),
        ("The newest ten on an address", ("--address", address)),
        ("An address that isn't there: the whole log", ("--address", "0x1")),
    ):
        costs = (cost_of(_damond("why", "--audit", log, *options)) for log in logs)
        yield _growth(name, peer_s, *costs)


def _text_traces(folder: Path, regions: int) -> tuple[list[Path], float]:
    """The usual trace and one ten times as long, and damo's time on the first."""
    paths = [
        traces.save(folder / f"{count}.txt", traces.as_text(traces.synthetic(count, regions)))
        for count in (SNAPSHOTS, 10 * SNAPSHOTS)
    ]
    return paths, cost_of(damo("report", "wss", "-i", paths[0])).cpu_s


def trace_commands(folder: Path) -> Iterator[Row]:
    """Commands on a trace"""
    yield "Command", "Times damo", "Time at 10x", "Memory at 10x"
    paths, peer_s = _text_traces(folder, REGIONS)
    for name in (
        "replay",
        "replay --json",
        "replay --html page.html",
        "replay --audit audit.jsonl",
        "predict --out rows.csv",
        "predict --out rows.parquet",
        "predict --out rows.csv --contributions",
        "export --out damon.data",
    ):
        verb, *words = name.split()
        options = [folder / word if "." in word else word for word in words]
        costs = []
        for path in paths:
            (folder / "damon.data").unlink(missing_ok=True)
            costs.append(cost_of(_damond(verb, path, *options)))
        yield _growth(f"`{name}`", peer_s, *costs)


def recordings(folder: Path) -> Iterator[Row]:
    """Commands on a recording"""
    yield "Command", "Times damo", "Time at 10x", "Memory at 10x"
    _, peer_s = _text_traces(folder, REGIONS)
    paths = [
        traces.save_recording(folder / f"{count}.damond", traces.synthetic(count, REGIONS))
        for count in (SNAPSHOTS, 10 * SNAPSHOTS)
    ]
    for name in ("replay", "replay --tiers numa,zswap,disk"):
        costs = (cost_of(_damond(*name.split(), path)) for path in paths)
        yield _growth(f"`{name}`", peer_s, *costs)


def matching(folder: Path) -> Iterator[Row]:
    """Finding cgroups

    The loop's look for `each = true`, in times `glob.glob` on the same 100 folders. The first look
    also makes the targets.
    """
    yield "Pattern", "First look", "Later looks", "First at 10x", "Later at 10x"
    each.LOOK_EVERY_S, cgroups.of = 0, lambda process: None
    for pattern in ("pods/*", "**/pod-*"):
        costs_s = []
        for count in (100, 1000):
            cgroups.ROOT = folder / str(count)
            for number in range(count):
                (cgroups.ROOT / f"pods/pod-{number}").mkdir(parents=True, exist_ok=True)
            rules = [Config().resolve("pods", TargetSection(cgroup=pattern, each=True))]
            peer = partial(glob.glob, pattern, root_dir=cgroups.ROOT, recursive=True)
            calls = partial(each.Matches().expand, rules), peer
            costs_s.append([timeit.repeat(one, timer=time.process_time, number=1) for one in calls])
        (usual, peer_s), (large, _) = costs_s
        first, later = usual[0], min(usual)
        ratios = first / min(peer_s), later / min(peer_s), large[0] / first, min(large) / later
        yield f"`{pattern}`", *ratios


def formats(folder: Path) -> Iterator[Row]:
    """Reading a trace"""
    yield "Format", "Times damo", "Time at 10x", "Memory at 10x"
    _, peer_s = _text_traces(folder, REGIONS)
    text, deflated = traces.as_text, traces.deflated
    writers: dict[str, Callable[[Path, Iterator[Snapshot]], Path]] = {
        "Recording": traces.save_recording,
        "Text": lambda path, made: traces.save(path, text(made)),
        "Text under gzip": lambda path, made: traces.save(path, deflated(text(made), gzip=True)),
        "`perf trace`": lambda path, made: traces.save(path, traces.as_perf_trace(made)),
        "damo's JSON": lambda path, made: traces.save(path, deflated(traces.as_json(made))),
        "damo's binary record": lambda path, made: traces.save(path, traces.as_legacy(made)),
    }
    for name, write in writers.items():
        costs = []
        for count in (SNAPSHOTS, 10 * SNAPSHOTS):
            path = write(folder / f"{name} {count}", traces.synthetic(count, REGIONS))
            costs.append(cost_of(reading(path, count * REGIONS)))
        yield _growth(name, peer_s, *costs)


def main() -> None:
    every = (start_up, clients, routes, why, trace_commands, recordings, formats, matching, pods)
    tables = {table.__name__: table for table in every}
    for name in sys.argv[1:] or tables:
        print(f"\n## {inspect.getdoc(tables[name])}\n")
        with tempfile.TemporaryDirectory() as folder:
            rows = tables[name](Path(folder))
            print_table(next(rows), rows)


if __name__ == "__main__":
    main()
