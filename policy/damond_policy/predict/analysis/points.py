"""SHAP contributions in probability points. Log-odds are exact; points are a rescaling of them."""

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.predict.model import probability

_FLAT = 1e-6


def in_probability(contributions: Floats) -> Floats:
    """Rescale rows of `Model.contributions` (bias last) so that each adds up to its `p_hot`.

    The bias becomes the average prediction. A row's effects share one positive factor, the slope
    of the sigmoid between the bias and the margin, so they keep their signs and their order.
    """
    effects, bias = contributions[:, :-1], contributions[:, -1]
    shift = effects.sum(axis=1)
    average = probability(bias)
    # Where the effects cancel out, the secant becomes the tangent.
    slope = average * (1 - average)
    np.divide(probability(bias + shift) - average, shift, out=slope, where=np.abs(shift) > _FLAT)
    return np.column_stack([effects * slope[:, None], average])
