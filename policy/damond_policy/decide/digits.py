"""A decision's features in few digits. The others don't compress, and would fill the audit log."""

import math
import re
from bisect import bisect_left
from functools import lru_cache

import numpy as np

from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model

_DIGITS, _MAX_PLACES = 3, 4


def short_features(row: list[float], model: Model) -> dict[str, float]:
    """Rounded, but never across a split, so that the model gives the very same answer for them."""
    splits = _splits(model.text, model.names)
    return {name: _short(value, splits[name]) for name, value in zip(NAMES, row, strict=True)}


def _short(value: float, splits: list[float]) -> float:
    if not math.isfinite(value) or value.is_integer():
        return value
    places = _DIGITS - 1 - math.floor(math.log10(abs(value)))
    short = round(value, min(max(places, 0), _MAX_PLACES))
    # The model reads float32.
    if bisect_left(splits, float(np.float32(short))) == bisect_left(splits, value):
        return short
    return float(str(np.float32(value)))


@lru_cache(maxsize=8)
def _splits(text: str, names: tuple[str, ...]) -> dict[str, list[float]]:
    """The thresholds of each feature in a LightGBM model's text, rising."""
    columns, thresholds = (
        " ".join(re.findall(rf"^{key}=(.*)", text, re.MULTILINE)).split()
        for key in ("split_feature", "threshold")
    )
    found: dict[str, set[float]] = {name: set() for name in NAMES}
    for column, threshold in zip(columns, thresholds, strict=True):
        found[names[int(column)]].add(float(threshold))
    return {name: sorted(each) for name, each in found.items()}
