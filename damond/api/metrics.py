"""The status as Prometheus metrics."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from damond.api.status import State, Status

# Name after `damond_`: the attribute that it reports, and its help. `_total` makes a counter.
DAEMON_METRICS = {
    "last_tick_timestamp_seconds": ("unix_time_s", "When the loop last finished a tick."),
    "paused": ("paused", "Whether the whole daemon is paused."),
    "ticks_total": ("ticks_total", "Ticks done."),
    "missed_ticks_total": ("missed_ticks_total", "Ticks that gave no data."),
    "tick_seconds": ("cost.tick_s", "How long the last tick's work took."),
    "resident_memory_bytes": ("cost.rss_bytes", "The daemon's own memory."),
    "cpu_seconds_total": ("cost.cpu_s_total", "The daemon's own CPU time."),
    "kdamond_cpu_ratio": ("cost.kdamond_cpu_share", "The share of a core that DAMON takes."),
    "cell_budget": ("cell_budget", "Cells that all targets share."),
    "disk_written_bytes": ("disk_written_bytes", "Written to disk swap in the last day."),
    "disk_write_limit_bytes": ("disk_bytes_per_day", "What may be written in a day."),
}
TARGET_METRICS = {
    "dry_run": ("dry_run", "Whether decisions are only logged."),
    "cells": ("cells", "Cells in use."),
    "watched_bytes": ("watched_bytes", "Memory that could be moved, resident or not."),
    "far_bytes": ("far_bytes", "Memory paged out."),
    "pool_bytes": ("pool_bytes", "What paged-out memory takes in zswap or zram."),
    "saved_bytes": ("saved_bytes", "RAM freed, net of the pool."),
    "held_bytes": ("held_bytes", "Idle memory that the stall budget keeps in RAM."),
    "hold_seconds": ("hold_s", "The time until the last of that may leave."),
    "stall_ratio": ("stall_share", "The recent share of time lost to memory stalls."),
    "stall_budget_ratio": ("stall_budget_share", "The share of time that may be lost."),
    "stall_seconds_total": ("stall_s_total", "Time lost to memory stalls."),
    "paged_out_bytes_total": ("paged_out_bytes_total", "Memory paged out."),
    "aged_bytes_total": ("aged_bytes_total", "Paged-out memory that the kernel chose."),
    "file_cache_dropped_bytes_total": ("file_cache_dropped_bytes_total", "Page cache reclaimed."),
    "prefetched_bytes_total": ("prefetched_bytes_total", "Memory prefetched."),
    "prefetch_hit_bytes_total": ("prefetch_hit_bytes_total", "Prefetched memory then used."),
    "refaulted_bytes_total": ("refaulted_bytes_total", "Memory that the target faulted back."),
    "burst_bytes_total": ("burst_bytes_total", "Memory fetched from disk ahead of bursts."),
    "slow_read_bytes_total": ("slow_read_bytes_total", "Estimated reads from a slow node."),
    "model_auc": ("model.auc", "The model's live AUC."),
    "idle_age_auc": ("model.idle_age_auc", "The live AUC of idle age."),
    "model_calibration_error": ("model.calibration_error", "The model's calibration error."),
    "model_fallback": ("model.by_idle_age", "Whether idle age decides in the model's place."),
}
TIER_METRICS = {
    "tier_far_bytes": ("far_bytes", "Memory in a tier."),
    "tier_pool_bytes": ("pool_bytes", "The RAM that it takes there."),
    "tier_page_cost_seconds": ("page_cost_s", "The stall for each 4 KiB that is refaulted."),
    "tier_fetch_bytes_per_second": ("fetch_bytes_per_s", "How fast prefetches arrive."),
    "tier_least_idle_seconds": ("least_idle_s", "The expected idle time that it asks for."),
    "tier_held": ("held", "Whether it can't take pages now."),
}


def _family(name: str, text: str, samples: Iterable[tuple[dict[str, str], float | None]]) -> Metric:
    """Targets differ in their labels. What isn't measured is left out."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"damond_{name}", text)
    for labels, value in samples:
        if value is not None:
            family.add_sample(f"damond_{name}", labels, value)
    return family


class _Snapshot(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        targets = [({**each.labels, "target": each.name}, each) for each in status.targets]
        tiers = [(own | {"tier": tier.name}, tier) for own, each in targets for tier in each.tiers]
        yield _family("problems", "Problems in `status`.", [({}, len(status.problems))])
        groups: list[tuple[dict[str, tuple[str, str]], Sequence[tuple[dict[str, str], object]]]]
        groups = [
            (DAEMON_METRICS, [({}, status)]),
            (TARGET_METRICS, targets),
            (TIER_METRICS, tiers),
        ]
        for metrics, subjects in groups:
            for name, (attribute, text) in metrics.items():
                read = attrgetter(attribute)
                yield _family(name, text, ((own, read(each)) for own, each in subjects))
        states = (
            (own | {"state": state}, each.state == state)
            for own, each in targets
            for state in get_args(State)
        )
        yield _family("state", "1 for the state that the target is in.", states)
        skipped = (
            (own | {"cause": cause}, size)
            for own, each in targets
            for cause, size in each.skipped_bytes.items()
        )
        yield _family("skipped_bytes", "Memory that can't be moved.", skipped)


def render_metrics(status: Status) -> bytes:
    """The text exposition format. It holds no addresses and no pids."""
    return generate_latest(_Snapshot(status))
