"""A row for each cell and snapshot of a trace, from the past alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from damond.traces import Tick
from damond_policy.analysis.points import in_probability
from damond_policy.arrays import Floats, Ints
from damond_policy.features import COLUMN
from damond_policy.model import Model
from damond_policy.predictor import Prediction, Predictor


@dataclass(frozen=True)
class Rows:
    """One snapshot's."""

    target: str
    space: Ints
    time_s: float
    columns: dict[str, np.ndarray]
    """All that follow `time_s`."""


def predictions(
    ticks: Iterable[Tick], model: Model, horizon_s: float, contributions: bool
) -> Iterator[Rows]:
    """Snapshots that come between two ticks get the earlier tick's answer, as a daemon would."""
    predictors = defaultdict[str, Predictor](Predictor)
    latest: dict[str, tuple[Ints, dict[str, np.ndarray]]] = {}
    for tick in ticks:
        prediction = predictors[tick.source].step(tick.observation, model, horizon_s)
        answer = tick.observation.cells.space, _columns(prediction, model, contributions)
        space, columns = latest.get(tick.source, answer)
        for time_s in tick.snapshot_times_s[:-1]:
            yield Rows(tick.source, space, time_s, columns)
        if not tick.cut_short:
            space, columns = latest[tick.source] = answer
        yield Rows(tick.source, space, tick.snapshot_times_s[-1], columns)


def _columns(prediction: Prediction, model: Model, contributions: bool) -> dict[str, np.ndarray]:
    cells = prediction.observation.cells
    columns: dict[str, np.ndarray] = {"start": cells.start, "end": cells.end}
    columns["p_hot"] = prediction.p_hot
    if contributions:
        points = _points(prediction.features, model)
        columns |= {f"contrib_{name}": points[:, COLUMN[name]] for name in model.names}
        columns["contrib_bias"] = points[:, -1]
    return columns


def _points(features: Floats, model: Model) -> Floats:
    """SHAP costs a hundred predictions, and idle neighbours often have the very same features."""
    rows = np.ascontiguousarray(features)
    whole = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, same = np.unique(whole, return_index=True, return_inverse=True)
    return in_probability(model.contributions(rows[first]))[same]
