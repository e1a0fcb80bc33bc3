"""What a model relies on: importance four ways, partial dependence, and one prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
from scipy.cluster import hierarchy
from scipy.stats import rankdata

from damond_policy.arrays import Floats
from damond_policy.predict.analysis.dependence import Dependence, grid, partial_dependence
from damond_policy.predict.analysis.points import in_probability
from damond_policy.predict.analysis.stored import DIAGNOSTICS_FILE, EXPLANATION_FILE, store
from damond_policy.predict.features import COLUMN, FEATURES
from damond_policy.predict.model import Model
from damond_policy.training.dataset import LabelledRows
from damond_policy.training.diagnostics import diagnose
from damond_policy.training.scores import auc

MAX_ROWS = 10_000
SHAP_ROWS = 2_000
REDUNDANT = 0.9
"""Features form a group when their rank correlations are this strong, on average."""
TOP_CURVES, TOP_EFFECTS = 10, 5
_REPEATS = 3


@dataclass(frozen=True)
class Importance:
    feature: str
    gain_share: float
    splits: int
    permutation: float | None
    """The AUC that is lost when the feature is shuffled."""
    mean_abs_shap: float
    """In log-odds."""
    group: int | None
    """An index into the groups of redundant features."""


@dataclass(frozen=True)
class Group:
    """Features that stand in for each other, so that shuffling one alone understates it."""

    features: list[str]
    permutation: float | None


@dataclass(frozen=True)
class Explanation:
    rows: int
    importance: list[Importance]
    """By falling mean |SHAP|."""
    groups: list[Group]
    dependence: list[Dependence]


@dataclass(frozen=True)
class Effect:
    feature: str
    value: float
    unit: str
    points: float
    log_odds: float


@dataclass(frozen=True)
class Breakdown:
    """One prediction: `100 * average`, the effects' points and `rest_points` add up to it."""

    average: float
    effects: list[Effect]
    rest_points: float
    p_hot: float
    bias: float
    rest_log_odds: float
    margin: float


def explain(
    model: Model, rows: LabelledRows, features: Sequence[str] = (), seed: int = 0
) -> Explanation:
    """Explain `model` on held-out rows, with curves for `features` or else for the top ten."""
    rows = rows.at_most(MAX_ROWS, seed)
    shap = np.abs(model.contributions(rows.at_most(SHAP_ROWS, seed).features)).mean(axis=0)
    booster = lightgbm.Booster(model_str=model.text)
    gains, splits = (booster.feature_importance(kind) for kind in ("gain", "split"))
    whole = auc(rows.hot, model.predict(rows.features))

    def lost(names: Sequence[str]) -> float | None:
        return None if whole is None else whole - _auc_without(model, rows, names, seed)

    groups = [Group(names, lost(names)) for names in redundant_groups(rows.features, model.names)]
    group_of = {name: index for index, group in enumerate(groups) for name in group.features}
    importance = [
        Importance(
            name,
            float(gains[i] / (gains.sum() or 1)),
            int(splits[i]),
            lost([name]),
            float(shap[COLUMN[name]]),
            group_of.get(name),
        )
        for i, name in enumerate(model.names)
    ]
    importance.sort(key=lambda each: -each.mean_abs_shap)
    varying = [
        each.feature for each in importance if len(grid(rows.features[:, COLUMN[each.feature]])) > 1
    ]
    curves = [
        partial_dependence(model, rows.features, name, seed=seed)
        for name in features or varying[:TOP_CURVES]
    ]
    return Explanation(len(rows), importance, groups, curves)


def _auc_without(model: Model, rows: LabelledRows, names: Sequence[str], seed: int) -> float:
    """The AUC with the named columns shuffled together, so that they still agree."""
    rng, columns = np.random.default_rng(seed), [COLUMN[name] for name in names]
    shuffled, total = rows.features.copy(), 0.0
    for _ in range(_REPEATS):
        shuffled[:, columns] = rng.permutation(rows.features[:, columns])
        total += auc(rows.hot, model.predict(shuffled)) or 0
    return total / _REPEATS


def redundant_groups(features: Floats, names: Sequence[str]) -> list[list[str]]:
    """Groups of two or more features that rank the rows alike."""
    names = [name for name in names if np.ptp(features[:, COLUMN[name]]) > 0]
    if len(names) < 2:
        return []
    ranks = rankdata(features[:, [COLUMN[name] for name in names]], axis=0)
    distance = 1 - np.abs(np.corrcoef(ranks.T))[np.triu_indices(len(names), 1)]
    tree = hierarchy.linkage(distance.clip(0), "average")
    labels = hierarchy.fcluster(tree, 1 - REDUNDANT, "distance")
    groups = [[names[i] for i in np.flatnonzero(labels == each)] for each in dict.fromkeys(labels)]
    return [group for group in groups if len(group) > 1]


def break_down(model: Model, row: Floats) -> Breakdown:
    """The five features that move one prediction most, and the rest together."""
    log_odds = model.contributions(row[None])[0]
    shares = in_probability(log_odds[None])[0]
    order = sorted((COLUMN[name] for name in model.names), key=lambda i: -abs(log_odds[i]))
    top, rest = order[:TOP_EFFECTS], order[TOP_EFFECTS:]
    effects = [
        Effect(
            FEATURES[i].name,
            float(row[i]),
            FEATURES[i].unit,
            100 * float(shares[i]),
            float(log_odds[i]),
        )
        for i in top
    ]
    return Breakdown(
        float(shares[-1]),
        effects,
        100 * float(shares[rest].sum()),
        float(shares.sum()),
        float(log_odds[-1]),
        float(log_odds[rest].sum()),
        float(log_odds.sum()),
    )


def store_reports(folder: Path, model: Model, held_out: LabelledRows, source: str) -> None:
    """Write the diagnostics and explanation of a model that was not made by `damond train`.

    `held_out` are rows that it did not train on, and `source` says where they came from.
    """
    found = diagnose(held_out, model.predict(held_out.features))
    store(folder / DIAGNOSTICS_FILE, model, len(held_out), source, diagnostics=found)
    explanation = explain(model, held_out)
    store(folder / EXPLANATION_FILE, model, explanation.rows, source, explanation=explanation)
