"""The workloads. Sizes are in MiB at scale 1, and times are in seconds."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import protocols
from bench.workloads.assets import BUILT, PROGRAMS, TEXT
from bench.workloads.script import BATCHES_PER_S, RECORDS_PER_MIB, REQUEST, Script

# In a program's arguments, these stand for a copy's own socket, and its own folder on a disk.
SOCKET = "{socket}"
FOLDER = "{folder}"


@dataclass(frozen=True)
class Program:
    """It answers commands on a socket if its arguments name SOCKET or FOLDER, else on stdio."""

    arguments: tuple[str, ...]
    checksum: str = "checksum"
    ping: str | None = None
    """A command that it refuses until it is ready."""
    protocol: protocols.Protocol = protocols.lines
    reconnects: bool = False
    """Whether each command comes on a new connection."""
    socket: str = SOCKET
    install: Callable[[Path], None] | None = None
    """Fills a copy's FOLDER."""
    slow_reads: str | None = None
    """A command that answers how many of its reads found their page on a slow NUMA node."""


def _java(*options: str) -> Program:
    quiet = ("-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
    return Program(("java", *quiet, *options, "-cp", str(BUILT), "Shop", str(TEXT)))


REDIS = Program(
    (
        *("redis-server", "--port", "0", "--unixsocket", SOCKET, "--save", "", "--hz", "2"),
        *("--enable-debug-command", "yes", "--logfile", "/dev/null"),
        *("--busy-reply-threshold", "600000"),
    ),
    "DEBUG DIGEST",
)
SQLITE = Program(("sqlite3", "-batch", "-bail", ":memory:"), ".sha3sum")
NODE = Program(("node", str(PROGRAMS / "documents.js"), str(TEXT)))
NUMPY = Program((sys.executable, str(PROGRAMS / "trainer.py")))
ZLIB = Program((sys.executable, "-S", str(PROGRAMS / "archiver.py"), str(TEXT)))
SERIAL_JVM = _java("-XX:+UseSerialGC", "-Xmn12m", "-Xms256m", "-Xmx4g")
G1_JVM = _java("-XX:+UseG1GC", "-Xmn16m", "-Xmx4g", "-XX:G1HeapRegionSize=1m")


def load_redis(script: Script, **sizes_mib: int) -> dict[str, str]:
    """Returns each data set as the arguments that name it to a function in jobs.lua."""
    text = TEXT.read_text()
    templates = [f"template:{n} '{text[n * 4000 : (n + 1) * 4000]}'" for n in range(256)]
    script.setup += [f"MSET {' '.join(templates[n : n + 8])}" for n in range(0, 256, 8)]
    source = json.dumps((PROGRAMS / "jobs.lua").read_text())
    # The library's name would come back on a second line.
    script.setup.append(f"CLIENT REPLY SKIP\nFUNCTION LOAD {source}\nPING")
    sets = {name: f"0 {name} {script.records(size)}" for name, size in sizes_mib.items()}
    script.setup += [f"FCALL load {keys}" for keys in sets.values()]
    return sets


def redis_cron(script: Script) -> None:
    sets = load_redis(script, sessions=4, carts=10, history=40, scores=16, stock=12, invoices=22)
    script.requests(lambda _: f"FCALL serve {sets['sessions']} {script.nonce()}")
    script.run("carts", script.times(30), lambda run: f"FCALL stamp {sets['carts']} {run}")
    script.run("scores", script.times(60, jitter_s=3), f"FCALL report {sets['scores']}")
    script.run("stock", script.times(50), f"FCALL report {sets['stock']}")
    script.run("restock", script.times(130), lambda run: f"FCALL stamp {sets['stock']} {run}")
    script.run("invoices", script.times(110), f"FCALL report {sets['invoices']}")


def redis_random(script: Script) -> None:
    sets = load_redis(script, sessions=16, a=8, b=12, history=36, c=14, d=18)
    script.requests(lambda _: f"FCALL serve {sets['sessions']} {script.nonce()}")
    for name, mean_gap_s in (("a", 25), ("b", 60), ("c", 110), ("d", 240)):
        script.run("report", script.random_times(mean_gap_s), f"FCALL report {sets[name]}")


def load_sqlite(script: Script, **sizes_mib: int) -> None:
    script.setup.append(
        f"CREATE TABLE text AS SELECT value AS id, substr(data, value * 3900 + 1, 3900) AS body "
        f"FROM (SELECT readfile('{TEXT}') AS data LIMIT 1 OFFSET 0), generate_series(0, 255); "
        "SELECT 0;"
    )
    script.setup += [
        f"CREATE TABLE {name}(id INTEGER PRIMARY KEY, amount, body); INSERT INTO {name} "
        f"SELECT value, value * 7919 % 1000, body FROM generate_series(1, {script.records(size)}) "
        "CROSS JOIN text ON text.rowid = value % 256 + 1; SELECT changes();"
        for name, size in sizes_mib.items()
    ]


def query(script: Script, table: str, size_mib: int, rows: int) -> str:
    """A query on some adjacent rows, anywhere in a table."""
    first = script.random.randrange(max(1, script.records(size_mib) - rows))
    return f"SELECT total(amount) FROM {table} WHERE id BETWEEN {first} AND {first + rows};"


def sqlite_reports(script: Script) -> None:
    load_sqlite(script, accounts=3, orders=14, archive=38, shipments=18, ledger=24, returns=8)
    report = "SELECT total(amount) FROM {};".format
    script.requests(lambda _: query(script, "accounts", 3, 256))
    script.run("orders", script.times(40, stop_s=script.change_s), report("orders"))
    script.run("orders", script.times(65, start_s=script.change_s), report("orders"))
    script.run("shipments", script.times(75, jitter_s=2), report("shipments"))
    script.run("ledger", script.times(120), report("ledger"))
    settle = "UPDATE returns SET amount = amount + 1 WHERE amount % 16 = 0; SELECT changes();"
    script.run("returns", script.times(25), settle)
    script.run("lookup", script.random_times(150), lambda _: query(script, "archive", 38, 256))


def sqlite_adhoc(script: Script) -> None:
    load_sqlite(script, accounts=3, recent=20, facts=50, archive=30)
    script.requests(lambda _: query(script, "accounts", 3, 256))
    for table, size_mib, mean_gap_s in (("recent", 20, 12), ("facts", 50, 30)):
        for time_s in script.random_times(mean_gap_s):
            rows = script.records(script.random.randint(1, 8))
            script.at(time_s, "query", query(script, table, size_mib, rows))


def _load_jvm(script: Script, **sizes_mib: int) -> None:
    script.setup += [f"load {name} {script.records(size)}" for name, size in sizes_mib.items()]
    script.setup.append("collect")
    script.requests(lambda _: f"serve catalogue {script.nonce()}")


def jvm_tasks(script: Script) -> None:
    _load_jvm(script, catalogue=6, prices=14, history=34, orders=20, metrics=8)
    script.run("prices", script.times(45, drift=0.01), lambda run: f"reprice prices {run}")
    script.run("orders", script.times(90, jitter_s=2), "total orders")
    script.run("metrics", script.times(20), "total metrics")
    script.run("full-gc", script.times(200), "collect")


def jvm_g1(script: Script) -> None:
    _load_jvm(script, catalogue=8, history=30, prices=16, orders=18, audit=12)
    script.run("prices", script.times(70, jitter_s=8), lambda run: f"reprice prices {run}")
    script.run("orders", script.times(35, stop_s=script.change_s), "total orders")
    script.run("audit", script.times(55, start_s=script.change_s), "total audit")
    script.run("full-gc", script.times(300), "collect")


def _load_mib(script: Script, **sizes_mib: int) -> None:
    script.setup += [f"load {name} {script.mib(size)}" for name, size in sizes_mib.items()]


def node_tenants(script: Script) -> None:
    _load_mib(script, front=4, a=5, b=8, dormant=30, c=6, d=10, e=12, sessions=24)
    script.requests(lambda _: f"get front {script.nonce()} 256 0")
    for name, period_s, jitter_s in (("a", 18, 0), ("b", 42, 1), ("c", 60, 6), ("d", 85, 2)):
        script.run("sync", script.times(period_s, jitter_s=jitter_s), f"sync {name}")
    script.run("sync", script.times(140, drift=-0.02), "sync e")
    segments = script.mib(24)
    sweep = script.times(96 / segments)
    script.run("expire", sweep, lambda run: f"expire sessions {run % segments} {run}")


def node_zipf(script: Script) -> None:
    _load_mib(script, documents=80, dormant=20)
    shifts = script.random_times(120)
    tops = [script.random.randrange(script.mib(80) * RECORDS_PER_MIB) for _ in [0, *shifts]]

    def get(batch: int) -> str:
        top = tops[sum(shift_s <= batch / BATCHES_PER_S for shift_s in shifts)]
        return f"get documents {script.nonce()} 512 {top}"

    script.requests(get)


def node_large(script: Script) -> None:
    _load_mib(script, front=8, a=48, dormant=1856, b=64, c=96)
    script.requests(lambda _: f"get front {script.nonce()} 256 0")
    for name, period_s in (("a", 45), ("b", 70), ("c", 100)):
        script.run("sync", script.times(period_s, jitter_s=2), f"sync {name}")


def _train(script: Script, shuffled: bool) -> None:
    _load_mib(script, raw=30, train=48, validation=14, embeddings=3, saved=8)
    shards = list(range(script.mib(48)))
    step_s = script.about(72) / len(shards)
    now_s, epoch = 0.0, 0
    while now_s < script.duration_s:
        if shuffled:
            script.random.shuffle(shards)
        for shard in shards:
            script.at(now_s, REQUEST, f"step train {shard}")
            now_s += step_s * script.random.uniform(0.8, 1.2)
        script.at(now_s, "validate", "validate validation")
        if epoch % 2:
            script.at(now_s + 1, "checkpoint", "checkpoint saved")
        now_s, epoch = now_s + 3, epoch + 1


def numpy_epochs(script: Script) -> None:
    _train(script, shuffled=False)


def numpy_shuffled(script: Script) -> None:
    _train(script, shuffled=True)


def zlib_archiver(script: Script) -> None:
    _load_mib(script, inbox=2, index=14, ring=16, sealed=36, expired=34)
    script.requests(lambda _: f"append {script.nonce()}")
    script.run("flush", script.times(35, jitter_s=1), "flush")
    for start_s in script.times(115):
        for number, first in enumerate(range(0, script.mib(36), 3)):
            script.at(start_s + number / script.scale, "scrub", f"scrub sealed {first} {first + 3}")
    for time_s in script.random_times(90):
        first = script.random.randrange(script.mib(16))
        script.at(time_s, "search", f"scrub ring {first} {first + 2}")


@dataclass(frozen=True)
class Workload:
    program: Program
    write: Callable[[Script], None]
    recurring: bool
    guest_mib: int = 160
    """The guest's memory for each copy, with the page cache of its files."""

    @property
    def name(self) -> str:
        return self.write.__name__.replace("_", "-")

    def script(self, seed: int, duration_s: float, scale: float = 1) -> Script:
        script = Script(self.name, seed, scale, duration_s)
        self.write(script)
        script.steps.sort()
        return script


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(REDIS, redis_cron, recurring=True),
        Workload(REDIS, redis_random, recurring=False),
        Workload(SQLITE, sqlite_reports, recurring=True),
        Workload(SQLITE, sqlite_adhoc, recurring=False),
        Workload(SERIAL_JVM, jvm_tasks, recurring=True),
        Workload(G1_JVM, jvm_g1, recurring=True),
        Workload(NODE, node_tenants, recurring=True),
        Workload(NODE, node_zipf, recurring=False),
        Workload(NODE, node_large, recurring=True, guest_mib=2150),
        Workload(NUMPY, numpy_epochs, recurring=True),
        Workload(NUMPY, numpy_shuffled, recurring=False),
        Workload(ZLIB, zlib_archiver, recurring=True),
    )
}
