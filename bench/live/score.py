"""damond against the best that its peers achieve with the same memory."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from statistics import geometric_mean

from bench.live.results import Copy, Trial, family

MAX_RATIO = 20

Point = tuple[float, float]
"""Memory and swap-ins."""


def best_at(points: list[Point], memory: float) -> float:
    """The fewest swap-ins within `memory`, of any one peer or any mix of two.

    Where no peer got so small, the smallest one stands in, which favours the peers.
    """
    below = [point for point in points if point[0] <= memory] or [min(points)]
    above = [point for point in points if point[0] > memory]
    mixes = [
        low + (high - low) * (memory - small) / (large - small)
        for (small, low), (large, high) in product(below, above)
        if small <= memory
    ]
    return min([swapins for _, swapins in below] + mixes)


@dataclass(frozen=True)
class Score:
    """One damond copy in one trial."""

    seed: int
    copy: Copy
    saved_share: float
    peer_swapins: float
    intact: bool

    @property
    def ratio(self) -> float:
        return max(self.peer_swapins, 1) / max(self.copy.swapins, 1)


def scores(trials: list[Trial]) -> list[Score]:
    found = []
    for trial, workload in ((t, workload) for t in trials for workload in t.plan.workloads):
        copies = {copy.policy: copy for copy in trial.copies if copy.workload == workload}
        peers = [(c.memory_mib, c.swapins) for c in copies.values() if family(c.policy) != "damond"]
        alone = copies["none"]
        found += [
            Score(
                trial.plan.seed,
                copy,
                1 - copy.memory_mib / alone.memory_mib,
                best_at(list(peers), copy.memory_mib),
                (copy.checksum, copy.answers_crc) == (alone.checksum, alone.answers_crc),
            )
            for copy in map(copies.__getitem__, trial.plan.damond_policies)
        ]
    return found


def mean_ratio(some: Iterable[Score]) -> float:
    return geometric_mean(min(score.ratio, MAX_RATIO) for score in some)


def mean_ratio_by_seed(some: Iterable[Score]) -> list[float]:
    by_seed = defaultdict(list)
    for score in some:
        by_seed[score.seed].append(score)
    return [mean_ratio(group) for group in by_seed.values()]


def by_workload_and_policy(trials: list[Trial]) -> dict[str, dict[str, list[Copy]]]:
    """Each list has one copy for each seed."""
    grouped: dict[str, dict[str, list[Copy]]] = defaultdict(lambda: defaultdict(list))
    for trial in sorted(trials, key=lambda trial: trial.plan.copy_mib):
        for copy in trial.copies:
            grouped[copy.workload][copy.policy].append(copy)
    return grouped
