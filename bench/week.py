"""A simulated week through the engine.

It has 64 cells, with reasons for each decision and the training libraries loaded. The program
changes, and its memory moves, every hour.
"""

import time
from collections.abc import Iterator

import numpy as np
import psutil

from damond_policy.cells import Cells
from damond_policy.decide.reasons import explain
from damond_policy.engine import Engine
from damond_policy.observation import Observation
from damond_policy.predict.model import Model
from damond_policy.settings import Settings
from damond_policy.training.simulator import simulate

DAYS, HOUR_TICKS, CELLS = 7, 3600, 64


def _hours() -> Iterator[Iterator[Observation]]:
    """Every hour the program changes its ways, and its memory moves up by a few cells."""
    for hour in range(DAYS * 24):
        start = (np.arange(CELLS, dtype=np.int64) + 4 * hour) << 20
        cells = Cells(np.zeros(CELLS, np.int64), start, start + (1 << 20))
        yield (
            Observation(float(hour * HOUR_TICKS + tick), 1.0, cells, seen.accesses)
            for tick, seen in enumerate(simulate(10_000 + hour, HOUR_TICKS, CELLS))
        )


def main() -> None:
    engine, process = Engine(Model.load(), Settings(save_share=0.5)), psutil.Process()
    began_s, saved = time.process_time(), 0.0
    print("| Day | RSS, MiB | Engine's state, bytes | CPU, s | Saved, of a goal of 50% |")
    print("|---" * 5 + "|")
    for hour, observations in enumerate(_hours(), 1):
        for observation in observations:
            explain(engine.step(observation), engine.model)
            saved += engine.planner.simulated_tier.far.mean()
        if hour % 24 == 0:
            state_bytes = sum(part.nbytes for part in engine.state().values())
            print(
                f"| {hour // 24} | {process.memory_info().rss / 2**20:.1f} | {state_bytes:,}"
                f" | {time.process_time() - began_s:.0f} | {saved / 24 / HOUR_TICKS:.1%} |",
                flush=True,
            )
            began_s, saved = time.process_time(), 0.0


if __name__ == "__main__":
    main()
