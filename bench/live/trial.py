"""Carry out one plan, inside the guest."""

import os
import shutil
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil

from bench import kdamonds
from bench.live import meters, policies, tasks
from bench.live.results import Copy, Latency, Plan, Trial, family, is_judged, setting
from bench.workloads.instance import CGROUPS, DISK, Instance, Reply, sleep_until
from bench.workloads.script import REQUEST
from bench.workloads.services import EVERY_WORKLOAD
from testkit import guest

LOGS = Path("/run/logs")
# Copies start this far apart, so that the same job doesn't compete with itself for the CPUs.
STAGGER_S = 3.37
# Reading the size of zswap's pool is slow, so it is done at one sample in this many.
POOL_SAMPLES = 5

Copies = dict[tuple[str, str], Instance]
"""By workload and policy."""


def prepare_guest() -> None:
    """Make zswap the only place for swapped pages, so that memory.current counts them all."""
    guest.require_guest()
    # On a partition, Linux 6.12 sends whole huge pages past zswap. For a file it splits them.
    # The other half of the disk is for the copies' files.
    swap_to_file = f"""
        swapoff /dev/vda
        mkfs.ext4 -qF -m0 -O ^has_journal -T largefile4 -N 32768 -E nodiscard /dev/vda
        mkdir {DISK}; mount -o noinit_itable /dev/vda {DISK}; cd {DISK}; umask 077
        fallocate -l $(( $(blockdev --getsize64 /dev/vda) / 2 )) swap
        mkswap -q swap; swapon swap
    """
    subprocess.run(["sh", "-ec", swap_to_file], check=True)
    Path("/sys/module/zswap/parameters/max_pool_percent").write_text("60")
    # Copies then have the same layout, and the emulator translates their code only once.
    Path("/proc/sys/kernel/randomize_va_space").write_text("0")


def load_copies(plan: Plan) -> Copies:
    def load(name: str) -> Copies:
        workload, began_s = EVERY_WORKLOAD[name], time.monotonic()
        # This one pays for the page cache of the program's files, which no copy should.
        primer = Instance(f"{name}.primer", workload.program, workload.script(0, 120, 0.01))
        primer.play(-120, 120)
        primer.stop()
        script = workload.script(plan.seed, plan.duration_s)
        loaded = {
            (name, policy): Instance(f"{name}.{policy.rstrip('%')}", workload.program, script)
            for policy in plan.policies[name]
        }
        print(f"{plan.name}: {len(loaded)} of {name} took {time.monotonic() - began_s:.0f} s")
        return loaded

    copies = {key: one for name in plan.policies for key, one in load(name).items()}
    tasks.listen()
    for instance in copies.values():
        (instance.cgroup / "memory.zswap.writeback").write_text("0")
    return copies


class Agents:
    """Everything that acts on the copies."""

    def __init__(self, plan: Plan, copies: Copies) -> None:
        def of_family(name: str) -> list[tuple[Instance, str]]:
            return [(one, policy) for (_, policy), one in copies.items() if family(policy) == name]

        self._tasks: dict[str, list[int]] = defaultdict(list)
        self._services: dict[str, subprocess.Popen[bytes]] = {}
        # damond's polls hold DAMON's sysfs lock, so the peers go first.
        damos = of_family("damos")
        kdamonds.create(len(damos) + 1)
        for slot, (instance, policy) in enumerate(damos):
            self._tasks[policy].append(policies.start_damos(slot, instance, policy))
        self._kdamonds = meters.NewKdamonds()
        if targets := of_family("damond"):
            self._services["damond"] = policies.start_damond(len(damos), targets, plan.model, LOGS)
        if targets := of_family("senpai"):
            self._services["senpai"] = policies.start_senpai(targets)
        self._limiter = None
        if pairs := [
            (copies[workload, f"damond-{setting(policy)}"], follower)
            for (workload, policy), follower in copies.items()
            if family(policy) == "memory-high"
        ]:
            self._limiter = policies.MemoryHigh(pairs)
            self._limiter.start()
            assert self._limiter.native_id
            self._tasks["memory-high"].append(self._limiter.native_id)

    def check(self) -> None:
        """Call this every second."""
        self._kdamonds.cpu_s()
        for name, service in self._services.items():
            if service.poll() is not None:
                raise RuntimeError(f"{name} stopped with status {service.returncode}")

    def cpu_s(self) -> dict[str, float]:
        return (
            {name: sum(map(meters.task_cpu_s, pids)) for name, pids in self._tasks.items()}
            | {name: meters.cgroup_cpu_s(CGROUPS / name) for name in self._services}
            | {"damond-kdamond": self._kdamonds.cpu_s()}
        )

    def damond_rss_mib(self) -> float:
        daemon = self._services.get("damond")
        return psutil.Process(daemon.pid).memory_info().rss / meters.MIB if daemon else 0

    def stop(self) -> None:
        if self._limiter:
            self._limiter.finished.set()
        for service in self._services.values():
            service.terminate()
            service.wait()


