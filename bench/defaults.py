"""What default settings save, and what that costs, by the kernel's figures.

`sqlite-scans` is 146 MiB of SQLite: steady queries, reports every 35 s and 62 s, a table that is
scanned at random and once between 100 s and 130 s, and a dormant quarter. It is scored from 130 s
to 280 s. `surprise` has 8 MiB hot, 64 dormant and 64 that are read once without warning, and is
scored for 150 s after that. *Error* is how far `status` was from the measured saving, as a share
of the program's size.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench.live import meters, policies, tasks
from bench.table import Row, print_table
from bench.workloads import assets
from bench.workloads.catalogue import REDIS, SQLITE, Workload, load_redis, load_sqlite, query
from bench.workloads.instance import Instance, sleep_until
from bench.workloads.script import Script
from damond.api.client import Client
from damond.paths import SOCKET
from testkit import guest

ROW_S = 2
SURPRISE_S = 130
REPORT = "SELECT total(amount) FROM {};".format


def sqlite_scans(script: Script) -> None:
    load_sqlite(script, accounts=6, orders=20, ledger=32, events=42, dormant=34)
    script.requests(lambda _: query(script, "accounts", 6, 256))
    script.run("orders", script.times(35), REPORT("orders"))
    script.run("ledger", script.times(62), REPORT("ledger"))
    # One scan always falls just before the scored time, where it does the most damage.
    scans_s = [script.random.uniform(100, 130), *script.random_times(150)]
    script.run("scan", scans_s, REPORT("events"))


def surprise(script: Script) -> None:
    load_sqlite(script, accounts=8, once=64, dormant=64)
    script.requests(lambda _: query(script, "accounts", 8, 2000))
    script.at(SURPRISE_S, "scan", REPORT("once"))


def snapshots(script: Script) -> None:
    sets = load_redis(script, sessions=4, history=96)
    script.setup.append("CONFIG SET rdbcompression no")
    script.requests(lambda _: f"FCALL serve {sets['sessions']} {script.nonce()}")
    script.run("snapshot", [*map(float, range(100, 9999, 100))], "BGSAVE")


@dataclass(frozen=True)
class Case:
    workload: Workload
    scored_s: tuple[int, int]


CASES = {
    "sqlite-scans": Case(Workload(SQLITE, sqlite_scans, recurring=True), (130, 280)),
    "surprise": Case(Workload(SQLITE, surprise, recurring=False), (SURPRISE_S, SURPRISE_S + 150)),
    "snapshots": Case(Workload(REDIS, snapshots, recurring=True), (700, 1000)),
}


def _sample(instance: Instance, claimed_bytes: int) -> tuple[float, ...]:
    stat = Path(f"/proc/{instance.process.pid}/stat").read_text().split()
    # A snapshot is a file in RAM here, which is no part of the program.
    used_mib = meters.memory_mib(instance.cgroup) - meters.files_mib(instance.cgroup)
    delay_s = tasks.waits(instance.cgroup).swapin_delay_s
    return used_mib, claimed_bytes / meters.MIB, delay_s, int(stat[12])


def _row(name: str, rows: np.ndarray, scored_s: tuple[int, int]) -> Row:
    used_mib, claimed_mib, delay_s, child_faults = rows[: scored_s[1] // ROW_S + 1].T
    scored, size_mib = slice(scored_s[0] // ROW_S, None), used_mib[0]
    error = np.abs(size_mib - used_mib - claimed_mib) / size_mib
    # The largest stall within 10 s, which is the first that could not be foreseen or else larger.
    worst_s = (delay_s[10 // ROW_S :] - delay_s[: -10 // ROW_S]).max()
    show = partial(print, file=sys.stderr)
    show("MiB every 20 s:", *used_mib[:: 20 // ROW_S].round().astype(int))
    show("stall ms every 20 s:", *(np.diff(delay_s[:: 20 // ROW_S]) * 1e3).astype(int))
    show("children's major faults every 100 s:", *np.diff(child_faults[:: 100 // ROW_S]))
    return (
        f"`{name}`",
        f"{1 - used_mib[scored].mean() / size_mib:.0%}",
        *(f"{(delay_s[-1] - less_s) / scored_s[1]:.3%}" for less_s in (0, worst_s)),
        *(f"{each:.1%}" for each in np.quantile(error[scored], [0.5, 0.9])),
    )


def run(chosen: list[str]) -> None:
    """Each is CASE.SEED. They run at once, as targets of one daemon."""
    cases = {name: CASES[name.partition(".")[0]] for name in chosen}
    instances = {
        name: Instance(
            name,
            case.workload.program,
            case.workload.script(int(name.partition(".")[2]), case.scored_s[1]),
        )
        for name, case in cases.items()
    }
    selectors = [word for name in chosen for word in ("--cgroup", name)]
    daemon, client = subprocess.Popen([policies.DAMOND, "run", *selectors]), Client(None)
    while not SOCKET.exists():
        time.sleep(0.2)
    start_s, end_s = time.monotonic() + 2, max(case.scored_s[1] for case in cases.values())
    rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in chosen}
    with ThreadPoolExecutor(len(chosen)) as pool:
        playing = [pool.submit(one.play, start_s, end_s) for one in instances.values()]
        for time_s in range(0, end_s + 1, ROW_S):
            sleep_until(start_s + time_s)
            for target in client.status().targets:
                rows[target.name].append(_sample(instances[target.name], target.saved_bytes))
        for each in playing:
            each.result()
    subprocess.run([policies.DAMOND, "status"], stdout=sys.stderr, check=True)
    daemon.terminate()
    daemon.wait()
    print_table(
        ("Case", "Saved", "Stalls", "Less the worst 10 s", "Error: median", "90th percentile"),
        (_row(name, np.array(rows[name]), case.scored_s) for name, case in cases.items()),
    )


if __name__ == "__main__":
    guest.require_guest()
    assets.write_text()
    run(sys.argv[1:])
