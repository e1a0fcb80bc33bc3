"""What coarse cells cost on a simulated target of 256 GiB.

The target is made of recordings laid end to end. A *stretch* of 16 makes each recorded MiB about
16, so that a typical job reads a few hundred MiB. The engine sees it as the daemon would, through
one sampled page at a time and four probes a cell, with no limit on the move rate. Its goal is all
the idle memory and 60% of the rest.

Each row is one seed of 860 s. A figure is how many times fewer refaults damond has than idle age,
at the share that damond saved. Both are counted by the MiB, and idle age sees every MiB. *Even*
cells don't follow use. The middle column is the default.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from damond.access.layout import USE_REVIEWED_EVERY_S
from damond.memory.probes import STRIPES
from damond.traces import open_trace
from damond_policy.arrays import Bools, Ints
from damond_policy.cells import Cells, grid
from damond_policy.engine import Engine
from damond_policy.observation import Feedback, Observation
from damond_policy.predict.model import Model
from damond_policy.replay.account import WARMUP_SHARE
from damond_policy.settings import Settings

MIB, SIZE_MIB, TICKS, TICK_S, SAMPLES = 1 << 20, 1 << 18, 800, 1.08, 10
FIRST_SCORED = int(WARMUP_SHARE * TICKS)
CASES = ((1, 256), (1, 16), (1, 4), (1, 1), (0.2, 16), (0.2, 4), (0.05, 1))
"""The share of the target that is recordings, and their stretch."""
WHOLE = Cells.uniform(1, SIZE_MIB * MIB)


@dataclass(frozen=True)
class Target:
    counts: Ints
    """A row for each tick, and a column for each piece of memory."""
    sizes_mib: Ints
    goal_share: float
    """All the idle memory, and 60% of the recordings."""


@cache
def _recording(program: str) -> Ints:
    with open_trace(Path(__file__).with_name("unseen") / f"{program}.txt.gz") as trace:
        return np.array([tick.observation.accesses for tick in trace], np.uint8)


def make_target(stretch: int, used_share: float, seed: int) -> Target:
    """A recorded MiB becomes about `stretch` MiB. The rest is idle memory between recordings."""
    rng, parts, sizes_mib = np.random.default_rng(seed), [], np.empty(0, int)
    while sizes_mib.sum() < SIZE_MIB:
        recording = _recording(rng.choice(["jvm", "redis-cron", "sqlite"]))
        first = rng.integers(len(recording) - TICKS)
        own_mib = np.full(recording.shape[1], round(stretch * 2 ** rng.uniform(-0.5, 0.5)))
        parts += [recording[first : first + TICKS], np.zeros((TICKS, 1), np.uint8)]
        idle_mib = round(own_mib.sum() * (1 / used_share - 1) * rng.uniform(0, 2))
        sizes_mib = np.concatenate([sizes_mib, own_mib, [idle_mib]])
    sizes_mib = np.diff(sizes_mib.cumsum().clip(max=SIZE_MIB), prepend=0)
    return Target(np.hstack(parts), sizes_mib, 1 - 0.4 * used_share)


def idle_age_refaults_mib(target: Target, saved_share: float) -> float:
    age, saved, refaulted = np.zeros(len(target.sizes_mib), int), np.zeros(TICKS), np.zeros(TICKS)
    for tick, counts in enumerate(target.counts):
        if tick >= FIRST_SCORED:
            saved += np.bincount(age, target.sizes_mib, TICKS)
            refaulted += np.bincount(age, target.sizes_mib * (counts > 0), TICKS)
        age = (age + 1) * (counts == 0)
    shares = saved[::-1].cumsum() / saved.sum()
    return float(np.interp(saved_share, shares, refaulted[::-1].cumsum()))


def _observe(
    tick: int, cells: Cells, counts: Ints, far: Bools, rng: np.random.Generator
) -> Observation:
    first, sizes_mib = cells.start // MIB, cells.size_bytes // MIB
    picked = first + (rng.random((SAMPLES, len(cells))) * sizes_mib).astype(int)
    sampled = (counts[picked] > np.arange(SAMPLES)[:, None]).sum(axis=0)
    probes = first + np.arange(STRIPES)[:, None] * sizes_mib // STRIPES
    returned = (far[probes] & (counts[probes] > 0)).mean(axis=0, dtype=np.float32)
    far_share = far[probes].mean(axis=0, dtype=np.float32) - returned
    accesses = np.maximum(sampled * (far_share <= 0.5), returned).astype(np.float32)
    feedback = Feedback(1 - far_share, far_share, returned)
    return Observation(tick * TICK_S, TICK_S, cells, accesses, feedback)


def replay(target: Target, budget: int, *, even: bool) -> tuple[float, int]:
    """The share saved and the MiB refaulted, after the warm-up."""
    # The move rate is lifted, so that it isn't what is measured.
    settings = Settings(save_share=target.goal_share, move_bytes_per_s=1 << 40)
    rng, engine = np.random.default_rng(0), Engine(Model.load(), settings)
    cells, far = grid.lay_out(WHOLE, budget, WHOLE), np.zeros(SIZE_MIB, bool)
    scored = []
    for tick, row in enumerate(target.counts):
        counts = row.repeat(target.sizes_mib)
        plan = engine.step(_observe(tick, cells, counts, far, rng))
        scored.append((np.count_nonzero(far), np.count_nonzero(far & (counts > 0))))
        by_cell = np.zeros(len(cells), np.int8)
        by_cell[plan.pageout], by_cell[plan.prefetch] = 1, -1
        moves = by_cell.repeat(cells.size_bytes // MIB)
        far = (far & (counts == 0) | (moves > 0)) & (moves >= 0)
        if not even and tick % round(USE_REVIEWED_EVERY_S / TICK_S) == 0:
            cells = grid.lay_out(WHOLE, budget, grid.used_cells(engine.history))
    saved, refaulted = np.array(scored[FIRST_SCORED:]).T
    return saved.mean() / SIZE_MIB, int(refaulted.sum())


def main() -> None:
    print("| In use | Stretch | 4,096 even cells | 4,096 cells | 16,384 cells |")
    print("|---|---|---|---|---|")
    for seed, (used_share, stretch) in enumerate(CASES):
        target, figures = make_target(stretch, used_share, seed), []
        for budget, even in ((4096, True), (4096, False), (16384, False)):
            saved_share, refaulted_mib = replay(target, budget, even=even)
            ratio = idle_age_refaults_mib(target, saved_share) / refaulted_mib
            figures.append(f"{ratio:.1f} at {saved_share:.1%}")
        print(f"| {used_share:.0%} | {stretch} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
