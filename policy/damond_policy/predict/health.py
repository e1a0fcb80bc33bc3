"""The model checks itself: each prediction is labelled for free one horizon later."""

import math
from dataclasses import dataclass

import numpy as np

from damond_policy.arrays import Floats
from damond_policy.plan import Notice
from damond_policy.predict.history import History
from damond_policy.stateful import Stateful, per_cell, saved

_BINS = 160
_MEMORY_S, _MEMORY_HORIZONS = 200.0, 10
_MIN_LABELS = 100
"""Of each class, before an AUC is trusted."""
_FALL_BACK_GAP, _RECOVER_GAP = 0.02, 0.005
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Health:
    """How well recent predictions came true. Figures are None until there are enough labels."""

    auc: float | None
    idle_age_auc: float | None
    calibration_error: float | None
    """The mean distance between predicted and observed chance, over ten bins."""
    by_idle_age: bool


def _auc(counts: Floats) -> float:
    cold, hot = counts
    return float((hot * (cold.cumsum() - cold / 2)).sum() / (hot.sum() * cold.sum()))


class SelfCheck(Stateful):
    """Holds one tick's predictions at a time, and scores them beside idle age's."""

    p_hot = per_cell("p_hot", np.nan, np.float32)
    idle_s = per_cell("idle_s", 0, np.float32)
    watched_s = per_cell("watched_s", 0, np.float64)
    made_s = saved("made_s", -math.inf)
    horizon_s = saved("horizon_s", 0.0)
    # Fading counts of cold and hot labels by score: the model's, and then idle age's.
    counts = saved("counts", np.zeros((2, 2, _BINS)))
    miscalibration = saved("miscalibration", np.zeros(_CALIBRATION_BINS))
    by_idle_age = saved("by_idle_age", False)

    @property
    def health(self) -> Health:
        if self.counts[0].sum(axis=1).min() < _MIN_LABELS:
            return Health(None, None, None, self.by_idle_age)
        error = float(np.abs(self.miscalibration).sum() / self.counts[0].sum())
        return Health(_auc(self.counts[0]), _auc(self.counts[1]), error, self.by_idle_age)

    def is_due(self, time_s: float, tick_s: float) -> bool:
        """Whether the held predictions are a horizon old."""
        return time_s + tick_s / 2 >= self.made_s + self.horizon_s

    def update(self, history: History, p_hot: Floats, horizon_s: float) -> Notice | None:
        """Label the held predictions if that is due, and then hold these."""
        if not self.is_due(history.time_s, history.tick_s):
            return None
        self._label(history)
        self.p_hot, self.idle_s = p_hot.astype(np.float32), history.idle_s.astype(np.float32)
        self.watched_s = history.watched_s.copy()
        self.made_s, self.horizon_s = history.time_s, horizon_s
        return self._judge()

    def _label(self, history: History) -> None:
        # Predictions are labelled only if the horizon was watched, and not much more than it.
        watched = history.can_label(slice(None), self.watched_s, self.horizon_s)
        on_time = history.time_s - self.made_s <= 1.3 * self.horizon_s + history.tick_s
        known = watched & on_time & ~np.isnan(self.p_hot)
        hot = history.last_active_s[0, known] > self.made_s
        p_hot = self.p_hot[known].clip(1e-6, 1 - 1e-6)
        fade = math.exp(-self.horizon_s / max(_MEMORY_S, _MEMORY_HORIZONS * self.horizon_s))
        self.counts *= fade
        scores = np.log(p_hot / (1 - p_hot)) * 8, _BINS / 2 - np.log1p(self.idle_s[known]) * 14
        for counts, score in zip(self.counts, scores, strict=True):
            bins = (score + _BINS / 2).clip(0, _BINS - 1).astype(int)
            counts += np.bincount(bins + hot * _BINS, minlength=2 * _BINS).reshape(2, _BINS)
        bins = (p_hot * _CALIBRATION_BINS).astype(int)
        self.miscalibration *= fade
        self.miscalibration += np.bincount(bins, p_hot - hot, _CALIBRATION_BINS)

    def _judge(self) -> Notice | None:
        health = self.health
        if health.auc is None or health.idle_age_auc is None:
            return None
        gap = _RECOVER_GAP if self.by_idle_age else _FALL_BACK_GAP
        worse = health.auc < health.idle_age_auc - gap
        if worse == self.by_idle_age:
            return None
        self.by_idle_age = worse
        figures = f"the model's AUC is {health.auc:.3f}, and idle age's {health.idle_age_auc:.3f}"
        if worse:
            return Notice("fallback", f"deciding by idle age: {figures}")
        return Notice("recovered", f"deciding by the model again: {figures}")
