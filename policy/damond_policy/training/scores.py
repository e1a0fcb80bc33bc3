"""Scores of predictions. A score that is undefined is None."""

from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Bools, Floats

_SUREST = 1e-7


@dataclass(frozen=True)
class Score:
    """How well some rows were predicted."""

    rows: int
    hot_share: float | None
    auc: float | None
    log_loss: float | None


def has_both_classes(hot: Bools) -> bool:
    return bool(hot.any() and not hot.all())


def auc(hot: Bools, p_hot: Floats) -> float | None:
    """The chance that a hot row scores above a cold one. A tie counts half."""
    if not has_both_classes(hot):
        return None
    # scikit-learn's takes 40 times as long on 10,000 rows, and a report needs hundreds.
    cold, scores = np.sort(p_hot[~hot]), np.sort(p_hot[hot])
    beaten = (cold.searchsorted(scores, "left") + cold.searchsorted(scores, "right")) / 2
    return float(beaten.mean() / len(cold))


def losses(hot: Bools, p_hot: Floats) -> Floats:
    """The log loss of each row."""
    return -np.log(np.maximum(np.where(hot, p_hot, 1 - p_hot), _SUREST))


def score(hot: Bools, p_hot: Floats) -> Score:
    if not len(hot):
        return Score(0, None, None, None)
    return Score(len(hot), float(hot.mean()), auc(hot, p_hot), float(losses(hot, p_hot).mean()))


def difference(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first - second
