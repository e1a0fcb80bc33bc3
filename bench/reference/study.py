"""The study's rows, features and model."""

from collections.abc import Sequence
from dataclasses import replace

import lightgbm
import numpy as np
from pydantic import JsonValue

from bench.reference.generator import REGIONS, TICKS, WORKLOADS, Generated, generate
from damond_policy.arrays import Floats
from damond_policy.predict.features import COLUMN
from damond_policy.predict.model import Model
from damond_policy.training.fit import fit
from damond_policy.training.workloads import Sampling, WorkloadRows, collect

HORIZON_S = 10.0
TRAIN_BEFORE_S, TEST_FROM_S = 1790, 1800
NINE = (
    "accesses_t",
    "mean_5",
    "mean_20",
    "mean_100",
    "frac_active_20",
    "since_last",
    "est_period",
    "phase",
    "neighbors_mean_5",
)
TEN = (*NINE, "until_next")
PARAMETERS: dict[str, JsonValue] = {
    "num_iterations": 101,
    "num_leaves": 40,
    "learning_rate": 0.044,
    "min_data_in_leaf": 37,
}


def all_rows(generated: Generated) -> WorkloadRows:
    """Every region at every tick, from damond's feature code."""
    ticks = (("", each) for each in generated.observations())
    return collect("", ticks, Sampling(HORIZON_S, REGIONS * TICKS, for_training=False))[0].rows


def past(rows: WorkloadRows) -> WorkloadRows:
    return rows[rows.time_s < TRAIN_BEFORE_S]


def future(rows: WorkloadRows) -> WorkloadRows:
    return rows[rows.time_s >= TEST_FROM_S]


def as_in_the_study(rows: WorkloadRows) -> WorkloadRows:
    """damond has the study's nine features as they are, and an `until_next` of its own."""
    features = rows.features.copy()
    est_period, since_last = (features[:, COLUMN[name]] for name in ("est_period", "since_last"))
    features[:, COLUMN["until_next"]] = est_period - since_last
    return replace(rows, features=features)


def fit_reference(parts: Sequence[WorkloadRows], names: Sequence[str]) -> Model:
    """The study's model, on the training period of `parts`."""
    rows = WorkloadRows.join([past(each) for each in parts])
    return fit(rows.features, rows.hot, names=names, parameters=PARAMETERS)


def reference_model(seed: int = 0, count: int = 10_000) -> tuple[lightgbm.Booster, Floats]:
    """The reference model with `until_next`, and `count` test rows in its own ten columns."""
    parts = [as_in_the_study(all_rows(generate(name, seed))) for name in WORKLOADS]
    rows = future(WorkloadRows.join(parts)).at_most(count, seed).features
    columns = [COLUMN[name] for name in TEN]
    booster = lightgbm.Booster(model_str=fit_reference(parts, TEN).text)
    return booster, np.ascontiguousarray(rows[:, columns])
