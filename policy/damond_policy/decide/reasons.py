"""Why a plan is what it is: exact SHAP contributions, and a sentence for an operator."""

from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Ints
from damond_policy.decide.digits import short_features
from damond_policy.durations import duration_text
from damond_policy.plan import Plan, Step
from damond_policy.predict.features import COLUMN, FEATURES, NAMES
from damond_policy.predict.model import Model
from damond_policy.predict.rhythm import NEVER_S

_VERBS = {"pageout": "paged out", "sink": "moved", "prefetch": "prefetched", "protect": "kept"}
_DIRECTIONS = {"pageout": "to", "sink": "on to", "prefetch": "from"}
_ALIKE = 0.2
"""Adjacent cells share a record while their `p_hot` differs by less than this."""
_SAY_LITTLE = {
    *("horizon", "next_in_horizons", "idle_in_horizons", "since_last", "since_burst"),
    *("period", "rhythm_evidence", "gap_due", "gap_spread", "silence"),
}
"""Features that an operator wouldn't take as a sign of use, whatever the model makes of them."""
_PLAIN_SECONDS_S = 120
"""Shorter times are easier to compare in seconds."""
_SOON_S = 5.0


@dataclass
class Decision:
    """One action on a run of adjacent cells, explained by the cell with the median `p_hot`."""

    action: str
    time_s: float
    space: int
    start: int
    end: int
    cell_start: int
    cell_end: int
    p_hot: float
    horizon_s: float
    features: dict[str, float]
    margin: float
    bias: float
    contributions: dict[str, float]
    """In log-odds. With `bias` they add up to `margin`."""
    reason: str
    tier: str | None
    """Where it goes or comes from, if the tiers have names."""


def explain(plan: Plan, model: Model) -> list[Decision]:
    """A record for each run of cells that the plan prefetches, pages out or begins to protect."""
    runs = [
        (action, run)
        for action in ("prefetch", "pageout", "sink", "protect")
        for run in _runs(plan, getattr(plan, action))
    ]
    if not runs:
        return []
    cells = plan.cells
    chosen = [run[np.argsort(plan.p_hot[run], kind="stable")[len(run) // 2]] for _, run in runs]
    rows = plan.features[chosen]
    decisions, horizon = [], duration_text(plan.horizon_s)
    for (move, run), cell, row, (*effects, bias) in zip(
        runs, chosen, rows.tolist(), model.contributions(rows).tolist(), strict=True
    ):
        start, end, p_hot = int(cells.start[run[0]]), int(cells.end[run[-1]]), plan.p_hot[cell]
        action = "pageout" if move == "sink" else move
        tier = None if move == "protect" else plan.tier_names[plan.tier[cell]] or None
        what = f"{_VERBS[move]} {_size(end - start)}"
        if tier and len(plan.tier_names) > 1:
            what += f" {_DIRECTIONS[move]} {tier}"
        why = _why(action, plan, row, effects)
        if action == "pageout" and plan.short_of_room[cell]:
            why += ", memory is short"
        decisions.append(
            Decision(
                action=action,
                time_s=plan.time_s,
                space=int(cells.space[cell]),
                start=start,
                end=end,
                cell_start=int(cells.start[cell]),
                cell_end=int(cells.end[cell]),
                p_hot=float(f"{p_hot:.4g}"),
                horizon_s=plan.horizon_s,
                features=short_features(row, model),
                margin=bias + sum(effects),
                bias=bias,
                contributions=dict(zip(NAMES, effects, strict=True)),
                reason=f"{what}: {why}; "
                f"{min(max(p_hot, 0.001), 0.999):.1%} chance of use within {horizon}",
                tier=tier,
            )
        )
    return decisions


def explain_step(step: Step, size_bytes: int, *, page_cache: bool) -> str:
    """The reason for asking the kernel for a part of a step."""
    if page_cache:
        return f"asked the kernel for {_size(size_bytes)} of idle page cache: stalls leave room"
    prices = f"of what it takes, {step.kernel_price * 60:.1%} returns in a minute"
    if step.range_price:
        prices += f", against {step.range_price * 60:.1%} of whole ranges"
    return (
        f"asked the kernel for the coldest {_size(size_bytes)}: "
        f"{_size(step.pool_bytes)} in RAM can't be predicted, and {step.why}; {prices}"
    )


def _size(size_bytes: int) -> str:
    size = size_bytes / (1 << 20)
    if size < 1:
        return f"{size_bytes / 1024:.0f} KiB"
    return f"{size:,.0f} MiB" if size >= 10 else f"{size:.2g} MiB"


def _runs(plan: Plan, cells: Ints) -> list[Ints]:
    if not len(cells):
        return []
    joined = (np.diff(cells) == 1) & plan.cells.follows[cells[1:]]
    joined &= (np.abs(np.diff(plan.p_hot[cells])) < _ALIKE) & (np.diff(plan.tier[cells]) == 0)
    return np.split(cells, np.flatnonzero(~joined) + 1)


def _why(action: str, plan: Plan, row: list[float], effects: list[float]) -> str:
    idle = _word("since_last", row)
    if plan.by_idle_age:
        return f"{idle}, and idle age decides while the model does worse"
    until_s = row[COLUMN["until_next"]]
    timing = _word("until_next", row) if until_s > 0.5 else "next burst is due"
    timing = f"{timing} ({_word('period', row)})"
    if action == "pageout":
        unhurried = plan.horizon_s < until_s < NEVER_S
        parts = [timing] if unhurried else [idle, "no burst is likely soon"]
    else:
        timed = until_s <= max(plan.horizon_s, _SOON_S)
        parts = [idle] if action == "protect" else []
        parts.append(timing if timed else _strongest_sign_of_use(row, effects))
    return ", ".join(parts)


def _strongest_sign_of_use(row: list[float], effects: list[float]) -> str:
    telling = [
        c for c, name in enumerate(NAMES) if name not in _SAY_LITTLE and 0 < row[c] < NEVER_S
    ]
    if not telling:
        return "the model expects a use"
    return _word(NAMES[max(telling, key=effects.__getitem__)], row)


def _word(name: str, row: list[float]) -> str:
    feature, value = FEATURES[COLUMN[name]], row[COLUMN[name]]
    if feature.unit != "s":
        return feature.wording.format(value)
    short = value < _PLAIN_SECONDS_S
    return feature.wording.format(f"{value:.0f} s" if short else duration_text(value))
