import re

import numpy as np

from damond.replay import points
from damond_policy.predict.analysis.points import in_probability
from damond_policy.predict.features import NAMES
from damond_policy.predict.model import Model


def test_remembered_contributions_are_those_of_lightgbm(monkeypatch):
    monkeypatch.setattr(points, "MAX_KEPT_ROWS", 500)
    model, rng = Model.load(), np.random.default_rng(0)
    edges = np.float32(" ".join(re.findall(r"(?m)^threshold=(.*)", model.text)).split())
    values = np.concatenate([edges, np.nextafter(edges, np.inf), [0, np.nan, np.inf] * 50])
    remembered = points.Points(model)
    base = rng.choice(values, len(NAMES)).astype(np.float32)
    for count in (0, 1, 1000, 1000, 1000):
        # Rows that differ in one value are the likeliest to be taken for each other.
        rows = np.tile(base, (count, 1))
        rows[np.arange(count), rng.integers(len(NAMES), size=count)] = rng.choice(values, count)
        assert np.array_equal(remembered.of(rows), in_probability(model.contributions(rows)))
