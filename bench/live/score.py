"""damond against the best that its peers achieve with the same memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from statistics import geometric_mean

from bench.live.results import EVICTED, Copy, Job, Trial, family, is_judged

MAX_RATIO = 50
# The evicted copy also has the keys on disk, which are some hundredths of what a job reads.
LIKE_SHARE = 0.9

Point = tuple[float, float]
"""Memory, and a cost such as swap-ins."""
Cost = Callable[[Copy], float]


def best_at(points: list[Point], memory: float) -> float:
    """The least cost within `memory`, of any one peer or any mix of two.

    Where no peer got so small, the smallest one stands in, which favours the peers.
    """
    below = [point for point in points if point[0] <= memory] or [min(points)]
    above = [point for point in points if point[0] > memory]
    mixes = [
        low + (high - low) * (memory - small) / (large - small)
        for (small, low), (large, high) in product(below, above)
        if small <= memory
    ]
    return min([cost for _, cost in below] + mixes)


@dataclass(frozen=True)
class Score:
    """One damond copy, with the copies of its workload that ran in the same guest."""

    seed: int
    copy: Copy
    others: dict[str, Copy]

    @property
    def alone(self) -> Copy:
        return self.others["none"]

    def freed_mib(self, copy: Copy) -> float:
        return self.alone.memory_mib - copy.memory_mib

    @property
    def saved_share(self) -> float:
        return self.freed_mib(self.copy) / self.alone.memory_mib

    @property
    def intact(self) -> bool:
        return len({(copy.checksum, copy.answers_crc) for copy in (self.copy, self.alone)}) == 1

    def best_peer(self, cost: Cost) -> float:
        points = [(peer.memory_mib, cost(peer)) for peer in self.others.values()]
        return best_at(points, self.copy.memory_mib)

    def ratio(self, cost: Cost) -> float:
        return min(max(self.best_peer(cost), 1) / max(cost(self.copy), 1), MAX_RATIO)

    def job_pairs(self, kind: str) -> list[tuple[Job, Job]]:
        """Each job of a kind, in this copy and in the evicted one."""
        pairs = zip(self.copy.jobs, self.others[EVICTED].jobs, strict=True)
        return [pair for pair in pairs if pair[0].kind == kind]


def alike(pairs: list[tuple[Job, Job]]) -> list[tuple[Job, Job]]:
    """A job whose memory damond had kept in RAM says nothing about how fast it fetches."""
    return [
        (own, peer)
        for own, peer in pairs
        if own.from_swap_mib >= LIKE_SHARE * peer.from_swap_mib > 0
    ]


def times_quicker(pairs: list[tuple[Job, Job]]) -> float:
    """Of the total times, so that one slow job is not hidden."""
    return sum(peer.ms for _, peer in pairs) / sum(own.ms for own, _ in pairs)


def scores(trials: list[Trial]) -> list[Score]:
    return [
        Score(
            trial.plan.seed,
            copy,
            {
                other.policy: other
                for other in trial.copies
                if other.workload == copy.workload and family(other.policy) != "damond"
            },
        )
        for trial in trials
        for copy in trial.copies
        if is_judged(copy.policy)
    ]


def mean_ratio(some: Iterable[Score], cost: Cost) -> float:
    """Each workload counts once, however often it ran."""
    by_workload = defaultdict(list)
    for score in some:
        by_workload[score.copy.workload].append(score.ratio(cost))
    return geometric_mean(map(geometric_mean, by_workload.values()))


def by_workload_and_policy(trials: list[Trial]) -> dict[str, dict[str, list[Copy]]]:
    """Each list has one copy for each guest that ran it."""
    grouped: dict[str, dict[str, list[Copy]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        for copy in trial.copies:
            grouped[copy.workload][copy.policy].append(copy)
    return grouped
