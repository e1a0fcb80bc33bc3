"""Fitting a model to labelled rows, the same way every time."""

from collections.abc import Mapping, Sequence

import lightgbm
from pydantic import JsonValue

from damond_policy.arrays import Bools, Floats
from damond_policy.features import COLUMN, FEATURES, NAMES
from damond_policy.model import Model

# Small, because every cell is scored at every tick and every decision is explained.
PARAMETERS: dict[str, JsonValue] = {
    "num_iterations": 32,
    "num_leaves": 12,
    "max_depth": 5,
    "learning_rate": 0.33,
    "min_data_in_leaf": 100,
    "lambda_l2": 10.0,
}
_REPEATABLE: dict[str, JsonValue] = {
    "objective": "binary",
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


def fit(
    features: Floats,
    hot: Bools,
    *,
    seed: int = 0,
    names: Sequence[str] = NAMES,
    parameters: Mapping[str, JsonValue] = PARAMETERS,
    about: Mapping[str, JsonValue] | None = None,
) -> Model:
    """Train on the named columns of `features`. `about` goes into the manifest."""
    data = lightgbm.Dataset(features[:, [COLUMN[n] for n in names]], hot, feature_name=list(names))
    rising = [int(FEATURES[COLUMN[name]].only_heats) for name in names]
    monotone = {"monotone_constraints": rising, "monotone_constraints_method": "intermediate"}
    booster = lightgbm.train({**_REPEATABLE, **monotone, **parameters, "seed": seed}, data)
    training = {"rows": len(hot), "seed": seed, "parameters": dict(parameters), **(about or {})}
    return Model.of_booster(booster, training)
