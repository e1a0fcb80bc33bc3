"""From a recording's sizes and damond's plans to RAM freed. See docs/replay-reference.md.

Each triple is for the low end of the range, the forecast and the high end.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from damond import spaces
from damond.replay.result import Figures, Forecast
from damond.replay.tiers import COMPRESSED, TierUse, name_of
from damond.traces.ticks import Sizes, Tick
from damond_policy.arrays import Floats
from damond_policy.observation import TierTerms
from damond_policy.plan import Plan
from damond_policy.replay import scatter
from damond_policy.replay.account import WARMUP_SHARE, ScoredSum
from damond_policy.settings import Settings

POOL_SHARES = np.array([0.6, 0.35, 0.2])  # What a page takes in the pool.
_AS_SIMULATED = np.array([0.75, 1, 1.1])  # What really leaves, of the cells that move.
_SKEWS = (1.1, 3.0, 5.0)  # From nearly even reads to a cache's. DAMON can't tell them apart.
_UNWATCHED_SHARES = np.array([0, 0.3, 0.7])  # What the kernel takes of memory that has no cells.
# A run that moves nothing sees shared memory only through a few lasting processes. This much of
# what then looks idle is.
_SHARED_IDLE = np.array([0.4, 0.7, 1])
_RECLAIMED_KINDS = ("shared", "forked")
_RECLAIM_SHARE_PER_S, _RECLAIM_BUDGET_SHARE = 0.005, 0.8
_MIN_SAMPLE_BYTES = 8 << 20  # Less than this in a pool says little about compression.
DAEMON_BYTES = 80 << 20  # As measured in docs/cost.md.
_MIN_SCORED_S = 60.0


class Forecaster:
    """For one source of a recording."""

    def __init__(self) -> None:
        self._scatter, self._cells, self._sizes = scatter.Scatter(), ScoredSum(), ScoredSum()
        self._last, self._daemon_bytes = Sizes(), DAEMON_BYTES
        self._live_goal: tuple[float | None, float] | None = None

    @property
    def shares_cgroup(self) -> bool:
        """Whether the recording says so."""
        return bool(self._last.service_bytes) and not self._last.own_cgroups

    def add(self, tick: Tick, plan: Plan) -> None:
        seen, told, sizes = tick.observation, tick.observation.feedback, tick.sizes or Sizes()
        rows = self._scatter.step(seen, plan)
        self._cells.add(seen.covered_s, rows * [[seen.covered_s], [seen.covered_s], [1]])
        # A run that was paused or held says nothing of what damond can free.
        acting = told is not None and bool(np.any(told.may_page_out))
        if acting and tick.settings:
            self._live_goal = _goal(tick.settings)
        # Version 1 has no sizes, but it says how much of each cell was far.
        far = told.far_share @ seen.cells.size_bytes if told and not tick.sizes else sizes.far_bytes
        unwatched = sum(sizes.skipped_bytes.get(kind, 0) for kind in _RECLAIMED_KINDS)
        # A recording that names no tier is from when zswap was the only one.
        recorded = {each.name or "zswap" for each in seen.tiers}
        other_tiers = recorded != {name or "zswap" for name in plan.tier_names}
        # Without the disk tier, what is in no pool is mostly pages of zeros, which do compress.
        packed = max(far - sizes.uncompressed_bytes * ("disk" in recorded), 0)
        packed *= not recorded.isdisjoint(COMPRESSED)
        out = far + sizes.node_bytes, packed, sizes.pool_bytes, other_tiers
        shared = 0 if acting else seen.own_bytes @ (self._scatter.far & spaces.in_files(seen.cells))
        values = 1, sizes.service_bytes, sizes.watched_bytes, unwatched, shared, *out
        self._sizes.add(seen.covered_s, np.outer([not acting, acting], values) * seen.covered_s)
        self._last = sizes
        # `damond record` has no model, and so is smaller than the daemon.
        self._daemon_bytes = (sizes.damond_bytes if tick.model_checksum else 0) or DAEMON_BYTES

    def finish(
        self, settings: Settings, tiers: Sequence[TierTerms], use: TierUse
    ) -> Forecast | None:
        """None if there is no measurement, and too little to simulate."""
        (idle, acted), last = self._sizes.scored(), self._last
        if not (scored_s := float(idle[0] + acted[0])):
            return None
        _, service, watched, unwatched, shared, *_ = (idle + acted) / scored_s
        live = acted[0] > idle[0]
        far, packed, pool, other_tiers = acted[5:] / acted[0] if live else idle[5:] / idle[0]
        pool_shares = POOL_SHARES
        if service and packed and (packed >= _MIN_SAMPLE_BYTES or (live and packed == far)):
            pool_shares = np.full(3, min(pool / packed, 1))
        elif last.host_far_bytes >= _MIN_SAMPLE_BYTES:
            host_share = min(last.host_pool_bytes / last.host_far_bytes, 1)
            pool_shares = np.sort([*pool_shares[::2], host_share])[::-1]
            pool_shares[1] = host_share
        freed = measured = far - (np.full(3, min(pool, far)) if service else packed * pool_shares)
        asked = settings.model_fields_set & {"save_share", "stall_share"}
        other_goal = asked and _goal(settings) != self._live_goal
        if simulated := bool(not live or other_tiers or other_goal):
            if scored_s < _MIN_SCORED_S:
                return None
            out, packed_share = self._far_bytes(settings, scored_s, unwatched, shared, tiers, use)
            # What was in swap without damond's doing is no gain.
            freed = (out - (0 if live else far)).clip(0) * (1 - pool_shares * packed_share)
        low, saving, high = map(round, freed.tolist())
        return Forecast(
            "simulated" if simulated else "measured",
            saving,
            low,
            high,
            round(measured[1]) if live else None,
            round(service) or None,
            round(watched) if service else None,
            last.skipped_bytes,
            self._daemon_bytes,
            bool(live and other_tiers),
        )

    def _far_bytes(
        self,
        settings: Settings,
        scored_s: float,
        unwatched_bytes: float,
        shared_bytes: float,
        tiers: Sequence[TierTerms],
        use: TierUse,
    ) -> tuple[Floats, Floats]:
        """What leaves fast RAM, and the share of that which is compressed."""
        size, far, refault = self._cells.scored() / scored_s
        packed_s, all_s = sum(use.byte_s.get(n, 0) for n in COMPRESSED), sum(use.byte_s.values())
        packed_share = rest_share = packed_s / all_s if all_s else 0
        # The kernel's reclaim fills the quickest tier behind swap, and never a node.
        swaps = [each for each in tiers if each.name != "numa" and self._last.own_cgroups]
        left = _RECLAIM_BUDGET_SHARE * settings.stall_share / settings.refault_cost_s(1)
        left = (left - refault[0] * use.dearness) / (swaps[0].dearness if swaps else use.dearness)
        coldest = np.array([scatter.coldest_bytes(size[1:], left, skew) for skew in _SKEWS])
        goal, unwatched_bytes = settings.save_share, unwatched_bytes * bool(swaps)
        whole_bytes = size.sum() + unwatched_bytes
        if swaps:
            rest_share = name_of(swaps[0]) in COMPRESSED
            wanted = coldest + unwatched_bytes * _UNWATCHED_SHARES * (left > 0)
            if goal is not None:
                wanted = max(goal * whole_bytes - far[0], 0) * _AS_SIMULATED
            times_s = np.linspace(WARMUP_SHARE, 1) * scored_s / (1 - WARMUP_SHARE)
            reached = ((times_s[:, None] - settings.warmup_s) * _RECLAIM_SHARE_PER_S).clip(0, 1)
            rest = np.minimum(wanted, reached * (whole_bytes - size[0])).mean(axis=0)
        else:
            # Whole cells leave, with their warm pages, as if reads were even.
            rest = scatter.after_refill(far[1:]) * _AS_SIMULATED
            rest = np.minimum(rest, coldest[0] if goal is None else np.inf)
        out = (far[0] - min(shared_bytes, far[0]) * (1 - _SHARED_IDLE)) * _AS_SIMULATED + rest
        shares = packed_share + (rest_share - packed_share) * rest / np.where(out, out, 1)
        return np.minimum(out, whole_bytes), shares


def _goal(settings: Settings) -> tuple[float | None, float]:
    return settings.save_share, settings.stall_share if settings.save_share is None else 0


def together(targets: Sequence[Figures], scored_s: float) -> Forecast | None:
    """Under one daemon. Each counts for its share of the time, so a restart counts once."""
    parts = [(each.forecast, each.scored_s / scored_s) for each in targets if each.forecast]
    if len(targets) == 1 or not parts:
        return targets[0].forecast

    def total(name: str) -> Any:
        values = [(getattr(each, f"{name}_bytes"), weight) for each, weight in parts]
        return None if any(v is None for v, _ in values) else round(sum(v * w for v, w in values))

    skipped = Counter[str]()
    for each, weight in parts:
        skipped.update({kind: round(size * weight) for kind, size in each.skipped_bytes.items()})
    return Forecast(
        max(each.basis for each, _ in parts),
        **{f"{k}_bytes": total(k) for k in ("saving", "low", "high", "live", "service", "watched")},
        skipped_bytes=skipped,
        damond_bytes=max(each.damond_bytes for each, _ in parts),
        other_tiers=any(each.other_tiers for each, _ in parts),
    )
