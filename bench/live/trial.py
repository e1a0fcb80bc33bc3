"""Carry out one plan, inside the guest."""

import math
import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil

from bench import kdamonds
from bench.live import meters, policies, tasks
from bench.live.results import EVICTED, Copy, Job, Latency, Plan, Trial, family, is_judged, setting
from bench.live.tiers import TIERS, Tier
from bench.workloads.instance import CGROUPS, DISK, Instance, Reply, sleep_until
from bench.workloads.script import REQUEST
from bench.workloads.services import EVERY_WORKLOAD
from testkit import guest

LOGS = Path("/run/logs")
# Copies start this far apart, so that the same job doesn't compete with itself for the CPUs.
STAGGER_S = 3.37

Copies = dict[tuple[str, str], Instance]
"""By workload and policy."""


def prepare_guest(plan: Plan) -> AbstractContextManager[object]:
    """Within this context, the plan's tier is the only place for pages to go."""
    guest.require_guest()
    disk_for_files = f"""
        swapoff /dev/vda
        mkfs.ext4 -qF -m0 -O ^has_journal -T largefile4 -N 32768 -E nodiscard /dev/vda
        mkdir {DISK}; mount -o noinit_itable /dev/vda {DISK}
    """
    subprocess.run(["sh", "-ec", disk_for_files], check=True)
    # Copies then have the same layout, and the emulator translates their code only once.
    Path("/proc/sys/kernel/randomize_va_space").write_text("0")
    return TIERS[plan.tier].set_up(plan)


def load_copies(plan: Plan) -> Copies:
    tier = TIERS[plan.tier]

    def load(name: str) -> Copies:
        workload, began_s = EVERY_WORKLOAD[name], time.monotonic()
        # This one pays for the page cache of the program's files, which no copy should.
        primer = Instance(f"{name}.primer", workload.program, workload.script(0, 120, 0.01))
        primer.play(-120, 120)
        primer.stop()
        script = workload.script(plan.seed, plan.duration_s)
        loaded = {}
        for policy in plan.policies[name]:
            tier.before_start(policy)
            loaded[name, policy] = Instance(
                f"{name}.{policy.rstrip('%')}", workload.program, script
            )
        print(f"{plan.name}: {len(loaded)} of {name} took {time.monotonic() - began_s:.0f} s")
        return loaded

    copies = {key: one for name in plan.policies for key, one in load(name).items()}
    tasks.listen()
    for (_, policy), instance in copies.items():
        tier.after_load(instance, policy)
    return copies


