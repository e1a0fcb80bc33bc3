"""Filling in the daemon's status."""

import math
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import psutil
from msgspec.structs import replace

from damond.access.watcher import Watcher
from damond.api.status import HEAT_BINS, Cost, Heat, ModelHealth, State, TargetStatus, TierStatus
from damond.daemon.holds import MISSING_TICKS, STARVED
from damond.daemon.target import Target
from damond.memory.savings import Savings
from damond.units import format_size
from damond_policy.arrays import Bools, Floats
from damond_policy.durations import duration_text
from damond_policy.observation import MIN_BURST
from damond_policy.plan import Plan

COST_WINDOW_S = 10.0


def _heat(accessed: Bools, p_hot: Floats, far: Floats | Bools) -> Heat:
    bins = min(len(p_hot), HEAT_BINS)
    edges = np.arange(bins + 1) * len(p_hot) // bins
    sums = np.add.reduceat(np.array([accessed, p_hot, far], float), edges[:-1], axis=1)
    means = (sums / (edges[1:] - edges[:-1])).round(3).tolist()
    return Heat(accessed=means[0], p_hot=means[1], far=means[2])


def _holds(target: Target, plan: Plan) -> tuple[float, list[str]]:
    """How much of the target may not be paged out now, and why."""
    held = {} if target.config.dry_run else target.holds.by_space
    reasons, held_bytes = sorted(set(held.values())), plan.held_bytes
    if target.observation and held:
        held_bytes += target.observation.own_bytes @ np.isin(plan.cells.space, list(held))
    if plan.held_bytes:
        size, wait = format_size(plan.held_bytes), duration_text(math.ceil(plan.hold_s))
        reasons.append(f"stalls have passed the budget, so {size} stays in RAM for another {wait}")
    return held_bytes, reasons


def _state(target: Target, watching: bool, disturbs: bool) -> tuple[State, str | None]:
    """The controls' states are laid over these when the status is asked for."""
    problem, seen = target.found.problem, target.observation
    if not target.found.objects:
        return "waiting", problem or "no process matches"
    if not watching or target.plan is None or seen is None:
        return "waiting", problem or "no memory that can be moved has been found yet"
    if disturbs and target.config.dry_run and not target.services.asked_for_faults:
        return "waiting", 'without DAMON, a dry run sees no accesses unless watch = "faults"'
    held_bytes, reasons = _holds(target, target.plan)
    why = "; ".join(filter(None, [*reasons, STARVED * target.services.cpu.short, problem])) or None
    if held_bytes > seen.own_bytes.sum() / 2:
        return "held", why
    if target.plan.time_s < target.config.settings.warmup_s:
        return "warming_up", why
    if target.holds.missing_ticks:
        return "held", MISSING_TICKS
    return "active", why


def _tiers(target: Target, savings: Savings) -> list[TierStatus]:
    ladder, terms, settings = target.tracker.ladder, target.terms(), target.config.settings
    placement = target.engine.planner.decider.placement
    dearness, least_idle_s = placement.dearness(terms), placement.least_idle_s(terms, settings)
    # What the kernel put in a tier that isn't named counts for the one that is.
    disk_bytes = savings.far_bytes * ladder.has("disk")
    if ladder.has("zswap") or ladder.has("zram"):
        disk_bytes = max(disk_bytes - savings.compressed_bytes, 0)
    sizes = {"numa": savings.node_bytes, "disk": disk_bytes}
    return [
        TierStatus(
            name=each.name,
            far_bytes=sizes.get(each.name, savings.far_bytes - disk_bytes),
            pool_bytes=savings.pool_bytes if ladder.tiers[rung] is ladder.swap else 0,
            page_cost_s=float(dearness[rung] * settings.page_cost_s),
            fetch_bytes_per_s=None if math.isinf(speed := each.fetch_bytes_per_s) else speed,
            least_idle_s=float(max(least_idle_s[rung], each.least_idle_s)),
            why="; ".join(sorted(set(ladder.closed[rung].values()))) or None,
        )
        for rung, each in enumerate(terms)
    ]


