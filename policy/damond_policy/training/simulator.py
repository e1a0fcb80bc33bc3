"""Seeded, made-up programs as DAMON would see them, sampling noise included.

A program is a row of blocks, each with a behaviour. A behaviour gives the share of each cell's
pages that is touched in each tick, which is also the count that DAMON reports on average.
"""

from collections.abc import Callable, Iterator

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.cells import Cells
from damond_policy.observation import Observation

SAMPLES_PER_TICK = 10
Rng = np.random.Generator


def _spread(rng: Rng, low: float, high: float) -> float:
    """A draw that is even over orders of magnitude."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _run_job(rng: Rng, use: Floats, starts: Floats) -> None:
    """Add a job that begins at each of `starts`, in ticks."""
    ticks, count = use.shape
    gap = float(np.median(np.diff(starts))) if len(starts) > 1 else ticks
    crossing = rng.choice([_spread(rng, 0.05, 2), _spread(rng, 1, gap + 1)], p=[0.75, 0.25])
    offsets = np.linspace(0, crossing, count)[:: rng.choice([1, -1], p=[0.8, 0.2])]
    if rng.random() < 0.1:
        offsets = rng.uniform(0, crossing, len(offsets))
    length = 1 if rng.random() < 0.7 else int(_spread(rng, 2, 3 + gap / 5))
    level = _spread(rng, 0.3, 8) if length > 1 else rng.choice([1, 1, 1, 2, _spread(rng, 0.15, 1)])
    levels = np.full(count, level)
    if rng.random() < 0.25:  # The job's data is mixed with other data in the heap.
        levels *= rng.beta(0.8, 0.5, count)
    pace = rng.lognormal(0, rng.choice([0.02, 0.1]), len(starts))
    seen = rng.random(len(starts)) > rng.choice([0, 0.03, 0.1])
    first = (starts[:, None] + pace[:, None] * offsets).astype(int)[seen]
    for tick in first + np.arange(length)[:, None, None]:
        run, cell = np.nonzero((tick >= 0) & (tick < ticks))
        use[tick[run, cell], cell] += levels[cell]


def _timed(rng: Rng, use: Floats) -> None:
    """A job on a timer: on the clock or after a pause, with jitter, drift or a change of period."""
    ticks = len(use)
    period = _spread(rng, 8, ticks / 5)
    runs = int(3 * ticks / period) + 2
    gaps = period * np.exp(np.linspace(0, rng.choice([0, 0, 0, rng.normal(0, 0.6)]), runs))
    if rng.random() < 0.15:
        gaps[rng.integers(runs // 3 + 1) :] *= _spread(rng, 0.5, 2)
    jitter = rng.choice([0.15, 0.15, _spread(rng, 0.2, 2), period * _spread(rng, 0.005, 0.15)])
    noise = rng.normal(0, jitter, runs)
    starts = (
        gaps.cumsum() - rng.uniform(0, period) + (noise.cumsum() if rng.random() < 0.4 else noise)
    )
    _run_job(rng, use, np.sort(starts[starts < ticks]))


def _untimed(rng: Rng, use: Floats) -> None:
    """A job that comes at random."""
    ticks = len(use)
    _run_job(rng, use, np.sort(rng.uniform(0, ticks, rng.poisson(_spread(rng, 1, ticks / 25)))))


def _scattered(rng: Rng, use: Floats) -> None:
    """Jobs that come at random, each on a random part of the block."""
    ticks, count = use.shape
    width = rng.integers(1, count // 2 + 2)
    for tick in rng.integers(ticks, size=int(ticks / _spread(rng, 5, 200))):
        first = rng.integers(count)
        use[tick, first : first + width] += 1


def _hot(rng: Rng, use: Floats) -> None:
    use += _spread(rng, 0.2, 8) * rng.lognormal(0, 0.3, use.shape[1])


def _zipf(rng: Rng, use: Floats) -> None:
    ranks = np.arange(1, use.shape[1] + 1)
    order = rng.permutation(ranks) if rng.random() < 0.5 else ranks
    use += _spread(rng, 0.01, 3) / order ** rng.uniform(0.3, 2)


def _wandering(rng: Rng, use: Floats) -> None:
    """Skewed traffic whose favourites move now and then."""
    ticks, count = use.shape
    spell = np.cumsum(rng.random(ticks) < 1 / _spread(rng, 60, ticks))
    distance = np.abs(np.arange(count) - rng.integers(count, size=(spell[-1] + 1, 1)))
    use += (_spread(rng, 0.1, 3) / (1 + distance) ** rng.uniform(0.7, 2.5))[spell]


def _trickle(rng: Rng, use: Floats) -> None:
    """A few pages in use among many that are not."""
    count = use.shape[1]
    share = rng.lognormal(0, rng.uniform(0, 1.2), count) * (
        rng.random(count) < rng.uniform(0.1, 1.5)
    )
    use += _spread(rng, 0.0003, 0.05) * share


def _on_and_off(rng: Rng, use: Floats) -> None:
    ticks, count = use.shape
    on, off, level = _spread(rng, 2, 60), _spread(rng, 15, 600), _spread(rng, 0.3, 6)
    for cells in np.array_split(np.arange(count), rng.choice([1, count])):
        edges = rng.exponential([off, on], (int(2 * ticks / off) + 2, 2)).cumsum()
        use[:, cells] += level * (np.searchsorted(edges, np.arange(ticks)) % 2)[:, None]


def _idle(rng: Rng, use: Floats) -> None:
    """Loaded, perhaps, and never used again."""
    use[rng.integers(min(len(use), 60))] += rng.random() < 0.3


_BEHAVIOURS: dict[Callable[[Rng, Floats], None], float] = {
    _timed: 0.34,
    _idle: 0.2,
    _wandering: 0.06,
    _untimed: 0.08,
    _scattered: 0.06,
    _hot: 0.06,
    _zipf: 0.06,
    _trickle: 0.08,
    _on_and_off: 0.06,
}


def _block(rng: Rng, ticks: int) -> Floats:
    use = np.zeros((ticks, int(_spread(rng, 1, 50))), np.float32)
    behaviours = list(_BEHAVIOURS)
    for _ in range(rng.choice([1, 2], p=[0.75, 0.25])):
        behaviours[rng.choice(len(behaviours), p=list(_BEHAVIOURS.values()))](rng, use)
    if rng.random() < 0.25:
        _trickle(rng, use)
    return use


def simulate(seed: int, ticks: int = 1500, cells: int = 200) -> Iterator[Observation]:
    """One program's observations."""
    rng = np.random.default_rng(seed)
    blocks: list[Floats] = []
    while sum(block.shape[1] for block in blocks) < cells:
        block = _block(rng, ticks)
        if rng.random() < 0.12:  # A change of phase: the memory gets another use.
            change = rng.integers(ticks)
            block[change:] = _block(rng, ticks)[change:, :1]
        blocks.append(block)
    use = np.hstack(blocks)[:, :cells]
    if rng.random() < 0.3:  # A collector or a snapshot that crosses everything else.
        _timed(rng, use[:, : rng.integers(cells // 3, cells)])
    if rng.random() < 0.15:  # One that comes only once, such as khugepaged's.
        width = rng.choice([1, 16])
        arrival = rng.integers(ticks) + np.arange(cells) // width * _spread(rng, 0.01, 0.6) * width
        use[np.minimum(arrival.astype(int), ticks - 1), np.arange(cells)] += 1
    # A pass over all of a cell is seen exactly once; other use is seen by chance.
    whole = np.where(rng.random(use.shape) < 0.93, np.minimum(np.floor(use), 1), 0)
    sampled = rng.binomial(
        SAMPLES_PER_TICK - 1, np.minimum((use - whole) / (SAMPLES_PER_TICK - 1), 1)
    )
    layout, tick_s = Cells.uniform(cells), rng.uniform(1, 1.1)
    times_s = np.arange(ticks) * tick_s + rng.uniform(0, 0.05, ticks)
    for time_s, accesses in zip(times_s, (whole + sampled).astype(np.float32), strict=True):
        yield Observation(float(time_s), tick_s, layout, accesses)
