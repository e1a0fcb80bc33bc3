"""Fitting a model to labelled rows, the same way every time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import lightgbm
import numpy as np
from pydantic import JsonValue

from damond_policy.arrays import Bools, Floats
from damond_policy.predict.features import COLUMN, FEATURES, NAMES
from damond_policy.predict.model import Model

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
    data = _dataset(features, hot, names, parameters, seed)
    training = {"rows": len(hot), "seed": seed, "parameters": dict(parameters), **(about or {})}
    return Model.of_booster(lightgbm.train(data.params or {}, data), training)


def fit_subsets(
    features: Floats,
    hot: Bools,
    subsets: Iterable[Bools],
    *,
    seed: int,
    names: Sequence[str],
    parameters: Mapping[str, JsonValue],
) -> Iterator[Model]:
    """A model of each subset of the rows. They share their bins, which take half of a fit."""
    data = _dataset(features, hot, names, parameters, seed)
    for subset in subsets:
        part = data.subset(np.flatnonzero(subset).tolist())
        yield Model.of_booster(lightgbm.train(data.params or {}, part), {})


def _dataset(
    features: Floats,
    hot: Bools,
    names: Sequence[str],
    parameters: Mapping[str, JsonValue],
    seed: int,
) -> lightgbm.Dataset:
    columns = [COLUMN[name] for name in names]
    rising = [int(FEATURES[column].only_heats) for column in columns]
    monotone = {"monotone_constraints": rising, "monotone_constraints_method": "intermediate"}
    settings = {**_REPEATABLE, **monotone, **parameters, "seed": seed}
    return lightgbm.Dataset(features[:, columns], hot, feature_name=list(names), params=settings)