def describe(target: Target, watcher: Watcher) -> TargetStatus:
    """A target as of its last tick."""
    watching = target.name in watcher.layout.targets
    config, tracker, found = target.config, target.tracker, target.found
    state, why = _state(target, watching, watcher.source.disturbs)
    seen, plan = target.observation, target.plan if watching else None
    heat, savings = Heat(), Savings() if config.dry_run else tracker.savings
    far_bytes, tiers = savings.far_bytes + savings.node_bytes, _tiers(target, savings)
    if seen and plan:
        far = seen.feedback.far_share if seen.feedback else target.engine.planner.simulated_tier.far
        heat = _heat(seen.accesses >= MIN_BURST, plan.p_hot, far)
        if config.dry_run:
            far_bytes = int(far @ seen.own_bytes)
            sizes = np.bincount(plan.tier, far * seen.own_bytes, len(tiers))
            tiers = [replace(one, far_bytes=int(n)) for one, n in zip(tiers, sizes, strict=False)]
    return TargetStatus(
        name=config.name,
        state=state,
        why=why,
        labels=dict(config.labels),
        dry_run=config.dry_run,
        pids=list(found.tracked),
        cells=len(plan.cells) if plan else 0,
        watched_bytes=found.watched_bytes,
        far_bytes=far_bytes,
        pool_bytes=None if config.dry_run else savings.pool_bytes,
        saved_bytes=max(savings.far_bytes + savings.node_bytes - savings.pool_bytes, 0),
        skipped_bytes=found.skipped_bytes + Counter(incompressible=tracker.incompressible_bytes),
        held_bytes=int(plan.held_bytes) if plan else 0,
        hold_s=plan.hold_s if plan else 0.0,
        stall_share=target.stalls.share if seen and seen.feedback else None,
        stall_budget_share=config.settings.stall_share,
        save_share=config.settings.save_share,
        stall_s_total=target.stalls.total_s,
        paged_out_bytes_total=tracker.moved_bytes["pageout"] + tracker.moved_bytes["reclaim"],
        aged_bytes_total=tracker.moved_bytes["reclaim"],
        ageing_held="; ".join(tracker.reclaim.hold_reasons) or None,
        file_cache_dropped_bytes_total=tracker.moved_bytes["uncache"],
        prefetched_bytes_total=tracker.moved_bytes["prefetch"],
        prefetch_hit_bytes_total=tracker.hit_bytes,
        refaulted_bytes_total=tracker.refaulted_bytes,
        burst_bytes_total=target.bursts.fetched_bytes,
        slow_read_bytes_total=tracker.slow_read_bytes,
        tiers=tiers,
        model=ModelHealth(name=str(config.model or "embedded"), **vars(target.engine.health)),
        heat=heat,
    )


class CostMeter:
    """The daemon's and its kdamond's use of the machine."""

    def __init__(self) -> None:
        self._self = psutil.Process()
        self._began = (time.monotonic(), time.process_time())
        self._kdamond: tuple[int | None, float] = (None, 0.0)
        self._shares: tuple[float, float | None] = (0.0, None)

    def read(self, tick_s: float, kdamond_pid: int | None) -> Cost:
        now_s, cpu_s = time.monotonic(), time.process_time()
        if (elapsed_s := now_s - self._began[0]) >= COST_WINDOW_S:
            kdamond_s = self._kdamond_used_s(kdamond_pid)
            kdamond_share = None if kdamond_s is None else kdamond_s / elapsed_s
            self._shares = ((cpu_s - self._began[1]) / elapsed_s, kdamond_share)
            self._began = (now_s, cpu_s)
        return Cost(
            rss_bytes=self._self.memory_info().rss,
            cpu_s_total=cpu_s,
            cpu_share=self._shares[0],
            kdamond_cpu_share=self._shares[1],
            tick_s=tick_s,
        )

    def _kdamond_used_s(self, pid: int | None) -> float | None:
        """Its CPU time since the last call. Each new layout has a new kernel thread."""
        with suppress(psutil.Error):
            if pid is not None:
                old_pid, old_s = self._kdamond
                self._kdamond = (pid, total_s := psutil.Process(pid).cpu_times().system)
                return total_s - (old_s if pid == old_pid else 0)
        return None
