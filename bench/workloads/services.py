"""Services as people run them: under real traffic, on shared memory, and of many processes.

They are not in the corpus, so no model is trained on them.
"""

import math
from dataclasses import replace
from pathlib import Path

from bench.workloads import assets, cache_trace, postgres, protocols
from bench.workloads.assets import PROGRAMS, TEXT
from bench.workloads.catalogue import (
    FOLDER,
    REDIS,
    SOCKET,
    WORKLOADS,
    Program,
    Workload,
    load_redis,
)
from bench.workloads.for_tiers import FOR_TIERS
from bench.workloads.script import BATCHES_PER_S, Script

TRACE_REDIS = replace(
    REDIS,
    arguments=(
        *REDIS.arguments,
        *("--dir", str(cache_trace.SNAPSHOT.parent), "--dbfilename", cache_trace.SNAPSHOT.name),
        *("--rdbchecksum", "no"),
    ),
    ping="PING",
)
POSTGRES = Program(
    (
        *("setpriv", f"--reuid={postgres.USER}", str(postgres.BIN / "postgres")),
        *("-D", FOLDER, "-k", FOLDER),
    ),
    # pgbench stops by the clock, so balances are checked against the copy's own history.
    checksum=(
        "SELECT sum(abalance::bigint * aid + hashtext(filler)) "
        "- (SELECT sum(delta::bigint * aid) FROM pgbench_history) FROM pgbench_accounts;"
        + "".join(f"SELECT sum(amount + hashtext(body)) FROM {t};" for t in postgres.TABLES_MIB)
    ),
    ping="SELECT 1",
    protocol=protocols.postgres,
    reconnects=True,
    socket=f"{FOLDER}/{postgres.SOCKET_NAME}",
    install=postgres.install,
)
GUNICORN = Program(
    (
        *("gunicorn", "--preload", "--workers=3", "--timeout=600", "--log-level=warning"),
        *("--bind", f"unix:{SOCKET}", "--pythonpath", str(PROGRAMS)),
        f"storefront:load({str(TEXT)!r}, catalogue=12, prices=28, search=36, archive=44)",
    ),
    checksum="/checksum",
    ping="/get/catalogue/1",
    protocol=protocols.http,
    reconnects=True,
)


def redis_trace(script: Script) -> None:
    seconds = cache_trace.part(script.seed, math.ceil(script.duration_s))

    def get(batch: int) -> str:
        second, part = divmod(batch, BATCHES_PER_S)
        keys = seconds[second]
        first, last = (len(keys) * edge // BATCHES_PER_S for edge in (part, part + 1))
        return f"MGET {' '.join(keys[first:last])}" if first < last else "PING"

    script.requests(get)


def redis_trace_jobs(script: Script) -> None:
    redis_trace(script)
    sets = load_redis(script, carts=12, scores=20, invoices=28)
    script.run("carts", script.times(30), lambda run: f"FCALL stamp {sets['carts']} {run}")
    script.run("scores", script.times(50, jitter_s=2), f"FCALL report {sets['scores']}")
    script.run("invoices", script.times(75), f"FCALL report {sets['invoices']}")


def postgres_reports(script: Script) -> None:
    tables = ["pgbench_accounts", "pgbench_accounts_pkey", *postgres.TABLES_MIB]
    script.setup.append("".join(f"SELECT pg_prewarm('{table}');" for table in tables))
    script.pgbench = True
    report = "SELECT sum(amount) FROM {}".format
    script.run("orders", script.times(35), report("orders"))
    script.run("shipments", script.times(55, jitter_s=2), report("shipments"))
    script.run("ledger", script.times(80), report("ledger"))


def gunicorn_preload(script: Script) -> None:
    script.requests(lambda _: f"/get/catalogue/{script.nonce()}")
    script.run("prices", script.times(40), "/report/prices")
    script.run("search", script.times(70, jitter_s=2), "/report/search")


SERVICES = {
    workload.name: workload
    for workload in (
        Workload(TRACE_REDIS, redis_trace, recurring=False),
        Workload(TRACE_REDIS, redis_trace_jobs, recurring=True, guest_mib=230),
        Workload(POSTGRES, postgres_reports, recurring=True, guest_mib=450),
        Workload(GUNICORN, gunicorn_preload, recurring=True, guest_mib=180),
    )
}
EVERY_WORKLOAD = WORKLOADS | SERVICES | FOR_TIERS


def needs_load(name: str) -> bool:
    return EVERY_WORKLOAD[name].program is TRACE_REDIS


def build(names: set[str], load: Path | None) -> None:
    """Make the files of these workloads. `load` is the trace, for those that need it."""
    assets.build()
    if load and any(map(needs_load, names)):
        cache_trace.build(load)
    if any(EVERY_WORKLOAD[name].program is POSTGRES for name in names):
        postgres.build()
