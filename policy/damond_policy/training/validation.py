"""Judging a way of training without the test period: folds, unseen workloads, trials, tuning."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import JsonValue
lazy import optuna

from damond_policy.arrays import Bools, Floats
from damond_policy.predict.model import Model
from damond_policy.training.fit import Recipe
from damond_policy.training.scores import Score, difference, score
from damond_policy.training.splits import Split
from damond_policy.training.workloads import WorkloadRows

MAX_GROUPS = 8
"""With more workloads than this, several are left out at a time."""
MIN_GAIN = 0.0005
"""A smaller change of AUC is no reason to change the features."""


@dataclass(frozen=True)
class HeldOut:
    """Predictions, each by a model that did not train on the row."""

    p_hot: Floats
    """NaN for the rows that no split scored."""
    scores: list[Score]
    models: list[Model | None]


def cross_predict(recipe: Recipe, rows: WorkloadRows, splits: Sequence[Split]) -> HeldOut:
    """Train on each split and score its held-out rows. A split that can't be trained is empty."""
    p_hot = np.full(len(rows), np.nan)
    scores, models = [], recipe.fit_each(rows, [split.train for split in splits])
    for split, model in zip(splits, models, strict=True):
        scored = split.held_out & (model is not None)
        if model:
            p_hot[scored] = model.predict(rows.features[scored])
        scores.append(score(rows.hot[scored], p_hot[scored]))
    return HeldOut(p_hot, scores, models)


def workload_splits(rows: WorkloadRows, scored: Bools) -> list[Split]:
    """Leave each workload out in turn. Split `i` scores workloads `i`, `i + MAX_GROUPS`, ..."""
    group = rows.workload % MAX_GROUPS
    return [Split(group != each, scored & (group == each)) for each in range(group.max() + 1)]


@dataclass(frozen=True)
class Trial:
    """A change of features, judged fold by fold."""

    dropped: list[str]
    added: list[str]
    before: list[Score]
    after: list[Score]
    gains: list[float | None]
    """In AUC, for each fold."""
    mean_gain: float | None
    outcome: str
    """`better` or `worse` if all folds agree and the mean gain matters; or else `unclear`."""


def judge_features(
    before: Sequence[str], after: Sequence[str], was: list[Score], now: list[Score]
) -> Trial:
    """Compare two feature sets by their scores on the same folds."""
    gains = [difference(new.auc, old.auc) for old, new in zip(was, now, strict=True)]
    known = [gain for gain in gains if gain is not None]
    mean = float(np.mean(known)) if known else None
    outcome = "unclear"
    if mean is not None and abs(mean) >= MIN_GAIN and all(gain * mean > 0 for gain in known):
        outcome = "better" if mean > 0 else "worse"
    dropped, added = [n for n in before if n not in after], [n for n in after if n not in before]
    return Trial(dropped, added, was, now, gains, mean, outcome)


@dataclass(frozen=True)
class Tuning:
    """What the search for parameters found. The losses are means over the folds."""

    trials: int
    default_log_loss: float
    best_log_loss: float
    parameters: dict[str, JsonValue]


def tune(
    recipe: Recipe,
    rows: WorkloadRows,
    folds: Sequence[Split],
    trials: int,
    doing: Callable[[str], object],
) -> Tuning:
    """Search with Optuna, among models small enough to run at every tick."""

    def loss_of(parameters: Mapping[str, JsonValue]) -> float:
        scores = cross_predict(replace(recipe, parameters=parameters), rows, folds).scores
        return float(np.mean([each.log_loss for each in scores if each.log_loss is not None]))

    def objective(trial: optuna.Trial) -> float:
        doing(f"Tuning: trial {trial.number + 1} of {trials}")
        trial.suggest_int("num_iterations", 24, 80)
        trial.suggest_int("num_leaves", 8, 24)
        trial.suggest_int("max_depth", 4, 6)
        trial.suggest_float("learning_rate", 0.05, 0.4, log=True)
        trial.suggest_int("min_data_in_leaf", 20, 1000, log=True)
        trial.suggest_float("lambda_l2", 0.1, 100, log=True)
        return loss_of({**recipe.parameters, **trial.params})

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=recipe.seed, n_startup_trials=min(10, trials // 2))
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=trials)
    default = loss_of(recipe.parameters)
    found = study.best_params if study.best_value < default else {}
    return Tuning(trials, default, min(default, study.best_value), {**recipe.parameters, **found})
