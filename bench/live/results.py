"""What one guest is asked to do, and what it measured, as stored in bench/results/."""

import sys
from pathlib import Path

import msgspec
from msgspec import Struct

VERSION = 2
DRY_RUN = "damond-dry"
EVICTED = "evicted"
USUAL_TIER = "zswap"


class Plan(Struct, frozen=True):
    name: str
    policies: dict[str, list[str]]
    """By workload, which runs once under each."""
    seed: int
    warmup_s: float
    measure_s: float
    model: str | None = None
    tier: str = USUAL_TIER
    clock: str = "real"

    @property
    def duration_s(self) -> float:
        return self.warmup_s + self.measure_s


class Latency(Struct):
    count: int
    mean_ms: float
    median_ms: float
    p99_ms: float


class Job(Struct):
    at_s: float
    kind: str
    ms: float
    from_swap_mib: float
    """What was out of RAM when it began and in RAM when it ended, whoever fetched it."""


class Copy(Struct, kw_only=True):
    """One workload under one policy, after the warm-up."""

    workload: str
    policy: str
    memory_mib: float
    """With `pool_gaps_mib`, which memory.current leaves out. With a slow node, the fast part."""
    pool_gaps_mib: float
    """The gaps in zswap's pool, or all that zram holds."""
    swapins: int
    major_faults: int
    pages_out: int
    swapin_share: float
    psi_share: float
    cpu_s: float
    latency: dict[str, Latency]
    """By kind of step, and for all but requests together as `job`."""
    late_s: float
    answers_crc: int
    checksum: str | None = None
    jobs: list[Job] = []
    """Only where there is a disk."""
    slow_reads: int = 0

    @property
    def stall_share(self) -> float:
        """PSI misses some swap-ins, and their delay misses reclaim."""
        return max(self.swapin_share, self.psi_share)


class Trial(Struct):
    plan: Plan
    kernel: str
    copies: list[Copy]
    agent_cpu_s: dict[str, float]
    """Outside the copies: by DAMOS policy, and for senpai, memory-high, damond, damond-kdamond."""
    damond_rss_mib: float
    guest_busy_share: float
    version: int = VERSION

    def save(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")


def family(policy: str) -> str:
    return "memory-high" if policy.startswith("memory-high") else policy.partition("-")[0]


def setting(policy: str) -> str:
    """`40%` for `damond-40%`. A peer that is matched to a damond policy has the same one."""
    return policy.removeprefix(family(policy)).removeprefix("-")


def is_judged(policy: str) -> bool:
    return family(policy) == "damond" and policy != DRY_RUN


def by_tier(trials: list[Trial]) -> dict[str, list[Trial]]:
    """The usual tier comes first."""
    tiers = sorted({trial.plan.tier for trial in trials}, key=lambda one: (one != USUAL_TIER, one))
    return {tier: [trial for trial in trials if trial.plan.tier == tier] for tier in tiers}


def load(folder: Path) -> list[Trial]:
    trials = []
    for path in sorted(folder.glob("live-*.json")):
        stored = msgspec.json.decode(path.read_bytes())
        if stored["version"] == VERSION:
            trials.append(msgspec.convert(stored, Trial))
        else:
            print(f"Left out {path.name}, which was measured by another method.", file=sys.stderr)
    return trials
