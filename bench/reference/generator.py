"""The study's synthetic workloads: 96 regions in blocks of four, each block of one kind."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.cells import Cells
from damond_policy.observation import Observation

REGIONS, BLOCK, TICKS = 96, 4, 3000
REGION_BYTES = 1 << 20
CHANGE_TICK, CHANGE_SHARE = 2100, 0.4
KINDS = ("periodic", "hot", "cold", "bursty", "scan")
WORKLOADS = {
    "mixed": (0.35, 0.15, 0.25, 0.25, 0.0),
    "jvm": (0.7, 0.1, 0.1, 0.1, 0.0),
    "analytics": (0.1, 0.25, 0.15, 0.1, 0.4),
}


@dataclass(frozen=True)
class Generated:
    """Tables with a row for each tick and a column for each region."""

    accesses: Floats
    kinds: Ints

    def observations(self, ticks: int = TICKS) -> Iterator[Observation]:
        cells = Cells.uniform(REGIONS, REGION_BYTES)
        for tick, accesses in enumerate(self.accesses[:ticks]):
            yield Observation(float(tick), 1.0, cells, accesses)


def _rates(rng: np.random.Generator, kind: str, regions: Ints) -> Floats:
    """The mean accesses of one block's regions in each tick."""
    tick = np.arange(TICKS)[:, None]
    if kind == "periodic":
        period = rng.integers(15, 61, BLOCK)
        return 6.0 * ((tick + rng.integers(period)) % period < 3)
    if kind == "scan":
        scanned: Floats = 6.0 * ((tick - 2 * regions) % 240 < 2)
        return scanned
    if kind == "bursty":
        stays = rng.geometric([0.025, 0.2], (BLOCK, TICKS // 2, 2)).reshape(BLOCK, -1)
        return 5.0 * np.hstack([each.cumsum().searchsorted(tick, "right") % 2 for each in stays])
    return np.ones((TICKS, 1)) * (rng.uniform(0.6, 8, BLOCK) if kind == "hot" else 0.01)


def generate(workload: str, seed: int) -> Generated:
    rng = np.random.default_rng([seed, list(WORKLOADS).index(workload)])
    rates, kinds = np.zeros((TICKS, REGIONS)), np.zeros((TICKS, REGIONS), int)
    for regions in np.arange(REGIONS).reshape(-1, BLOCK):
        for start in (0, CHANGE_TICK) if rng.random() < CHANGE_SHARE else (0,):
            kind = rng.choice(len(KINDS), p=WORKLOADS[workload])
            rates[start:, regions] = _rates(rng, KINDS[kind], regions)[start:]
            kinds[start:, regions] = kind
    return Generated(rng.poisson(rates).astype(np.float32), kinds)
