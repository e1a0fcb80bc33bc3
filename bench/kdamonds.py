"""Plain kdamonds for the benchmarks, set up without any of damond's own code."""

from collections.abc import Mapping
from pathlib import Path

from testkit import guest

ROOT = Path("/sys/kernel/mm/damon/admin/kdamonds")
SAMPLE_US = 100_000
AGGREGATION_US = 1_000_000


def create(count: int) -> None:
    """The number of kdamonds can't change while one runs, so all are made at once."""
    guest.require_guest()
    (ROOT / "nr_kdamonds").write_text(str(count))


def start(slot: int, pid: int, settings: Mapping[str, object]) -> int:
    """Watch a process, with settings by path within the context. Returns the thread's pid."""
    kdamond = ROOT / str(slot)
    (kdamond / "contexts/nr_contexts").write_text("1")
    for path, value in {
        "monitoring_attrs/intervals/sample_us": SAMPLE_US,
        "monitoring_attrs/intervals/aggr_us": AGGREGATION_US,
        "targets/nr_targets": 1,
        "targets/0/pid_target": pid,
        **settings,
    }.items():
        (kdamond / "contexts/0" / path).write_text(str(value))
    (kdamond / "state").write_text("on")
    return int((kdamond / "pid").read_text())
