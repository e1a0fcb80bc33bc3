"""Workloads that show what one tier does. They are not in the corpus."""

import sys

from bench.workloads.assets import PROGRAMS, TEXT
from bench.workloads.catalogue import REDIS, Program, Workload, load_redis
from bench.workloads.script import Script

SCANNER = Program(
    (sys.executable, "-S", str(PROGRAMS / "scanner.py"), str(TEXT)), slow_reads="slow"
)
# Time for the slowest job to end, and for its memory to go back to the disk.
BURST_REST_S = 16
BURST_MEAN_WAIT_S = 14
# A policy that only reacts could gain nothing from a job that read its data once.
PASSES = 4


def redis_bursts(script: Script) -> None:
    sets = load_redis(script, sessions=2, ordered=32, scattered=32)
    script.requests(lambda _: f"FCALL serve {sets['sessions']} {script.nonce()}")
    now_s = 0.0
    while now_s < script.duration_s:
        jobs = [
            ("in-order", f"FCALL report {sets['ordered']}"),
            ("scattered", f"FCALL shuffle {sets['scattered']} {script.nonce()}"),
        ]
        for kind, command in script.random.sample(jobs, len(jobs)):
            now_s += BURST_REST_S + script.random.expovariate(1 / BURST_MEAN_WAIT_S)
            script.at(now_s, kind, command)


def scanner_cron(script: Script) -> None:
    sizes_mib = {"front": 4, "a": 12, "dormant": 32, "b": 16, "c": 16, "d": 24}
    script.setup += [f"load {name} {script.mib(size)}" for name, size in sizes_mib.items()]
    script.requests(lambda _: f"scan front {script.nonce()}")
    for name, period_s, jitter_s in (("a", 30, 0), ("b", 45, 0), ("c", 60, 3), ("d", 80, 0)):
        for start_s in script.times(period_s, jitter_s=jitter_s):
            for second in range(PASSES):
                script.at(start_s + second, "scan", f"scan {name} {script.nonce()}")


FOR_TIERS = {
    workload.name: workload
    for workload in (
        Workload(REDIS, redis_bursts, recurring=False),
        Workload(SCANNER, scanner_cron, recurring=True, guest_mib=120),
    )
}
