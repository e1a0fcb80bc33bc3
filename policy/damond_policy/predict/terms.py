"""The terms that features are built from, each computed at most once in a tick."""

from functools import cached_property

import numpy as np

from damond_policy.arrays import Floats, Ints, where
from damond_policy.predict.history import GROUP_REACH, History
from damond_policy.predict.rhythm import LONG_AGO_S, NEVER_S, PRIOR_WATCH_S

_CREDIBLE = 0.25  # A rhythm with less confidence than this doesn't set `until_next`.
_STOPPED_ODDS = 0.03  # That a cell's use has ended, before any silence is counted.
_LASTING, _FADING = 0.05, 0.95  # Shares of an old rate. Some lasts, since use may resume.
_MAX_SILENCE = 20  # In bursts. More changes nothing, and would overflow.
_OWN_WEIGHT, _NEIGHBORS_WEIGHT = 0.65, 0.35  # Shares: a cell has few strays of its own to go by.
_PRIOR_STRAYS = 0.1  # In bursts, so that a cell that was barely watched isn't sure to be cold.
_PRIOR_JOINED, _PRIOR_GROUP = 0.3, 0.5  # In bursts: until more is known, a cell mostly joins.
_PRIOR_USE_S = 1  # Added to the time watched, which is 0 for a new cell.
_MIN_SPREAD_S, _MIN_SPREAD_GAPS = 1, 0.05  # Even equal gaps vary by a tick, and by drift.
_SWEEP_LATE_TICKS = 3  # A scan that is later than this has stopped.


class View:
    """A history as the features see it, with the terms that several of them share."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.count = len(history.cells)

    @cached_property
    def until_due_s(self) -> Floats:
        return np.asarray(self.history.rhythms.due_s - self.history.time_s, np.float32)

    @cached_property
    def next_rhythm(self) -> tuple[Floats, Floats, Floats]:
        """Time to go, period and evidence of the credible rhythm that is due first."""
        rhythms = self.history.rhythms
        until_s = np.where(rhythms.confidence >= _CREDIBLE, self.until_due_s, np.float32(NEVER_S))
        # The cell's own rhythms, and then its group's if it has none.
        until_s = until_s.reshape(len(until_s), 2, self.count)
        soonest_s = until_s.min(axis=0)
        of_group = soonest_s[0] >= NEVER_S
        until_next_s = np.where(of_group, soonest_s[1], soonest_s[0])
        known = where(until_next_s < NEVER_S)
        column = known + of_group[known] * self.count
        slot = until_s.reshape(len(until_s), -1).take(column, axis=1).argmin(axis=0)
        chosen = slot * 2 * self.count + column
        period_s, evidence = np.zeros((2, self.count), np.float32)
        period_s[known] = rhythms.period_s.take(chosen)
        evidence[known] = rhythms.evidence.take(chosen)
        return until_next_s, period_s, evidence

    @cached_property
    def stray_rate(self) -> Floats:
        """Of the cells, and of their groups."""
        history = self.history
        watched_s = np.concatenate([history.watched_s, history.watched_s])
        return history.rhythms.stray_rate(history.time_s, slice(None), watched_s).reshape(2, -1)

    @cached_property
    def neighbors_stray_rate(self) -> Floats:
        return self.history.cells.around(self.stray_rate[0], GROUP_REACH) / (2 * GROUP_REACH + 1)

    @cached_property
    def silence(self) -> Floats:
        return np.asarray(self.stray_rate[0] * self.history.idle_s, np.float32)

    @cached_property
    def persistence(self) -> Floats:
        """The chance that old rates still hold. A silence that they can't explain says not."""
        odds = _STOPPED_ODDS * np.exp(np.minimum(self.silence, _MAX_SILENCE))
        return _LASTING + _FADING / (1 + odds)

    @cached_property
    def pooled_stray_rate(self) -> Floats:
        """Per second, from the cell's strays, its neighbours' and ignorance."""
        unknown = _PRIOR_STRAYS / (self.history.watched_s + PRIOR_WATCH_S)
        pooled = _OWN_WEIGHT * self.stray_rate[0] + _NEIGHBORS_WEIGHT * self.neighbors_stray_rate
        rate: Floats = pooled * self.persistence + unknown
        return rate

    @cached_property
    def joins_share(self) -> Floats:
        """How often a cell takes part in its group's bursts."""
        joined, group = self.history.joined_bursts, self.history.group_bursts
        share: Floats = (joined + _PRIOR_JOINED) / (group + _PRIOR_GROUP)
        return np.minimum(share, 1)

    @cached_property
    def use_rate(self) -> Floats:
        watched_s = self.history.fading_time_s + _PRIOR_USE_S
        rate: Floats = self.persistence * self.history.fading_use / watched_s
        return rate

    @cached_property
    def mean_5(self) -> Floats:
        return self.history.windows.mean(5)

    @cached_property
    def since_burst_s(self) -> Floats:
        history = self.history
        never = history.burst_s == LONG_AGO_S
        return np.where(never, history.idle_s, history.time_s - history.burst_s)


class Outlook:
    """Some cells of a view, by index, looking ahead. Rates and times cover all the view's."""

    def __init__(self, view: View, cells: Ints | slice, horizon_s: float | Floats) -> None:
        self.view, self.history, self.cells, self.horizon_s = view, view.history, cells, horizon_s

    @cached_property
    def rhythm_chances(self) -> Floats:
        """Of the cells, and of their groups."""
        columns, horizon_s = self.cells, self.horizon_s
        if not isinstance(columns, slice):
            columns = np.concatenate([columns, columns + self.view.count])
        if isinstance(horizon_s, np.ndarray):
            horizon_s = np.concatenate([horizon_s, horizon_s])
        until_s = self.view.until_due_s[:, columns]
        chances = self.history.rhythms.chances(until_s, columns, horizon_s)
        return 1 - (1 - chances).prod(axis=0).reshape(2, -1)

    def burst_chance(self) -> Floats:
        own, group = self.rhythm_chances
        joined = group * self.view.joins_share[self.cells]
        timed = np.maximum(own, joined)
        chance: Floats = 1 - (1 - timed) * np.exp(-self.expected(self.view.pooled_stray_rate))
        return chance

    def expected(self, rate: Floats) -> Floats:
        return rate[self.cells] * self.horizon_s

    def in_horizons(self, time_s: Floats) -> Floats:
        return time_s[self.cells] / self.horizon_s

    def gap_due(self) -> Floats:
        median_s = self.history.gap_median_s[self.cells]
        ahead_s = self.view.since_burst_s[self.cells] + self.horizon_s - median_s
        spread_s = self.history.gap_spread_s[self.cells] + _MIN_SPREAD_S
        due: Floats = ahead_s / (spread_s + _MIN_SPREAD_GAPS * median_s)
        return np.where(median_s > 0, due, -NEVER_S)

    def sweep_due(self) -> Floats:
        until_s = self.history.sweep_due_s[self.cells] - self.history.time_s
        coming = until_s > -_SWEEP_LATE_TICKS * self.history.tick_s
        due: Floats = np.where(coming, until_s / self.horizon_s, NEVER_S)
        return due
