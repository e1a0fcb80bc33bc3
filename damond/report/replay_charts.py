"""The charts of a replay's page."""

from __future__ import annotations

import numpy as np
lazy from matplotlib.axes import Axes

from damond.replay.result import Result
from damond.report.page import BLUE, GREEN, GREY, INK, ORANGE, PURPLE
from damond_policy.replay import ledger
from damond_policy.replay.account import WARMUP_SHARE
from damond_policy.replay.comparison import at, position_saving
from damond_policy.replay.picture import Image

_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB")


def _unit_for(size_bytes: float) -> tuple[str, float]:
    power = int(np.clip(np.log2(max(size_bytes, 1) / 4) // 10, 1, len(_UNITS)))
    return _UNITS[power - 1], 1024.0**power


def curves(axes: Axes, result: Result) -> None:
    """Refaults against saving. Lower and further right is better."""
    most_bytes = max(point.refault_bytes for curve in result.curves.values() for point in curve)
    unit, scale = _unit_for(most_bytes / 100)
    for name, label, colour, marker in (
        ("lru", "LRU at a fixed size", PURPLE, ""),
        ("idle_age", "idle age", ORANGE, ""),
        ("damond", "damond", BLUE, "."),
    ):
        saved = [100 * point.saved_share for point in result.curves[name]]
        refaults = [point.refault_bytes / scale for point in result.curves[name]]
        axes.plot(saved, refaults, color=colour, marker=marker, label=label, linewidth=1.8)
    for name, label, colour, marker in (
        ("damond", "this replay", BLUE, "o"),
        ("damon_reclaim", "DAMON_RECLAIM, 120 s", ORANGE, "s"),
        ("oracle", "oracle", GREEN, "D"),
    ):
        outcome = result.policies[name]
        place = [100 * outcome.saved_share], [outcome.refault_bytes / scale]
        axes.scatter(*place, 60, colour, marker=marker, label=label, zorder=3, clip_on=False)
    # Logarithmic, so that a ratio is a distance, but with room for zero.
    axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(max(most_bytes / scale, 1e3)) - 3))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.set(xlabel="memory saved", ylabel=f"refaulted {unit}", xlim=(0, 100))
    axes.set_ylim(0, 1.5 * max(most_bytes / scale, 1))
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))


def memory(axes: Axes, image: Image) -> None:
    """What stays resident, under damond and under the idle age that saves as much."""
    rows = image.rows
    watched_s = np.where(rows["watched_s"] > 0, rows["watched_s"], np.nan)
    monitored = rows["monitored"] / watched_s
    unit, scale = _unit_for(np.nan_to_num(monitored).max())
    watched_so_far_s = rows["watched_s"].cumsum()
    scored = int(watched_so_far_s.searchsorted(WARMUP_SHARE * watched_so_far_s[-1], "right"))
    scored = min(scored, len(rows) - 1)
    ages, own = ledger.swept(rows["idle_age"]), rows["damond"][:, 0, ledger.FAR]
    position = position_saving(ages[scored:].sum(axis=0), own[scored:].sum())
    for label, colour, far in (
        ("monitored", INK, 0),
        ("oracle", GREEN, rows["oracle"][:, ledger.FAR]),
        ("idle age", ORANGE, at(ages, position)[:, ledger.FAR]),
        ("damond", BLUE, own),
    ):
        resident = (monitored - far / watched_s) / scale
        width = 1.4 if label == "damond" else 0.8
        axes.plot(image.time_s[:-1], resident, color=colour, label=label, linewidth=width)
    axes.axvspan(image.time_s[0], image.time_s[scored], color=GREY, alpha=0.12, label="warm-up")
    axes.set(xlabel="seconds", ylabel=f"resident {unit}")
    axes.set_ylim(bottom=0)
    axes.margins(x=0)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
