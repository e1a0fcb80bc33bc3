"""PostgreSQL's data directory, and pgbench as its client."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from bench.workloads.assets import BUILT, PROGRAMS, TEXT, is_stale

DATA = BUILT / "postgres"
BIN = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path("/usr/lib/postgresql/bin"))
USER = "postgres"
SOCKET_NAME = ".s.PGSQL.5432"
TABLES_MIB = {"orders": 24, "shipments": 28, "ledger": 36, "archive": 40}
# Four rows fill a page of 8 KiB, and each is too short for PostgreSQL to compress.
ROW_BYTES, ROWS_PER_MIB = 1960, 512
PGBENCH_SCALE = 2
SETTINGS = """
shared_buffers = 176MB
huge_pages = off
listen_addresses = ''
max_connections = 20
min_wal_size = 48MB
max_wal_size = 64MB
log_min_messages = fatal
# The guest has one CPU, on which each wake-up is slow.
bgwriter_delay = 2s
wal_writer_delay = 2s
max_parallel_workers_per_gather = 0
"""


def _tables() -> str:
    text = TEXT.read_text()
    bodies = (text[n * ROW_BYTES : (n + 1) * ROW_BYTES] for n in range(ROWS_PER_MIB))
    rows = "".join(f"{number}\t{body}\n" for number, body in enumerate(bodies))
    tables = "".join(
        f"CREATE TABLE {name} AS SELECT n AS id, n::bigint * 7919 % 1000 AS amount, body "
        f"FROM generate_series(1, {size_mib * ROWS_PER_MIB}) n "
        f"JOIN texts ON texts.id = n % {ROWS_PER_MIB} ORDER BY n;\n"
        for name, size_mib in TABLES_MIB.items()
    )
    return f"""
        CREATE EXTENSION pg_prewarm;
        CREATE TEMPORARY TABLE texts(id int PRIMARY KEY, body text);
        COPY texts FROM STDIN;\n{rows}\\.
        {tables}
        -- pgbench's filler is blank, which would compress to nothing.
        UPDATE pgbench_accounts SET filler = substr(body, aid / {ROWS_PER_MIB} % 22 * 84 + 1, 84)
            FROM texts WHERE id = aid % {ROWS_PER_MIB};
        CLUSTER pgbench_accounts USING pgbench_accounts_pkey;
        VACUUM FREEZE ANALYZE;
        -- Fewer files to copy.
        UPDATE pg_database SET datistemplate = false;
        DROP DATABASE template0;
        DROP DATABASE template1;
    """


def build() -> None:
    if not is_stale(DATA, Path(__file__), TEXT):
        return
    # PostgreSQL refuses to run as root, and its own user may be unable to reach the checkout.
    user = USER if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        data = Path(folder, "data")
        run = partial(subprocess.run, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)
        run([BIN / "initdb", "-U", USER, "-A", "trust", "--no-locale", "--no-sync", data])
        with (data / "postgresql.conf").open("a") as settings:
            settings.write(SETTINGS)
        run([BIN / "pg_ctl", "-D", data, "-o", f"-k {folder} -F", "start"])
        try:
            server = ["-h", folder, "-U", USER]
            fill = [BIN / "pgbench", *server, "-iq", f"--scale={PGBENCH_SCALE}"]
            run(fill, stderr=subprocess.DEVNULL)
            run([BIN / "psql", *server, "-X", "-v", "ON_ERROR_STOP=1"], input=_tables().encode())
        finally:
            run([BIN / "pg_ctl", "-D", data, "stop"])
        shutil.rmtree(DATA, ignore_errors=True)
        shutil.move(data, DATA)
    DATA.touch()


def install(folder: Path) -> None:
    """Give a copy its data. The page cache is charged to the caller, as it is for the program."""
    (BIN / "postgres").read_bytes()
    subprocess.run(["cp", "-rT", DATA, folder], check=True)
    subprocess.run(["chown", "-R", USER, folder], check=True)
    folder.chmod(0o700)
    os.sync()


def pgbench(folder: Path, seed: int, duration_s: float) -> list[str]:
    return [
        *(str(BIN / "pgbench"), f"--host={folder}", f"--username={USER}", "--no-vacuum"),
        *("--protocol=prepared", "--rate=1", f"--time={duration_s:.0f}", f"--random-seed={seed}"),
        *(f"--scale={PGBENCH_SCALE}", f"--file={PROGRAMS / 'teller.sql'}"),
        *("--log", f"--log-prefix={folder / 'pgbench'}", "postgres"),
    ]


def transactions(folder: Path) -> list[tuple[float, float, float]]:
    """From pgbench's log: when each ended, in Unix time, how long it took, and how late it was."""
    (log,) = folder.glob("pgbench.*")
    rows = (map(int, line.split()) for line in log.read_text().splitlines())
    return [
        (end_s + end_us / 1e6, (since_due_us - late_us) / 1e6, late_us / 1e6)
        for _, _, since_due_us, _, end_s, end_us, late_us in rows
    ]
