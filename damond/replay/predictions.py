"""A row for each cell and snapshot of a trace, from the past alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from damond.replay.points import Points
from damond.traces import Tick
from damond_policy.arrays import Ints
from damond_policy.predict.features import COLUMN
from damond_policy.predict.model import Model
from damond_policy.predict.predictor import Prediction, Predictor


@dataclass(frozen=True)
class PredictionRows:
    """One snapshot's."""

    target: str
    space: Ints
    time_s: float
    columns: dict[str, np.ndarray]
    """All that follow `time_s`."""


def predictions(
    ticks: Iterable[Tick], model: Model, horizon_s: float, contributions: bool
) -> Iterator[PredictionRows]:
    """Snapshots that come between two ticks get the earlier tick's answer, as a daemon would."""
    predictors = defaultdict[str, Predictor](Predictor)
    latest: dict[str, tuple[Ints, dict[str, np.ndarray]]] = {}
    points = Points(model) if contributions else None
    for tick in ticks:
        prediction = predictors[tick.source].step(tick.observation, model, horizon_s)
        answer = tick.observation.cells.space, _columns(prediction, model, points)
        space, columns = latest.get(tick.source, answer)
        for time_s in tick.snapshot_times_s[:-1]:
            yield PredictionRows(tick.source, space, time_s, columns)
        if not tick.cut_short:
            space, columns = latest[tick.source] = answer
        yield PredictionRows(tick.source, space, tick.snapshot_times_s[-1], columns)


def _columns(prediction: Prediction, model: Model, points: Points | None) -> dict[str, np.ndarray]:
    cells = prediction.observation.cells
    columns: dict[str, np.ndarray] = {"start": cells.start, "end": cells.end}
    columns["p_hot"] = prediction.p_hot
    if points:
        parts = points.of(prediction.features)
        columns |= {f"contrib_{name}": parts[:, COLUMN[name]] for name in model.names}
        columns["contrib_bias"] = parts[:, -1]
    return columns