class Agents:
    """Everything that acts on the copies."""

    def __init__(self, plan: Plan, copies: Copies) -> None:
        def of_family(name: str) -> list[tuple[Instance, str]]:
            return [(one, policy) for (_, policy), one in copies.items() if family(policy) == name]

        tier = TIERS[plan.tier]
        chores: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._tasks: dict[str, list[int]] = defaultdict(list)
        self._services: dict[str, subprocess.Popen[bytes]] = {}
        # damond's polls hold DAMON's sysfs lock, so the peers go first.
        damos = of_family("damos")
        kdamonds.create(len(damos) + 1)
        for slot, (instance, policy) in enumerate(damos):
            settings = tier.damos(instance, policy)
            self._tasks[policy].append(kdamonds.start(slot, instance.process.pid, settings))
            if tier.has_disk:
                chores[policy].append(policies.drop_written(instance.cgroup))
        self._kdamonds = meters.NewKdamonds()
        if targets := of_family("damond"):
            self._services["damond"] = policies.start_damond(
                len(damos), targets, plan.model, LOGS, tier.damond_tiers, tier.damond_watch
            )
        if targets := of_family("senpai"):
            self._services["senpai"] = policies.start_senpai(targets)
        for (workload, policy), follower in copies.items():
            if family(policy) == tier.follower:
                leader = copies[workload, f"damond-{setting(policy)}"].cgroup
                hold = partial(tier.hold, follower.cgroup)
                chores[tier.follower].append(policies.follow(leader, tier.size_mib, hold))
        self._threads = {name: policies.Chores(some) for name, some in chores.items()}
        for name, thread in self._threads.items():
            thread.start()
            assert thread.native_id
            self._tasks[name].append(thread.native_id)

    def check(self) -> None:
        """Call this every second."""
        self._kdamonds.cpu_s()
        for name, service in self._services.items():
            if service.poll() is not None:
                raise RuntimeError(f"{name} stopped with status {service.returncode}")
        for name, thread in self._threads.items():
            if not thread.is_alive():
                raise RuntimeError(f"the thread that serves {name} failed")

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
        for thread in self._threads.values():
            thread.finished.set()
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
        self.plan, self.instance, self._tier = plan, instance, TIERS[plan.tier]
        self.workload, self.policy = key
        self.sizes_mib: list[float] = []
        self.gaps_mib: list[float] = []

    def _play_to(self, start_s: float, until_s: float) -> list[Job]:
        """Where there is a disk, stop around each job to see how much it brought back."""
        instance, jobs = self.instance, []
        for step in instance.script.steps[len(instance.replies) :] if self._tier.has_disk else []:
            if step.kind != REQUEST and step.at_s < until_s:
                instance.play(start_s, step.at_s)
                out_mib = meters.swapped_out_mib(instance.cgroup)
                instance.play(start_s, math.nextafter(step.at_s, math.inf))
                back_mib = max(0, out_mib - meters.swapped_out_mib(instance.cgroup))
                ms = instance.replies[-1].latency_s * 1000
                jobs.append(Job(round(step.at_s, 2), step.kind, round(ms, 2), round(back_mib, 2)))
                self._evict_if_due()
        instance.play(start_s, until_s)
        return jobs

    def _evict_if_due(self) -> None:
        if self.policy == EVICTED:
            policies.evict(self.instance.cgroup)

    def play(self, start_s: float) -> Copy:
        plan, instance = self.plan, self.instance
        turns = plan.policies[self.workload]
        start_s += STAGGER_S * ((turns.index(self.policy) + plan.seed) % len(turns))
        self._evict_if_due()
        self._play_to(start_s, plan.warmup_s)
        before = meters.Counters.read(instance)
        first_size, first_gap = len(self.sizes_mib), len(self.gaps_mib)
        jobs = self._play_to(start_s, plan.duration_s)
        after = meters.Counters.read(instance)
        charged_mib, gaps_mib = (
            fmean(self.sizes_mib[first_size:]),
            fmean(self.gaps_mib[first_gap:]),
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
            jobs=jobs,
            slow_reads=after.slow_reads - before.slow_reads,
        )


def _watch(tier: Tier, agents: Agents, players: list[Player], until_s: float) -> None:
    cgroups = [player.instance.cgroup for player in players]
    while (now_s := time.monotonic()) < until_s:
        agents.check()
        if not len(players[0].sizes_mib) % tier.pool_samples:
            for player, size_mib in zip(players, tier.uncharged_mib(cgroups), strict=True):
                player.gaps_mib.append(size_mib)
        for player, cgroup in zip(players, cgroups, strict=True):
            player.sizes_mib.append(tier.size_mib(cgroup))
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
    with prepare_guest(plan), ExitStack() as stack:
        began_s = time.monotonic()
        copies = load_copies(plan)
        for instance in copies.values():
            stack.callback(instance.stop)  # Or swapoff would read them all back.
        return _measure(plan, copies, began_s, out)


def _measure(plan: Plan, copies: Copies, began_s: float, out: Path) -> Trial:
    agents = Agents(plan, copies)
    players = [Player(plan, key, instance) for key, instance in copies.items()]
    watch = partial(_watch, TIERS[plan.tier], agents, players)
    start_s = time.monotonic()
    print(f"{plan.name}: {len(copies)} copies ready after {start_s - began_s:.0f} s")
    pool = ThreadPoolExecutor(len(players))
    playing = [pool.submit(player.play, start_s) for player in players]
    try:
        watch(start_s + plan.warmup_s)
        before = agents.cpu_s()
        psutil.cpu_percent()
        watch(start_s + plan.duration_s)
        cpu_s = {name: round(total - before[name], 2) for name, total in agents.cpu_s().items()}
        busy_share, rss_mib = psutil.cpu_percent() / 100, agents.damond_rss_mib()
        while not all(future.done() for future in playing):
            watch(time.monotonic() + 1)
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
