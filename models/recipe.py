"""Rebuilds the default model from the corpus and the simulator: `make model`, in a checkout."""

from functools import cache
from pathlib import Path

from damond.traces import open_trace
from damond_policy.predict.model import Model
from damond_policy.training.dataset import LabelledRows, sample
from damond_policy.training.explanation import store_reports
from damond_policy.training.fit import Recipe
from damond_policy.training.simulator import simulate

FOLDER = Path(__file__).resolve().parent
CORPUS = sorted((FOLDER.parent / "bench" / "corpus").glob("*.txt.gz"))
SEED = 0
PROGRAMS, PROGRAM_ROWS, RECORDING_ROWS = 60, 14_000, 25_000
# Ticks and cells, in turn. The long ones have periods of up to half an hour.
SHAPES = ((700, 400), (1200, 300), (700, 400), (2000, 200), (1200, 300), (9000, 150))
HELD_OUT_SEEDS = range(900, 908)


def program(trace: Path) -> str:
    """`redis` for `redis-cron.txt.gz`."""
    return trace.name.split(".")[0].split("-")[0]


@cache
def _simulated() -> LabelledRows:
    parts = []
    for seed in range(SEED, SEED + PROGRAMS):
        ticks, cells = SHAPES[seed % len(SHAPES)]
        share = 1.2 * PROGRAM_ROWS / (ticks * cells)
        parts.append(sample(simulate(seed, ticks, cells), PROGRAM_ROWS, seed, share=share))
    return LabelledRows.join(parts)


@cache
def _recorded(path: Path) -> LabelledRows:
    with open_trace(path) as trace:
        return sample((tick.observation for tick in trace), RECORDING_ROWS, SEED, share=0.2)


def build(*without: str) -> Model:
    """The default model, or one that has seen no recording of the programs `without`."""
    traces = [path for path in CORPUS if program(path) not in without]
    rows = LabelledRows.join([_simulated(), *map(_recorded, traces)])
    recordings = ", ".join(trace.name for trace in traces)
    return Recipe(seed=SEED).fit(
        rows.features, rows.hot, simulated_programs=PROGRAMS, recordings=recordings
    )


def main() -> None:
    model = build()
    model.save(FOLDER)
    held_out = [sample(simulate(seed), 6000, seed, 10.0, 0.025) for seed in HELD_OUT_SEEDS]
    store_reports(
        FOLDER, model, LabelledRows.join(held_out), "simulated programs that it wasn't trained on"
    )


if __name__ == "__main__":
    main()
