"""SHAP in probability for many rows, computed once for all that the trees can't tell apart."""

import re

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.predict.analysis.points import in_probability
from damond_policy.predict.features import COLUMN, NAMES
from damond_policy.predict.model import Model

MAX_KEPT_ROWS = 1 << 15
# LightGBM may take zero, or NaN, which sorts after infinity, for a missing value.
_MISSING_EDGES = (-1e-35, 1e-35, np.inf)


def _of_splits(model: Model, key: str) -> Floats:
    return np.array(" ".join(re.findall(rf"(?m)^{key}=(.*)", model.text)).split(), float)


class Points:
    """TreeSHAP sees a value only through the splits, so rows between the same thresholds agree."""

    def __init__(self, model: Model) -> None:
        self._model = model
        feature, threshold = _of_splits(model, "split_feature"), _of_splits(model, "threshold")
        self._edges = {
            COLUMN[name]: np.union1d(threshold[feature == index], _MISSING_EDGES)
            for index, name in enumerate(model.names)
        }
        self._kept: dict[bytes, bytes] = {}

    def of(self, rows: Floats) -> Floats:
        """A column for each feature, and then the bias."""
        if len(self._kept) > MAX_KEPT_ROWS:
            self._kept.clear()
        bins = [edges.searchsorted(rows[:, column]) for column, edges in self._edges.items()]
        keys = _as_bytes(np.column_stack(bins).astype(np.int32))
        if new := {key: row for row, key in enumerate(keys) if key not in self._kept}:
            points = in_probability(self._model.contributions(rows[list(new.values())]))
            self._kept.update(zip(new, _as_bytes(points), strict=True))
        joined = b"".join([self._kept[key] for key in keys])
        return np.frombuffer(joined).reshape(-1, len(NAMES) + 1)


def _as_bytes(table: np.ndarray) -> list[bytes]:
    whole = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")
    rows: list[bytes] = whole.ravel().tolist()
    return rows
