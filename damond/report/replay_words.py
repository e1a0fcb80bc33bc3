"""The words and table rows that the terminal and the page share."""

from collections.abc import Iterable

from damond.replay.result import Figures, Result
from damond.replay.tiers import COMPRESSED, UNNAMED
from damond.replay.verdict import mib, percent
from damond.units import format_count, format_share, format_size
from damond_policy.durations import duration_text
from damond_policy.replay.comparison import Outcome

WHERE_SETTINGS_GO = (
    "Add these keys to the target's table, or to the [defaults] table that "
    "/etc/damond/damond.toml already has."
)
HEADINGS = (
    "Policy",
    "Saved",
    "Refaults",
    "Stalls",
    "Promoted",
    "Paged out",
    "Prefetched",
    "Wasted",
)
TARGET_HEADINGS = ("Monitored", "Saved", "Refaults", "Idle age's", "Ratio")
FORECAST_HEADINGS = ("Target", "Size, MiB", "Watched", "Freed, MiB", "Range", "Net, MiB", "Basis")


def _size(size_bytes: float) -> str:
    """In three or four digits, to fit a column."""
    number, unit = format_size(size_bytes).split()
    return f"{float(number):.0f} {unit}" if float(number) >= 100 else f"{number} {unit}"


def _label(name: str, outcome: Outcome) -> str:
    age = "" if outcome.age_s is None else f" {round(outcome.age_s) or 1:,} s"
    labels = {"idle_age": f"idle age{age}", "damon_reclaim": "DAMON_RECLAIM", "lru": "LRU"}
    return labels.get(name, name)


def policy_rows(figures: Figures) -> list[tuple[str, ...]]:
    """Under `HEADINGS`."""
    return [
        (
            _label(name, each),
            percent(each.saved_share),
            _size(each.refault_bytes),
            percent(each.stall_share),
            f"{each.promotion_share_per_min:.0%}"
            if each.promotion_share_per_min >= 0.1
            else percent(each.promotion_share_per_min),
            _size(each.pageout_bytes),
            _size(each.prefetch_bytes) if each.prefetch_bytes else "-",
            f"{each.wasted_prefetch_bytes / each.prefetch_bytes:.0%}"
            if each.prefetch_bytes
            else "-",
        )
        for name, each in figures.policies.items()
    ]


def target_row(figures: Figures) -> tuple[str, ...]:
    """Under `TARGET_HEADINGS`."""
    own, baseline = figures.policies["damond"], figures.policies["idle_age"]
    compared = own.refault_bytes and baseline.refault_bytes
    return (
        _size(figures.monitored_bytes),
        percent(own.saved_share),
        _size(own.refault_bytes),
        _size(baseline.refault_bytes),
        f"{figures.refault_ratio:.1f}x" if compared else "-",
    )


def forecast_rows(targets: Iterable[tuple[str, Figures]]) -> list[tuple[str, ...]]:
    """Under `FORECAST_HEADINGS`, for the targets that have a forecast."""
    return [
        (
            name,
            mib(freed.service_bytes) if freed.service_bytes else "-",
            f"{freed.watched_share:.0%}" if freed.service_bytes else "-",
            mib(freed.saving_bytes),
            f"{mib(freed.low_bytes)} to {mib(freed.high_bytes)}",
            mib(freed.net_bytes),
            freed.basis,
        )
        for name, each in targets
        if (freed := each.forecast)
    ]


def about(result: Result) -> str:
    """What was replayed, and how."""
    save, stall = result.settings["save_share"], result.settings["stall_share"] or 0
    goal = (
        f"a stall budget of {format_share(stall)}"
        if save is None
        else f"a goal of {format_share(save)} saved"
    )
    length = f" over {duration_text(result.duration_s)}" * (result.snapshots != 1)
    return (
        f"{format_count(result.snapshots, 'snapshot')}{length}, "
        f"of {format_size(result.monitored_bytes)}. Replayed with {goal} and a horizon of "
        f"{duration_text(result.settings['horizon_s'] or 0)}. "
        "The first quarter is warm-up and isn't scored."
    )


def in_tiers(result: Result) -> str:
    """Where damond would keep the memory. Empty if the tiers have no names."""
    if set(result.tier_bytes) == {UNNAMED}:
        return ""
    parts = [f"{name} {_size(size)}" for name, size in result.tier_bytes.items()]
    text = f"In each tier, on average: {', '.join(parts)}."
    if (written_bytes := result.disk_bytes_per_day) is not None:
        cap_bytes = result.disk_cap_bytes_per_day
        text += (
            f" These moves would write at most {_size(written_bytes)} a day to disk, "
            f"{'over' if written_bytes > cap_bytes else 'within'} the default cap of "
            f"{format_size(cap_bytes)}."
        )
    return text


def legend(result: Result) -> str:
    costs = [
        f"{duration_text(cost_s)} a page{f' from {name}' * (name != UNNAMED)}"
        for name, cost_s in result.page_costs_s.items()
    ]
    peers = " The other policies move memory on to a slower tier by idle age." * (len(costs) > 1)
    more = ", which is more than is freed" * any(name in COMPRESSED for name in result.tier_bytes)
    return (
        f"Saved: the share of the watched memory that is paged out{more}. "
        "Idle age and LRU are tuned to damond's saving. DAMON_RECLAIM is idle age at its default "
        "of 120 s. The oracle sees a horizon ahead. Stalls: the share of time, at "
        f"{', '.join(costs)}.{peers} Promoted: the share of "
        "memory that comes back each minute. Wasted: prefetched, then unused for a horizon."
    )
