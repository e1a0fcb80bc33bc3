"""Partial dependence: what a model predicts when one feature is forced to a value."""

from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from damond_policy.arrays import Floats, Ints
from damond_policy.errors import InputError
from damond_policy.predict.features import COLUMN, FEATURES, NAMES
from damond_policy.predict.model import Model

MAX_CURVES = 50
MAX_ROWS = 500
"""The mean is over this many rows, so the work is bounded."""
MOSTLY = 0.5
"""A point is marked when it makes this share of the rows impossible."""

_PERCENTILES = np.arange(2, 99, 3)
_MAX_EVIDENCE_ROWS = 10_000
_BINS = 8
_MIN_EXPECTED = 7
"""A pair of bins that chance would fill with this many rows isn't empty by accident."""
_MIN_LINK = 0.1


@dataclass(frozen=True)
class Dependence:
    """One feature's curve. Each list has an entry for each of `values`."""

    feature: str
    unit: str
    rows: int
    values: list[float]
    """Values that occur in the rows, from their 2nd to their 98th percentile."""
    mean: list[float]
    """The mean `p_hot` with the feature forced to each value."""
    curves: list[list[float]]
    """The same for single rows."""
    impossible_share: list[float]
    """The share of rows in which the forced value contradicts another feature."""
    impossible: list[bool]
    linked: list[str]
    """The features that it contradicts, most often first."""


def feature_named(name: str) -> str:
    """A feature's name as it is declared. Raises `InputError` if there is none."""
    if (plain := name.strip().lower()) in COLUMN:
        return plain
    close = get_close_matches(plain, NAMES, 1)
    hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(NAMES)}."
    raise InputError(f"no feature is called {name[:40]!r}. {hint}")


def grid(values: Floats) -> Floats:
    """The values that a feature is forced to."""
    return np.unique(np.percentile(values, _PERCENTILES, method="nearest"))


def partial_dependence(
    model: Model, rows: Floats, feature: str, curves: int = MAX_CURVES, seed: int = 0
) -> Dependence:
    """The curve of `feature` over `rows`, which have a column for each of `FEATURES`."""
    feature = feature_named(feature)
    column = COLUMN[feature]
    rows = rows[np.random.default_rng(seed).permutation(len(rows))[:_MAX_EVIDENCE_ROWS]]
    rows = rows[np.isfinite(rows[:, column])]
    if not len(rows):
        raise InputError(f"there are no rows with a value of {feature} yet.")
    values = grid(rows[:, column])
    forced = rows[:MAX_ROWS].copy()
    p_hot = np.empty((len(forced), len(values)))
    for point, value in enumerate(values):
        forced[:, column] = value
        p_hot[:, point] = model.predict(forced)
    share, linked = _contradictions(rows, feature, values, model.names)
    return Dependence(
        feature,
        FEATURES[column].unit,
        len(forced),
        values.tolist(),
        p_hot.mean(axis=0).tolist(),
        p_hot[: min(curves, MAX_CURVES)].round(4).tolist(),
        share.tolist(),
        (share >= MOSTLY).tolist(),
        linked,
    )


def bins_of(values: Floats, among: Floats, count: int) -> Ints:
    """Number `values` by the quantiles of `among`. A value that fills a quantile stays apart."""
    known = among[~np.isnan(among)]
    steps = np.linspace(0, 1, count + 1)
    edges = np.quantile(known, steps, method="nearest") if len(known) else steps
    repeats = edges[1:] == edges[:-1]
    common = edges[1:][repeats]
    edges = np.union1d(edges[1:-1], np.nextafter(common, np.inf))
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, "right"))


def _contradictions(
    rows: Floats, feature: str, values: Floats, names: tuple[str, ...]
) -> tuple[Floats, list[str]]:
    """A forced row is impossible if it pairs two values that never occur together."""
    own = rows[:, COLUMN[feature]]
    mine, forced = bins_of(own, own, _BINS), bins_of(values, own, _BINS)
    impossible = np.zeros((len(values), len(rows)), bool)
    links = {}
    for name in (name for name in names if name != feature):
        theirs = bins_of(rows[:, COLUMN[name]], rows[:, COLUMN[name]], _BINS)
        height, width = mine.max() + 1, theirs.max() + 1
        seen = np.bincount(mine * width + theirs, minlength=height * width).reshape(height, width)
        expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / len(rows)
        clashes = ((seen == 0) & (expected >= _MIN_EXPECTED))[forced].take(theirs, axis=1)
        impossible |= clashes
        links[name] = clashes.mean()
    ranked = sorted(links, key=lambda name: -links[name])
    return impossible.mean(axis=1), [name for name in ranked if links[name] >= _MIN_LINK]
