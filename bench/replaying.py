"""A whole `damond replay --save 60%`, against `damo report wss` on the same file.

Each is text with a million synthetic rows. Times are CPU time with start-up.
"""

import sys
import tempfile
from pathlib import Path

from bench.reading import ROWS, Cost, cost_of
from bench.table import print_table
from testkit.damo import damo
from testkit.traces import as_text, save, synthetic

TARGET = 0.5
SHAPES = (
    ("1,000 pinned regions, 1 s", 1000, False, 1.04),
    ("1,000 adaptive regions, 1 s", 1000, True, 1.04),
    ("200 pinned regions, 1 s", 200, False, 1.04),
    ("100 adaptive regions, 1 s", 100, True, 1.04),
    ("20 adaptive regions, 100 ms", 20, True, 0.104),
)


def _replaying(path: Path, *options: str | Path) -> Cost:
    return cost_of([sys.executable, "-m", "damond", "replay", path, "--save", "60%", *options])


def time_ratios(folder: Path, rows: int = ROWS) -> dict[str, float]:
    """damond's CPU time over damo's, start-up included, for each shape of trace."""
    ratios = {}
    for name, regions, adaptive, interval_s in SHAPES:
        made = synthetic(rows // regions, regions, adaptive=adaptive, interval_s=interval_s)
        path = save(folder / "trace", as_text(made))
        ratios[name] = _replaying(path).cpu_s / cost_of(damo("report", "wss", "-i", path)).cpu_s
    return ratios


def memory_ratios(folder: Path, rows: int = ROWS) -> dict[str, float]:
    """Peak memory on a text trace ten times as long, over that on the short one."""
    short, long = (
        save(folder / str(count), as_text(synthetic(count // 1000, 1000)))
        for count in (rows, 10 * rows)
    )
    return {
        name: _replaying(long, *options).peak_bytes / _replaying(short, *options).peak_bytes
        for name, options in (
            ("ten times longer", ()),
            ("the same with --html", ("--html", str(folder / "page.html"))),
        )
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(("Trace", f"Times damo (target {TARGET})"), time_ratios(Path(folder)).items())
        print()
        print_table(("Trace", "Times the peak memory"), memory_ratios(Path(folder)).items())


if __name__ == "__main__":
    main()
