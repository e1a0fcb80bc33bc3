"""What one guest is asked to do, and what it measured, as stored in bench/results/."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct


class Plan(Struct, frozen=True):
    """Every workload runs once under every policy.

    A policy is `none`, `damos-<age>s`, `senpai`, `damond-<share>%`, `damond-default` or
    `memory-high`, which follows the first damond policy.
    """

    name: str
    workloads: list[str]
    policies: list[str]
    seed: int
    warmup_s: float
    measure_s: float
    copy_mib: int = 160
    model: str | None = None

    @property
    def duration_s(self) -> float:
        return self.warmup_s + self.measure_s

    @property
    def damond_policies(self) -> list[str]:
        return [policy for policy in self.policies if family(policy) == "damond"]


class Latency(Struct):
    count: int
    median_ms: float
    p99_ms: float


class Copy(Struct):
    """One workload under one policy, after the warm-up."""

    workload: str
    policy: str
    memory_mib: float
    swapins: int
    pages_out: int
    psi_share: float
    cpu_s: float
    latency: dict[str, Latency]
    """By kind of step, and for all but requests together as `job`."""
    late_s: float
    answers_crc: int
    checksum: str | None = None


class Trial(Struct):
    plan: Plan
    kernel: str
    copies: list[Copy]
    agent_cpu_s: dict[str, float]
    """Outside the copies: by DAMOS policy, and for senpai, memory-high, damond, damond-kdamond."""
    damond_rss_mib: float
    guest_busy_share: float
    version: Literal[1] = 1

    def save(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")


def family(policy: str) -> str:
    return policy if policy == "memory-high" else policy.partition("-")[0]


def load(folder: Path) -> list[Trial]:
    paths = sorted(folder.glob("live-*.json"))
    return [msgspec.json.decode(path.read_bytes(), type=Trial) for path in paths]
