"""The daemon's status in words."""

import time

from damond.api.status import ModelHealth, Status, TargetStatus, TierStatus
from damond.text import printable
from damond.units import format_share, format_size
from damond_policy.durations import duration_text

STALE_S = 10
_SHOWN_PIDS = 5


def daemon_lines(status: Status) -> list[str]:
    """The daemon's own state and cost, then anything that is wrong."""
    cost = status.cost
    cpu = f"{cost.cpu_share:.1%} of a core"
    if cost.kdamond_cpu_share is not None:
        cpu += f" (DAMON {cost.kdamond_cpu_share:.1%})"
    cells = sum(target.cells for target in status.targets)
    lines = [
        f"damond: {'PAUSED' if status.paused else 'running'},"
        f" pid {status.pid}, up {duration_text(round(status.uptime_s))}",
        f"  own cost  {format_size(cost.rss_bytes)}, {cpu}, {cells} of {status.cell_budget} cells",
        f"  ticks     {status.ticks_total} done, {status.missed_ticks_total} missed;"
        f" the last took {duration_text(cost.tick_s)}",
    ]
    if status.source:
        lines.append(f"  watching  by {'DAMON' if status.source == 'damon' else status.source}")
    if status.disk_bytes_per_day:
        written, cap = map(format_size, (status.disk_written_bytes or 0, status.disk_bytes_per_day))
        lines.append(f"  disk      {written} written in the last day, of {cap}")
    problems = [line for problem in status.problems for line in problem.splitlines()]
    if (age_s := time.time() - status.unix_time_s) > STALE_S:
        problems.append(f"the loop has not finished a tick for {duration_text(round(age_s))}")
    return [*lines, *(f"  PROBLEM   {printable(problem)}" for problem in problems)]


def state_text(target: TargetStatus) -> str:
    return target.state.replace("_", " ") + (", dry run" if target.dry_run else "")


def stall_text(target: TargetStatus) -> str:
    return "-" if target.stall_share is None else format_share(target.stall_share)


def hit_text(target: TargetStatus) -> str:
    moved = target.prefetched_bytes_total
    return f"{target.prefetch_hit_bytes_total / moved:.0%}" if moved else "-"


def _model_text(model: ModelHealth) -> str:
    text = f"{model.name}, " + ("not yet scored" if model.auc is None else f"AUC {model.auc:.3f}")
    if model.idle_age_auc is not None:
        text += f" (idle age {model.idle_age_auc:.3f})"
    if model.calibration_error is not None:
        text += f", calibration error {model.calibration_error:.3f}"
    return text + ("; idle age decides for now" if model.by_idle_age else "")


def _saved_text(target: TargetStatus) -> str:
    far, watched = format_size(target.far_bytes), format_size(target.watched_bytes)
    if target.dry_run:
        return f"nothing; {far} of {watched} would be paged out"
    saved, pool = format_size(target.saved_bytes), format_size(target.pool_bytes or 0)
    kind = "zram" if any(tier.name == "zram" for tier in target.tiers) else "zswap"
    net = f" ({far} paged out, less {pool} of {kind} pool)" if target.pool_bytes else ""
    return f"{saved} of {watched}{net}"


def _tier_text(tier: TierStatus) -> str:
    parts = [
        f"holds {format_size(tier.far_bytes)}",
        f"a refault stalls for {duration_text(tier.page_cost_s)}",
    ]
    if tier.fetch_bytes_per_s:
        parts.append(f"prefetches {format_size(tier.fetch_bytes_per_s)}/s")
    if tier.least_idle_s >= 1:
        least = duration_text(round(tier.least_idle_s))
        parts.append(f"takes what stays idle for {least} or more")
    return ", ".join(parts) + (f"; takes no more: {tier.why}" if tier.why else "")


def _ageing_text(target: TargetStatus) -> str:
    aged = f"the kernel chose {format_size(target.aged_bytes_total)} of that, page by page"
    held = f"the kernel can't be asked for cold pages: {target.ageing_held}"
    return "; ".join([aged] * bool(target.aged_bytes_total) + [held] * bool(target.ageing_held))


def _target_lines(target: TargetStatus) -> list[str]:
    title = f"{target.name}: {state_text(target)}" + (f": {target.why}" if target.why else "")
    if not target.pids:
        return [title]
    pids = ", ".join(map(str, target.pids[:_SHOWN_PIDS]))
    more = len(target.pids) - _SHOWN_PIDS
    stalls = "not measured" if target.stall_share is None else f"{stall_text(target)} of the time"
    aim = f"budget {format_share(target.stall_budget_share)}"
    if target.save_share is not None:
        aim = f"no budget applies: aiming to save {format_share(target.save_share)}"
    prefetched = format_size(target.prefetched_bytes_total)
    dropped = target.file_cache_dropped_bytes_total
    ahead, slow = target.burst_bytes_total, target.slow_read_bytes_total
    skipped = [f"{format_size(size)} {why}" for why, size in target.skipped_bytes.items() if size]
    rows = {
        "pids": pids + (f" and {more} more" if more > 0 else ""),
        "saved": _saved_text(target),
        **{tier.name: _tier_text(tier) for tier in target.tiers},
        "stalls": f"{stalls} ({aim})",
        "moved": f"{format_size(target.paged_out_bytes_total)} paged out,"
        f" {format_size(target.refaulted_bytes_total)} faulted back",
        "ageing": _ageing_text(target),
        "cache": f"{format_size(dropped)} of page cache reclaimed" if dropped else "",
        "prefetch": f"{prefetched}, {hit_text(target)} of it used"
        if target.prefetched_bytes_total
        else "none yet",
        "bursts": f"{format_size(ahead)} fetched ahead of them" if ahead else "",
        "node": f"about {format_size(slow)} read from the slow node" if slow else "",
        "model": _model_text(target.model),
        "skipped": ", ".join(skipped),
    }
    return [title, *(f"  {label:9} {text}" for label, text in rows.items() if text)]


def status_text(status: Status) -> str:
    """What `damond status` prints."""
    blocks = [daemon_lines(status), *map(_target_lines, status.targets)]
    if not status.targets:
        blocks.append(["No targets are configured, so no process is touched."])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)
