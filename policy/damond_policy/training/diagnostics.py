"""How good some predictions are, on rows that their model did not train on."""

from dataclasses import dataclass

import numpy as np
from sklearn import metrics

from damond_policy.arrays import Bools, Floats, Ints
from damond_policy.predict.features import COLUMN
from damond_policy.predict.rhythm import NEVER_S
from damond_policy.training.dataset import LabelledRows
from damond_policy.training.scores import Score, has_both_classes, score

THRESHOLD = 0.5
CLASSES = ("cold", "hot")
_BINS = 10
_CURVE_POINTS = 150
_SCATTER_POINTS = 500
_RESIDUAL_EDGES_S = (-np.inf, -60, -30, -10, -5, -2, -1, 1, 2, 5, 10, 30, 60, np.inf)


@dataclass(frozen=True)
class ClassScore:
    name: str
    rows: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Curve:
    x: list[float]
    y: list[float]
    area: float


@dataclass(frozen=True)
class Bin:
    """Rows whose value lies from `low` to `high`. An open end is None."""

    low: float | None
    high: float | None
    rows: int
    predicted: float | None = None
    actual: float | None = None


@dataclass(frozen=True)
class Decile:
    until_next_s: float
    rows: int
    mean_residual_s: float
    median_residual_s: float


@dataclass(frozen=True)
class Timing:
    """`until_next` against the real time to the next access. A residual is real less expected."""

    rows: int
    """Those with an expected burst and a later access."""
    median_error_s: float
    histogram: list[Bin]
    scatter: list[tuple[float, float]]
    deciles: list[Decile]


@dataclass(frozen=True)
class Diagnostics:
    score: Score
    threshold: float
    confusion: list[list[int]]
    """A row for what happened and a column for what was predicted, each cold and then hot."""
    confusion_shares: list[list[float]]
    classes: list[ClassScore]
    roc: Curve | None
    """False and true positive rates."""
    precision_recall: Curve | None
    """Recall and precision. The area is the average precision."""
    calibration: list[Bin]
    until_next: Timing | None


def diagnose(rows: LabelledRows, p_hot: Floats) -> Diagnostics:
    """Judge `p_hot` on `rows`, of which there is at least one."""
    hot, said, labels = rows.hot, p_hot >= THRESHOLD, [False, True]
    confusion = metrics.confusion_matrix(hot, said, labels=labels)
    *rates, support = metrics.precision_recall_fscore_support(
        hot, said, labels=labels, average=None, zero_division=np.nan
    )
    classes = [
        ClassScore(name, int(support[i]), *(None if np.isnan(r[i]) else float(r[i]) for r in rates))
        for i, name in enumerate(CLASSES)
    ]
    roc, precision_recall = _curves(hot, p_hot) if has_both_classes(hot) else (None, None)
    return Diagnostics(
        score(hot, p_hot),
        THRESHOLD,
        confusion.tolist(),
        (confusion / len(hot)).tolist(),
        classes,
        roc,
        precision_recall,
        _calibration(hot, p_hot),
        _timing(rows.features[:, COLUMN["until_next"]].astype(float), rows.next_access_s),
    )


def _curves(hot: Bools, p_hot: Floats) -> tuple[Curve, Curve]:
    false_rate, true_rate, _ = metrics.roc_curve(hot, p_hot)
    precision, recall, _ = metrics.precision_recall_curve(hot, p_hot)
    return (
        _thinned(false_rate, true_rate, metrics.auc(false_rate, true_rate)),
        _thinned(recall, precision, metrics.average_precision_score(hot, p_hot)),
    )


def _thinned(x: Floats, y: Floats, area: float) -> Curve:
    """Points evenly spaced along the curve."""
    along = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
    kept = np.unique(along.searchsorted(np.linspace(0, along[-1], _CURVE_POINTS)))
    return Curve(x[kept].round(5).tolist(), y[kept].round(5).tolist(), float(area))


def _calibration(hot: Bools, p_hot: Floats) -> list[Bin]:
    index = np.minimum((p_hot * _BINS).astype(int), _BINS - 1)
    bins = []
    for each in range(_BINS):
        inside = index == each
        means = (float(p_hot[inside].mean()), float(hot[inside].mean())) if inside.any() else ()
        bins.append(Bin(each / _BINS, (each + 1) / _BINS, int(inside.sum()), *means))
    return bins


def _timing(expected_s: Floats, real_s: Floats) -> Timing | None:
    known = (expected_s < NEVER_S) & np.isfinite(real_s)
    expected_s, real_s = expected_s[known], real_s[known]
    if len(real_s) < _BINS:
        return None
    residual_s = real_s - expected_s
    edges = [float(edge) if np.isfinite(edge) else None for edge in _RESIDUAL_EDGES_S]
    counts = np.histogram(residual_s, _RESIDUAL_EDGES_S)[0].tolist()
    shown = np.random.default_rng(0).permutation(len(real_s))[:_SCATTER_POINTS]

    def decile(part: Ints) -> Decile:
        own_s = residual_s[part]
        means = float(own_s.mean()), float(np.median(own_s))
        return Decile(float(expected_s[part].mean()), len(part), *means)

    return Timing(
        len(real_s),
        float(np.median(np.abs(residual_s))),
        [Bin(*each) for each in zip(edges, edges[1:], counts, strict=False)],
        [(round(float(expected_s[i]), 1), round(float(real_s[i]), 1)) for i in shown],
        [decile(part) for part in np.array_split(expected_s.argsort(kind="stable"), _BINS)],
    )
