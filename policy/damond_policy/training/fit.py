"""Fitting a model to labelled rows, the same way every time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import lightgbm
import numpy as np
from pydantic import JsonValue

from damond_policy.arrays import Bools, Floats
from damond_policy.predict.features import COLUMN, FEATURES, NAMES
from damond_policy.predict.model import Model
from damond_policy.training.dataset import LabelledRows
from damond_policy.training.scores import has_both_classes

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


@dataclass(frozen=True)
class Recipe:
    """A way of training."""

    names: Sequence[str] = NAMES
    parameters: Mapping[str, JsonValue] = field(default_factory=lambda: PARAMETERS)
    seed: int = 0
    background: LabelledRows | None = None
    """Rows that every fit adds, and that no score counts."""

    def can_fit(self, hot: Bools) -> bool:
        return self.background is not None or has_both_classes(hot)

    def fit(self, features: Floats, hot: Bools, **about: JsonValue) -> Model:
        """`about` goes into the manifest."""
        data, rows = self._dataset(features, hot), len(hot) + len(self.background or ())
        about = {"rows": rows, "seed": self.seed, "parameters": dict(self.parameters), **about}
        return Model.of_booster(lightgbm.train(data.params or {}, data), about)

    def fit_each(self, rows: LabelledRows, subsets: Sequence[Bools]) -> list[Model | None]:
        """A model of each subset of the rows, or None where one can't be trained."""
        # They share their bins, which take half of a fit.
        data = self._dataset(rows.features, rows.hot)
        always = np.ones(len(self.background or ()), bool)

        def fit_one(subset: Bools) -> Model:
            part = data.subset(np.flatnonzero(np.append(subset, always)).tolist())
            return Model.of_booster(lightgbm.train(data.params or {}, part), {})

        return [fit_one(each) if self.can_fit(rows.hot[each]) else None for each in subsets]

    def _dataset(self, features: Floats, hot: Bools) -> lightgbm.Dataset:
        columns = [COLUMN[name] for name in self.names]
        rising = [int(FEATURES[column].only_heats) for column in columns]
        monotone = {"monotone_constraints": rising, "monotone_constraints_method": "intermediate"}
        settings = {**_REPEATABLE, **monotone, **self.parameters, "seed": self.seed}
        if more := self.background:
            features, hot = np.vstack([features, more.features]), np.append(hot, more.hot)
        names = list(self.names)
        return lightgbm.Dataset(features[:, columns], hot, feature_name=names, params=settings)


def fit(features: Floats, hot: Bools, **recipe: Any) -> Model:
    """Train once, by the `Recipe` that has these fields."""
    return Recipe(**recipe).fit(features, hot)
