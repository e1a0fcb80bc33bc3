"""Error analysis: where a model loses against a reference model that saw the workload.

Raw loss is highest where nothing could be predicted. Excess loss shows what could be learned.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Bools, Floats
from damond_policy.predict.features import COLUMN, NAMES
from damond_policy.training.behaviour import BEHAVIOURS
from damond_policy.training.fit import Recipe
from damond_policy.training.scores import Score, losses, score
from damond_policy.training.splits import blocks
from damond_policy.training.validation import cross_predict
from damond_policy.training.workloads import WorkloadRows

WORST_CELLS = 10
_ADDRESS_RANGES = 8
_PERIOD_EDGES_S = (0, 15, 30, 60, 120, 300, 900)
_MIN_GUILTY_ROWS = 30
_SHAP_ROWS, _SHOWN_FEATURES = 1_000, 8
_REFERENCE_BLOCKS = 4
_BEHAVIOUR_FIRST = 1.25
"""Slices overlap, and of two that hold much the same rows, a behaviour says more."""


@dataclass(frozen=True)
class Slice:
    by: str
    """`behaviour`, `period`, `time`, `address` or `workload`."""
    name: str
    model: Score
    reference: Score
    excess_loss: float
    """The mean log loss, less the reference's."""


@dataclass(frozen=True)
class CellLoss:
    workload: str
    start: int
    end: int
    behaviour: str
    rows: int
    log_loss: float
    excess_loss: float


@dataclass(frozen=True)
class Clue:
    """One feature in the guilty slice, and in the other rows."""

    feature: str
    mean_shap: float
    mean_shap_elsewhere: float
    median: float
    median_elsewhere: float


@dataclass(frozen=True)
class Blame:
    whole: Slice
    slices: list[Slice]
    worst_by_loss: list[CellLoss]
    worst_by_excess: list[CellLoss]
    guilty: Slice | None
    """The slice whose excess loss is furthest beyond its share of the rows."""
    clues: list[Clue]


def reference_predictions(rows: WorkloadRows, horizon_s: float, seed: int) -> Floats:
    """For each row, `p_hot` from a model trained on the other stretches of the same traces."""
    return cross_predict(Recipe(seed=seed), rows, blocks(rows, horizon_s, _REFERENCE_BLOCKS)).p_hot


def blame(
    rows: WorkloadRows,
    p_hot: Floats,
    p_reference: Floats,
    contributions: Callable[[WorkloadRows], Floats],
    names: Sequence[str],
    split_s: float | None = None,
) -> Blame | None:
    """Slice the rows that have both predictions. `names` are those of the workloads."""
    known = ~np.isnan(p_hot + p_reference)
    if not known.any():
        return None
    rows, p_hot, p_reference = rows[known], p_hot[known], p_reference[known]
    loss = losses(rows.hot, p_hot)
    excess = loss - losses(rows.hot, p_reference)

    def measure(by: str, name: str, inside: Bools) -> Slice:
        scores = (score(rows.hot[inside], each[inside]) for each in (p_hot, p_reference))
        return Slice(by, name, next(scores), next(scores), float(excess[inside].mean()))

    whole = measure("all", "all rows", np.ones(len(rows), bool))
    slices, guilty, guilty_rows, most = [], None, None, 0.0
    for by, name, inside in _slices(rows, names, split_s):
        if inside.any():
            slices.append(each := measure(by, name, inside))
            beyond = each.model.rows * (each.excess_loss - max(whole.excess_loss, 0))
            beyond *= _BEHAVIOUR_FIRST if by == "behaviour" else 1
            if beyond > most and _MIN_GUILTY_ROWS <= each.model.rows < len(rows):
                guilty, guilty_rows, most = each, inside, beyond
    clues = [] if guilty_rows is None else _clues(rows, guilty_rows, contributions)
    return Blame(whole, slices, *_worst_cells(rows, loss, excess, names), guilty, clues)


def _slices(
    rows: WorkloadRows, names: Sequence[str], split_s: float | None
) -> Iterator[tuple[str, str, Bools]]:
    for index, behaviour in enumerate(BEHAVIOURS):
        yield "behaviour", behaviour, rows.behaviour == index
    yield "period", "no period", rows.period_s == 0
    for low_s, high_s in zip(_PERIOD_EDGES_S, (*_PERIOD_EDGES_S[1:], np.inf), strict=True):
        name = f"{low_s} to {high_s} s" if high_s < np.inf else f"over {low_s} s"
        yield "period", name, (rows.period_s > low_s) & (rows.period_s <= high_s)
    split_s = float(np.median(rows.time_s)) if split_s is None else split_s
    yield "time", f"before {split_s:.0f} s", rows.time_s < split_s
    yield "time", f"from {split_s:.0f} s", rows.time_s >= split_s
    present = np.unique(rows.workload)
    for workload in present.tolist():
        own, prefix = rows.workload == workload, ""
        if len(present) > 1:
            yield "workload", names[workload], own
            prefix = f"{names[workload]} "
        starts = np.unique(rows.start[own])
        count = min(len(starts), max(2, _ADDRESS_RANGES // len(present)))
        for part in np.array_split(starts, count):
            inside = own & (rows.start >= part[0]) & (rows.start <= part[-1])
            yield "address", f"{prefix}{part[0]:#x} to {rows.end[inside].max():#x}", inside


def _worst_cells(
    rows: WorkloadRows, loss: Floats, excess: Floats, names: Sequence[str]
) -> tuple[list[CellLoss], list[CellLoss]]:
    keys = np.column_stack([rows.workload, rows.space, rows.start, rows.end])
    cells, cell, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)

    def describe(index: int) -> CellLoss:
        workload, _, start, end = cells[index].tolist()
        own = cell == index
        behaviour = BEHAVIOURS[np.bincount(rows.behaviour[own]).argmax()]
        means = float(loss[own].mean()), float(excess[own].mean())
        return CellLoss(names[workload], start, end, behaviour, int(counts[index]), *means)

    def worst(values: Floats) -> list[CellLoss]:
        # A cell that lasted for a few ticks must not lead the list by bad luck.
        means = np.bincount(cell, values) / np.maximum(counts, np.median(counts) / 2)
        return [describe(index) for index in np.argsort(-means, kind="stable")[:WORST_CELLS]]

    return worst(loss), worst(excess)


def _clues(
    rows: WorkloadRows, inside: Bools, contributions: Callable[[WorkloadRows], Floats]
) -> list[Clue]:
    parts = rows[inside], rows[~inside]
    shaps = [contributions(part.at_most(_SHAP_ROWS)).mean(axis=0) for part in parts]
    medians = [np.median(part.features, axis=0) for part in parts]
    used = [name for name in NAMES if shaps[0][COLUMN[name]]]
    ranked = sorted(used, key=lambda name: -abs(shaps[0][COLUMN[name]]))
    return [
        Clue(name, *(float(each[COLUMN[name]]) for each in (*shaps, *medians)))
        for name in ranked[:_SHOWN_FEATURES]
    ]
