"""Importance, partial dependence and one prediction, in a report."""

from collections.abc import Iterator
from functools import partial

import numpy as np
lazy from matplotlib.axes import Axes

from damond.report.document import Chart, Charts, Heading, ReportBlock, Table, Text
from damond.report.model.figures import (
    address_range,
    feature_amount,
    feature_value,
    number,
    numbered,
)
from damond.report.page import BLUE, GREY, RED
from damond_policy.predict.analysis.dependence import MOSTLY, Dependence
from damond_policy.predict.features import COLUMN, FEATURES
from damond_policy.training.explanation import Explanation
from damond_policy.training.study import OnePrediction

_LABELLED_POINTS = 7


def importance_blocks(found: Explanation) -> Iterator[ReportBlock]:
    yield Heading("What the model relies on")
    yield Text(
        "Gain and splits come from training. Permutation is the AUC lost when the feature is "
        f"shuffled in {found.rows:,} held-out rows. Mean |SHAP| is how far it moves a prediction, "
        "in log-odds."
    )
    yield Table.of(
        found.importance,
        ("Feature", lambda each: each.feature),
        ("Gain", lambda each: f"{each.gain_share:.1%}"),
        ("Splits", lambda each: str(each.splits)),
        ("Permutation", lambda each: number(each.permutation, "z.4f")),
        ("Mean |SHAP|", lambda each: f"{each.mean_abs_shap:.3f}"),
        ("Group", lambda each: "" if each.group is None else str(each.group + 1)),
    )
    if found.groups:
        yield Text("Features in a group are redundant: each covers for the others when shuffled.")
        rows = [[", ".join(g.features), number(g.permutation, "z.4f")] for g in found.groups]
        yield Table(["Group", "Features", "Permuted together"], numbered(rows), 2)


def dependence_blocks(curves: list[Dependence]) -> Iterator[ReportBlock]:
    yield Heading("Partial dependence")
    yield Text(
        "The mean p_hot when one feature is forced to a value, from its 2nd to its 98th "
        f"percentile. An x marks a value that contradicts linked features in {MOSTLY:.0%} of the "
        "rows or more: the model never sees such rows, so don't trust that point."
    )
    charts = [Chart(_caption(each), partial(_draw_dependence, each)) for each in curves]
    rows = [row for each in curves for row in _dependence_rows(each)]
    links = [Text(f"{c.feature}: {_links(c)}", "muted") for c in curves if c.linked]
    yield Charts(charts, [Table(["Feature", *[""] * _LABELLED_POINTS], rows), *links])


def _links(curve: Dependence) -> str:
    return f"Linked to {', '.join(curve.linked[:4])}." if curve.linked else ""


def _caption(curve: Dependence) -> str:
    meaning = FEATURES[COLUMN[curve.feature]].meaning
    return f"{curve.feature}: {meaning} {_links(curve)} Grey lines are single rows."


def _spaced(curve: Dependence) -> list[int]:
    return sorted({round(each) for each in np.linspace(0, len(curve.values) - 1, _LABELLED_POINTS)})


def _dependence_rows(curve: Dependence) -> list[list[str]]:
    points = _spaced(curve)
    return [
        [curve.feature, *(feature_value(curve.feature, curve.values[i]) for i in points)],
        ["  p_hot", *(f"{'x' * curve.impossible[i]}{curve.mean[i]:.2f}" for i in points)],
    ]


def _draw_dependence(curve: Dependence, axes: Axes) -> None:
    # Points are evenly spaced, because values span orders of magnitude.
    mean, marked = np.array(curve.mean), np.flatnonzero(curve.impossible)
    axes.plot(np.transpose(curve.curves), color=GREY, alpha=0.25, linewidth=0.7)
    axes.plot(mean, ".-", color=BLUE, linewidth=2)
    axes.plot(marked, mean[marked], "x", color=RED)
    ticks = _spaced(curve)
    axes.set_xticks(ticks, [feature_value(curve.feature, curve.values[i]) for i in ticks])
    axes.set(xlabel=f"{curve.feature} ({curve.unit})", ylabel="p_hot", ylim=(-0.03, 1.03))


def _effect(points: float, log_odds: float) -> tuple[str, str]:
    return f"{points:+.1f}", f"{log_odds:+.3f}"


def prediction_blocks(one: OnePrediction) -> Iterator[ReportBlock]:
    parts = one.breakdown
    yield Heading("One prediction")
    yield Text(f"{one.workload}, {address_range(one.start, one.end)}, at {one.time_s:.1f} s.")
    effects = [
        [e.feature, feature_amount(e.feature, e.value), *_effect(e.points, e.log_odds)]
        for e in parts.effects
    ]
    yield Table(
        ["", "Value", "Probability points", "Log-odds"],
        [
            ["Average prediction", "", f"{100 * parts.average:.1f}", f"{parts.bias:.3f}"],
            *effects,
            ["All other features", "", *_effect(parts.rest_points, parts.rest_log_odds)],
            ["p_hot", "", f"{100 * parts.p_hot:.1f}", f"{parts.margin:.3f}"],
        ],
    )
    yield Text(
        "The log-odds are exact. Probability points are a rescaling of them, which adds up too. "
        "`damond predict --contributions` gives them for every row.",
        "muted",
    )