def _latencies(replies: list[Reply]) -> dict[str, Latency]:
    by_kind = defaultdict(list)
    for reply in replies:
        for kind in {reply.kind, REQUEST if reply.kind == REQUEST else "job"}:
            by_kind[kind].append(reply.latency_s * 1000)
    return {
        kind: Latency(
            len(times), round(fmean(times), 2), *np.percentile(times, [50, 99]).round(2).tolist()
        )
        for kind, times in sorted(by_kind.items())
    }


class Player:
    """Plays one copy's script. All copies are measured over the same part of their scripts."""

    def __init__(self, plan: Plan, key: tuple[str, str], instance: Instance) -> None:
        self.plan, self.instance = plan, instance
        self.workload, self.policy = key
        self.sizes_mib: list[float] = []
        self._gaps_mib: list[float] = []

    def sample(self, pool_gap_ratio: float | None) -> None:
        self.sizes_mib.append(meters.memory_mib(self.instance.cgroup))
        if pool_gap_ratio is not None:
            self._gaps_mib.append(pool_gap_ratio * meters.pool_mib(self.instance.cgroup))

    def play(self, start_s: float) -> Copy:
        plan, instance = self.plan, self.instance
        turns = plan.policies[self.workload]
        start_s += STAGGER_S * ((turns.index(self.policy) + plan.seed) % len(turns))
        instance.play(start_s, plan.warmup_s)
        before = meters.Counters.read(instance)
        first_size, first_gap = len(self.sizes_mib), len(self._gaps_mib)
        instance.play(start_s, plan.duration_s)
        after = meters.Counters.read(instance)
        charged_mib, gaps_mib = (
            fmean(self.sizes_mib[first_size:]),
            fmean(self._gaps_mib[first_gap:]),
        )
        replies = [reply for reply in instance.every_reply(start_s) if reply.at_s >= plan.warmup_s]
        seconds = after.time_s - before.time_s
        delay_s = after.waits.swapin_delay_s - before.waits.swapin_delay_s
        return Copy(
            workload=self.workload,
            policy=self.policy,
            memory_mib=round(charged_mib + gaps_mib, 2),
            pool_gaps_mib=round(gaps_mib, 2),
            swapins=after.waits.swapins - before.waits.swapins,
            major_faults=after.waits.major_faults - before.waits.major_faults,
            pages_out=after.pages_out - before.pages_out,
            swapin_share=round(delay_s / seconds, 6),
            psi_share=round((after.stalled_s - before.stalled_s) / seconds, 6),
            cpu_s=round(after.cpu_s - before.cpu_s, 3),
            latency=_latencies(replies),
            late_s=round(max(reply.late_s for reply in replies), 3),
            answers_crc=instance.answers_crc,
        )


def _watch(agents: Agents, players: list[Player], until_s: float) -> None:
    while (now_s := time.monotonic()) < until_s:
        agents.check()
        gap_ratio = None if len(players[0].sizes_mib) % POOL_SAMPLES else meters.pool_gap_ratio()
        for player in players:
            player.sample(gap_ratio)
        sleep_until(min(now_s + 1, until_s))


def _keep_logs(players: list[Player], folder: Path) -> None:
    """damond's files, each copy's size in each second, and its last memory.stat."""
    LOGS.mkdir(exist_ok=True)
    for player in players:
        sizes = " ".join(f"{size_mib:.0f}" for size_mib in player.sizes_mib)
        stat = (player.instance.cgroup / "memory.stat").read_text()
        (LOGS / f"{player.instance.name}.txt").write_text(f"MiB {sizes}\n{stat}")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(LOGS, folder)


def run(plan: Plan, out: Path) -> Trial:
    prepare_guest()
    began_s = time.monotonic()
    copies = load_copies(plan)
    agents = Agents(plan, copies)
    players = [Player(plan, key, instance) for key, instance in copies.items()]
    start_s = time.monotonic()
    print(f"{plan.name}: {len(copies)} copies ready after {start_s - began_s:.0f} s")
    pool = ThreadPoolExecutor(len(players))
    playing = [pool.submit(player.play, start_s) for player in players]
    try:
        _watch(agents, players, start_s + plan.warmup_s)
        before = agents.cpu_s()
        psutil.cpu_percent()
        _watch(agents, players, start_s + plan.duration_s)
        cpu_s = {name: round(total - before[name], 2) for name, total in agents.cpu_s().items()}
        busy_share, rss_mib = psutil.cpu_percent() / 100, agents.damond_rss_mib()
        while not all(future.done() for future in playing):
            _watch(agents, players, time.monotonic() + 1)
    finally:
        agents.stop()
        _keep_logs(players, out / "logs" / plan.name)
    results = [future.result() for future in playing]
    # A checksum swaps everything in, which takes too long to do for the peers as well.
    checked = [copy for copy in results if copy.policy == "none" or is_judged(copy.policy)]
    checksums = pool.map(lambda copy: copies[copy.workload, copy.policy].checksum(), checked)
    for copy, checksum in zip(checked, checksums, strict=True):
        copy.checksum = checksum
    return Trial(plan, os.uname().release, results, cpu_s, round(rss_mib, 1), round(busy_share, 3))
