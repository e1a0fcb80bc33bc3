"""`damond train` and `explain`, against `damond replay` on the same files.

Each command runs once on synthetic recordings. The usual one has 256 cells and lasts 1,000 s.
`python -m bench.training --week` trains on a week of 64 cells.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from bench.reading import Cost, cost_of
from bench.table import Row, print_table
from testkit.traces import save_recording, synthetic

Shape = tuple[int, int, int]
"""How many recordings, and the seconds and cells of each."""

HEADER = "Input", "Command", "CPU", "Peak memory"
MODEL = Path(__file__).parents[1] / "models"
USUAL = (1, 1000, 256)
LARGER = {
    "10x as long": (1, 10_000, 256),
    "10x the cells": (1, 1000, 2560),
    "10 recordings": (10, 1000, 256),
}
WEEK = (1, 7 * 86_400, 64)


def _recordings(folder: Path, shape: Shape) -> list[Path]:
    count, seconds, cells = shape
    return [
        save_recording(folder / str(seed), synthetic(seconds, cells, interval_s=1, seed=seed))
        for seed in range(count)
    ]


def _costs(shape: Shape, commands: list[str]) -> Iterator[tuple[str, Cost]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        traces = _recordings(folder, shape)
        for number, command in enumerate(commands):
            values = {"--html": [folder / f"page-{number}.html"], "--against": [MODEL]}
            words = [one for word in command.split() for one in (word, *values.get(word, ()))]
            if "train" in words and "--validate-only" not in words:
                words += ["--out", folder / f"model-{number}"]
            yield command, cost_of([sys.executable, "-m", "damond", *words, *traces])


def _row(name: str, command: str, cost: Cost, *ratios: float | None) -> Row:
    spent = f"{cost.cpu_s:.1f} s", f"{cost.peak_bytes >> 20} MiB"
    return name, f"`{command}`", *spent, *("-" if x is None else f"{x:.1f}" for x in ratios)


def _growth() -> Iterator[Row]:
    forms = [verb + form for verb in ("train", "explain") for form in ("", " --json", " --html")]
    forms += ["train --against", "train --validate-only"]
    usual = dict(_costs(USUAL, ["replay", *forms]))
    for command in forms:
        cost = usual[command]
        yield _row("Usual", command, cost, cost.cpu_s / usual["replay"].cpu_s, None, None)
    for name, shape in LARGER.items():
        # `--html` prints the terminal's report too, so it is the costliest form.
        costs = dict(_costs(shape, ["replay", "train --html --against", "explain --html"]))
        peer = costs.pop("replay")
        for command, cost in costs.items():
            base = usual[command.removesuffix(" --against")]
            growth = cost.cpu_s / base.cpu_s, cost.peak_bytes / base.peak_bytes
            yield _row(name, command, cost, cost.cpu_s / peer.cpu_s, *growth)


def main(week: Annotated[bool, typer.Option("--week", help="Train on a week.")] = False) -> None:
    if week:
        print_table(HEADER, [_row(f"A week of {WEEK[2]} cells", *next(_costs(WEEK, ["train"])))])
    else:
        ratios = "Times `replay`", "Time, over usual", "Memory, over usual"
        print_table((*HEADER, *ratios), _growth())


if __name__ == "__main__":
    typer.run(main)
